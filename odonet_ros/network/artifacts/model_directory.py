"""A model directory: the manifest `model.json` and the files that it lists."""

from __future__ import annotations

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field
from safetensors.numpy import load_file

from odonet_ros.errors import InputError, summarise_error
from odonet_ros.network.artifacts.architecture import (
    ARCHITECTURES,
    MODELS_DIRECTORY,
    SMALL,
    Architecture,
)
from odonet_ros.network.artifacts.base_weights import BaseWeights
from odonet_ros.network.artifacts.cache import compute_sha256, get_cache_directory, write_atomically
from odonet_ros.settings import Settings

SHIPPED_MODELS = ("odonet-s", "odonet-n", "odonet-s-permissive")
PUBLISHED_MODELS = ("odonet-b224", "odonet-b384")
MANIFEST_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
CARE_WEIGHTS_FILE = "care.safetensors"
CALIBRATION_FILE = "calibration.json"
UP_SUFFIX, DOWN_SUFFIX = ".up", ".down"
"""Appended to a frozen weight's name, these name the two factors of its low-rank adapter."""


_FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class Manifest(Settings):
    """The contents of `model.json`."""

    format: Literal[3]
    name: _FileName
    architecture: Architecture
    base: BaseWeights | None
    sha256: dict[_FileName, str]
    settings: dict[str, Any]
    """The tracking settings whose defaults this model overrides."""


@dataclass(frozen=True)
class Model:
    """A model directory whose files have been verified against its manifest."""

    directory: Path
    manifest: Manifest

    @classmethod
    def open(cls, directory: Path) -> Model:
        """Read the manifest and verify each file's digest. Raise `InputError` on any failure."""
        try:
            stored = json.loads((directory / MANIFEST_FILE).read_bytes())
            manifest = Manifest.from_values(_migrate_manifest(stored))
            if manifest.architecture not in ARCHITECTURES:
                raise ValueError(f"this version has no graphs for {manifest.architecture}")
            for file in {WEIGHTS_FILE, *manifest.sha256}:
                expected, actual = manifest.sha256.get(file), compute_sha256(directory / file)
                if actual != expected:
                    raise ValueError(f"{file} must have SHA-256 {expected}; got {actual}")
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise InputError(
                f"{directory} is not a usable model: {summarise_error(error)}"
            ) from None
        return cls(directory, manifest)

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def architecture(self) -> Architecture:
        return self.manifest.architecture

    @property
    def digest(self) -> str:
        """A SHA-256 that changes whenever a graph or a weight of the network changes."""
        graphs = map(self.architecture.get_graph_path, self.architecture.graphs)
        parts = self.manifest.base, self.manifest.sha256[WEIGHTS_FILE], *map(compute_sha256, graphs)
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def load_merged_weights(self) -> dict[str, np.ndarray]:
        """Return the weights for inference, with each adapter added to the weight it modifies."""
        weights = self.load_stored_weights()
        for name in [key.removesuffix(UP_SUFFIX) for key in weights if key.endswith(UP_SUFFIX)]:
            up, down = (weights.pop(name + x).astype(np.float32) for x in (UP_SUFFIX, DOWN_SUFFIX))
            weights[name] = weights[name] + (up @ down).reshape(weights[name].shape)
        return weights

    def load_stored_weights(self) -> dict[str, np.ndarray]:
        """Return the base weights and the model's own, with the adapters as separate factors."""
        base = self.manifest.base
        frozen = load_file(base.fetch_file(self.directory)) if base else {}
        return {**frozen, **load_file(self.directory / WEIGHTS_FILE)}

    def find_optional_file(self, name: str) -> Path | None:
        """Return the path of `CARE_WEIGHTS_FILE` or `CALIBRATION_FILE`, or None if there is none.

        An `odonet-s` without that file falls back to the one fitted to SAM's unadapted weights.
        """
        if name in self.manifest.sha256:
            return self.directory / name
        fallback = MODELS_DIRECTORY / "unadapted" / name
        return fallback if self.architecture == SMALL and fallback.exists() else None

    def copy_to(
        self, directory: Path, files: Mapping[str, bytes] | None = None, offline: bool = False
    ) -> Model:
        """Write a copy with `files` added or replaced. If `offline`, include the base weights."""
        base, settings = self.manifest.base, self.manifest.settings
        with write_model(directory, self.name, self.architecture, settings) as staging:
            for file in self.manifest.sha256:
                shutil.copyfile(self.directory / file, staging / file)
            for file, content in (files or {}).items():
                (staging / file).write_bytes(content)
            if base and (offline or (self.directory / base.file).exists()):
                shutil.copyfile(base.fetch_file(self.directory), staging / base.file)
        return Model.open(directory)


def resolve_model_directory(name: str | Path) -> Path:
    """Return the directory for a model's name or path. It may not exist."""
    if name in PUBLISHED_MODELS:
        return get_cache_directory() / "models" / name
    return MODELS_DIRECTORY / name if name in SHIPPED_MODELS else Path(name).expanduser()


def check_output_directory(directory: Path) -> None:
    """Raise `InputError` unless `directory` is absent or empty."""
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise InputError(f"{directory} already exists; expected a new or empty output directory")


@contextmanager
def write_model(
    directory: Path,
    name: str,
    architecture: Architecture,
    settings: Mapping[str, Any] | None = None,
) -> Iterator[Path]:
    """Yield a staging directory for a model's files. It gets a manifest and becomes `directory`."""
    check_output_directory(directory)
    with write_atomically(directory) as staging:
        staging.mkdir()
        yield staging
        paths = (staging / file for file in (WEIGHTS_FILE, CARE_WEIGHTS_FILE, CALIBRATION_FILE))
        manifest = Manifest(
            format=3,
            name=name,
            architecture=architecture,
            base=architecture.base_weights,
            sha256={path.name: compute_sha256(path) for path in paths if path.exists()},
            settings=dict(settings or {}),
        )
        (staging / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=2) + "\n")


def _migrate_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    if manifest["format"] == 1:  # it listed its own graphs; the package's accept the same weights
        manifest = {key: value for key, value in manifest.items() if key != "graphs"}
        manifest |= {"format": 2, "sha256": {WEIGHTS_FILE: manifest["sha256"][WEIGHTS_FILE]}}
    if manifest["format"] == 2:  # its head was trained without the first box, so relies on the mask
        settings = {"mask_share": 0.7, "box_shade": 0, "blur_px": 0} if manifest["base"] else {}
        manifest |= {"format": 3, "settings": settings}
    return manifest
