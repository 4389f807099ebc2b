"""Factories that open the model and the back end that the settings name."""

import logging
import shutil
from pathlib import Path
from typing import Literal

from pydantic import Field

from odonet_ros.errors import BackendError, InputError, summarise_error
from odonet_ros.network.artifacts import (
    PUBLISHED_MODELS,
    SHIPPED_MODELS,
    Model,
    get_cache_directory,
    resolve_model_directory,
)
from odonet_ros.network.artifacts.cache import compute_sha256
from odonet_ros.runtime.backend import Backend, BackendUnavailableError
from odonet_ros.runtime.cuda import machine_has_cuda
from odonet_ros.runtime.model_selection import AUTO_MODEL, select_model
from odonet_ros.runtime.monitored_backend import MonitoredBackend
from odonet_ros.runtime.onnxruntime_backend import open_cpu
from odonet_ros.settings import Settings

_log = logging.getLogger(__name__)


class RuntimeSettings(Settings):
    """The model, and the back end that runs it."""

    model: str = Field(
        default=AUTO_MODEL,
        description="A model name, directory or published checkpoint. auto selects by hardware.",
    )
    backend: Literal["auto", "tensorrt", "torch", "cpu"] = Field(
        default="auto", description="The inference back end. Only auto falls back to another."
    )
    precision: Literal["auto", "fp32", "fp16", "int8"] = Field(
        default="auto", description="auto is the fastest precision that passes verification."
    )
    threads: int = Field(
        default=0, ge=0, le=256, description="CPU threads; 0 is one per core, up to 8."
    )


def open_model(name: str, backend_name: str = "auto") -> Model:
    """Open a model by name, directory or checkpoint path. A checkpoint is converted once.

    `auto` is the model that suits this machine and `backend_name`.
    """
    path = resolve_model_directory(select_model(name, backend_name).name)
    if path.is_file():
        converted = get_cache_directory() / "checkpoints" / compute_sha256(path)[:16]
        try:
            return Model.open(converted)
        except InputError:  # not converted yet, or corrupt
            shutil.rmtree(converted, ignore_errors=True)
        return convert_checkpoint(path, converted)
    if path.is_dir():
        return Model.open(path)
    if name in PUBLISHED_MODELS:
        remedy = "run 'odonet export CHECKPOINT' (docs/models.md)"
        raise InputError(f"{name} is not installed: {remedy}")
    names = ", ".join((AUTO_MODEL, *SHIPPED_MODELS, *PUBLISHED_MODELS))
    raise InputError(f"no model '{name}': expected a directory, a checkpoint or one of {names}")


def convert_checkpoint(checkpoint: Path, output_directory: Path) -> Model:
    """Write a published checkpoint as a model directory, and open it. This requires torch."""
    try:
        from odonet_ros.network.export import export_checkpoint
    except ImportError as error:
        message = f"{checkpoint} is not a model directory, and a checkpoint requires {error.name}"
        raise InputError(message) from None
    return export_checkpoint(checkpoint, output_directory)


def open_backend(model: Model, settings: RuntimeSettings) -> tuple[Backend, str | None]:
    """Return the back end, and a warning if it leaves this machine's GPU unused."""
    has_cuda = machine_has_cuda()
    if settings.backend != "auto":
        backend = _start_backend(settings.backend, model, settings)
        reason = f"backend is {settings.backend}"
    elif has_cuda:
        backend, reason = _open_fastest_backend(model, settings)
    else:
        backend, reason = _start_backend("cpu", model, settings), "there is no CUDA device"
    _log.info("%s runs on %s, because %s", model.name, backend.description, reason)
    if backend.on_gpu or not has_cuda:
        return MonitoredBackend(backend), None
    warning = f"this machine has a GPU, but the tracker runs on the CPU, because {reason}"
    _log.warning("%s", warning)
    return MonitoredBackend(backend), warning


def _open_fastest_backend(model: Model, settings: RuntimeSettings) -> tuple[Backend, str]:
    """Return the fastest back end that starts, and the reason for selecting it."""
    failures: list[str] = []
    for name in ("tensorrt", "torch"):
        try:
            return _start_backend(name, model, settings), "; ".join(failures) or "it is the fastest"
        except (BackendUnavailableError, BackendError) as error:
            failures.append(str(error))
    return _start_backend("cpu", model, settings), "; ".join(failures)


def _start_backend(name: str, model: Model, settings: RuntimeSettings) -> Backend:
    try:
        return _create_backend(name, model, settings)
    except (BackendError, InputError, ImportError, OSError):
        raise
    except Exception as error:  # the engines' exceptions have no closer common base
        raise BackendError(f"backend={name} failed to start: {summarise_error(error)}") from error


def _create_backend(name: str, model: Model, settings: RuntimeSettings) -> Backend:
    if name == "cpu":
        return open_cpu(model, settings.precision, settings.threads)
    if name == "tensorrt":
        from odonet_ros.runtime.tensorrt_backend import open_tensorrt

        return open_tensorrt(model, settings.precision)
    try:
        from odonet_ros.runtime.torch_backend import open_torch

        require_gpu = settings.backend == "auto"
        return open_torch(model, settings.precision, settings.threads, require_gpu)
    except ImportError as error:
        raise BackendUnavailableError(f"backend=torch requires {error.name}") from None
