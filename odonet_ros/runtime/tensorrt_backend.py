"""The `tensorrt` back end. Engines are built on first use, verified against fp32, and cached."""

import logging
import platform
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from odonet_ros.errors import BackendError
from odonet_ros.network.artifacts import Model
from odonet_ros.runtime.backend import (
    RELATIVE_TOLERANCE,
    Backend,
    BackendUnavailableError,
    verify_outputs,
)
from odonet_ros.runtime.cuda import Device, MirroredBuffer
from odonet_ros.runtime.engine_cache import get_engine_directory, load_or_build
from odonet_ros.runtime.onnxruntime_backend import build_reference
from odonet_ros.runtime.tensorrt_builder import build_engine, list_build_options
from odonet_ros.runtime.tensorrt_engine import Engine, TensorRtBackend

_log = logging.getLogger(__name__)
_PRECISION_FILE = "verified-precision.txt"


def is_supported_version(version: str) -> bool:
    """Return whether a TensorRT version string is 10.3 or later."""
    return tuple(map(int, version.split(".")[:2])) >= (10, 3)


def open_tensorrt(model: Model, precision: str) -> Backend:
    """Load or build the engines. Precision `auto` is fp16, or fp32 if that fails verification."""
    try:
        from cuda.bindings import runtime

        device = Device(runtime)  # first: without a driver, TensorRT may crash instead of raising
        import tensorrt as trt
    except (ImportError, RuntimeError) as error:
        message = f"backend=tensorrt requires tensorrt and cuda-bindings: {error}"
        raise BackendUnavailableError(message) from None
    if not is_supported_version(trt.__version__):
        raise BackendUnavailableError(f"TensorRT must be 10.3 or later; got {trt.__version__}")
    if not list_build_options(trt, precision):
        message = f"precision must be fp16 or fp32 with backend=tensorrt; got {precision}"
        raise BackendUnavailableError(message)
    key = trt.__version__, *device.cache_key, platform.machine(), precision
    return load_or_build(
        get_engine_directory(model, "tensorrt", *key),
        partial(_build_engines, trt, device, model, precision),
        partial(_load_engines, trt, device, model),
    )


def _build_engines(trt: Any, device: Device, model: Model, precision: str, directory: Path) -> None:
    """Keep the first build that passes verification: an incorrect engine can build cleanly."""
    with tempfile.TemporaryDirectory(dir=directory) as graph_directory:
        reference, failures = build_reference(model, Path(graph_directory)), []
        for options in list_build_options(trt, precision):
            _log.info(
                "building %s engines for %s; it takes minutes", options.precision, device.name
            )
            try:
                for graph in model.architecture.graphs:
                    engine = build_engine(trt, Path(graph_directory, f"{graph}.onnx"), options)
                    (directory / f"{graph}.engine").write_bytes(engine)
                (directory / _PRECISION_FILE).write_text(options.precision)
                backend = _load_engines(trt, device, model, directory)
                verify_outputs(backend, reference, RELATIVE_TOLERANCE[options.precision])
            except BackendError as error:
                _log.warning("%s", error)
                failures.append(str(error))
            else:
                return
    raise BackendError("; ".join(failures))


def _load_engines(trt: Any, device: Device, model: Model, directory: Path) -> Backend:
    buffers: dict[str, MirroredBuffer] = {}
    try:
        precision = (directory / _PRECISION_FILE).read_text()
        engines = {
            graph: Engine(trt, device, directory / f"{graph}.engine", buffers)
            for graph in model.architecture.graphs
        }
    except FileNotFoundError as error:
        raise BackendError(f"{error.filename} is missing") from None
    description = f"TensorRT {trt.__version__}, {precision}, {device.name}"
    return TensorRtBackend(device, engines, description)
