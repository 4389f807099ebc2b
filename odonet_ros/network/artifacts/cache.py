"""The cache directory, atomic writes and file digests."""

import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from odonet_ros.errors import InputError

_TEMPORARY_PREFIX = ".partial-odonet-"


class NoCacheDirectoryError(InputError, OSError):
    """The user has no home directory, and the environment names no cache."""


def get_cache_directory() -> Path:
    """Return `ODONET_CACHE`, or `odonet` in the XDG cache. Its contents can be regenerated."""
    if directory := os.environ.get("ODONET_CACHE"):
        return Path(directory)
    if user_cache := find_user_cache():
        return user_cache / "odonet"
    raise NoCacheDirectoryError("this user has no home directory; set ODONET_CACHE")


def find_user_cache() -> Path | None:
    """Return the XDG cache directory. A container's user may have none."""
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    except RuntimeError:
        return None


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or a new directory, and rename it to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_stale_temporaries(path.parent)
    with ExitStack() as stack:
        with suppress(OSError):  # some network file systems have no locks
            stack.enter_context(_lock_directory(path.parent, fcntl.LOCK_SH))
        directory = tempfile.TemporaryDirectory(prefix=_TEMPORARY_PREFIX, dir=path.parent)
        temporary_path = Path(stack.enter_context(directory)) / path.name
        yield temporary_path
        temporary_path.replace(path)


def remove_stale_temporaries(directory: Path) -> None:
    """Delete what killed writers have left. A running writer's shared lock prevents it."""
    with suppress(OSError), _lock_directory(directory, fcntl.LOCK_EX | fcntl.LOCK_NB):
        for path in directory.glob(f"{_TEMPORARY_PREFIX}*"):
            shutil.rmtree(path, ignore_errors=True)


@contextmanager
def _lock_directory(directory: Path, operation: int) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of a file."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
