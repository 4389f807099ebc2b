"""The cache of built engines. Each entry is a directory with the checksums of its files."""

import hashlib
import json
import logging
import shutil
from collections.abc import Callable
from pathlib import Path

from odonet_ros.errors import BackendError, InputError
from odonet_ros.network.artifacts import Model, get_cache_directory, write_atomically
from odonet_ros.network.artifacts.cache import compute_sha256, remove_stale_temporaries
from odonet_ros.runtime.backend import Backend

_log = logging.getLogger(__name__)
_CHECKSUM_FILE = "sha256.json"


def get_engine_directory(model: Model, backend_name: str, *key_fields: object) -> Path:
    """Return the cache entry of a model's engines. `key_fields` are their other dependencies."""
    key = hashlib.sha256(repr((model.digest, *key_fields)).encode()).hexdigest()[:16]
    return get_cache_directory() / backend_name / f"{model.name}-{key}"


def load_or_build(
    directory: Path, build: Callable[[Path], None], load: Callable[[Path], Backend]
) -> Backend:
    """Load a back end from a cache entry, which is built first if it is missing or corrupt."""
    remove_stale_temporaries(directory.parent)
    if directory.exists():
        try:
            if corruption := find_corruption(directory):  # an engine with altered weights loads
                raise BackendError(corruption)
            return load(directory)
        except BackendError as error:
            _log.warning("rebuilding %s: %s", directory, error)
            shutil.rmtree(directory, ignore_errors=True)
    try:
        with write_atomically(directory) as temporary_directory:
            temporary_directory.mkdir()
            build(temporary_directory)
            checksums = {path.name: compute_sha256(path) for path in temporary_directory.iterdir()}
            (temporary_directory / _CHECKSUM_FILE).write_text(json.dumps(checksums, indent=2))
    except OSError as error:
        if find_corruption(directory):  # otherwise a concurrent process has built the same entry
            raise InputError(f"cannot write to the cache; set ODONET_CACHE: {error}") from None
    return load(directory)


def find_corruption(directory: Path) -> str | None:
    """Return why a cache entry may differ from what was built, or None if it is intact."""
    try:
        for name, expected in dict(json.loads((directory / _CHECKSUM_FILE).read_bytes())).items():
            if compute_sha256(directory / name) != expected:
                return f"{name} does not match its checksum"
    except OSError as error:
        return f"cannot read {error.filename}: {error.strerror}"
    except (ValueError, TypeError):
        return f"{_CHECKSUM_FILE} is corrupt"
    return None
