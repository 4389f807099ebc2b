"""The `cpu` back end: ONNX Runtime, with int8 linear layers if they pass verification."""

import logging
import platform
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from odonet_ros.errors import BackendError, summarise_error
from odonet_ros.network.artifacts import Model, ReferenceResults, run_reference_inference
from odonet_ros.runtime.backend import (
    Backend,
    BackendUnavailableError,
    TensorMap,
    split_step,
    verify_box,
    verify_outputs,
)
from odonet_ros.runtime.device_tensor import to_host_array
from odonet_ros.runtime.engine_cache import get_engine_directory, load_or_build
from odonet_ros.runtime.onnxruntime_loader import import_onnxruntime
from odonet_ros.runtime.processor import count_usable_cores, has_vnni, is_x86

_log = logging.getLogger(__name__)
# Correct int8 features have an RMS error of about 12% and track as accurately as fp32 ones.
_INT8_TOLERANCE = 0.3  # so this only detects a faulty kernel
_MAX_USEFUL_THREADS = 8


class CpuBackend:
    """Runs the ONNX graphs in `directory`. With `threads=0`, it uses one per core, up to 8."""

    on_gpu = False

    def __init__(self, directory: Path, model: Model, precision: str, threads: int = 0) -> None:
        onnxruntime = import_onnxruntime()
        threads = threads or min(count_usable_cores(), _MAX_USEFUL_THREADS)
        self.description = f"ONNX Runtime {onnxruntime.__version__}, {precision}, {threads} threads"
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Each session has its own thread pool, which must not spin while the next graph runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._directory, self._options = directory, options
        self._sessions: dict[str, Any] = {}
        # Only a point prompt needs `pick`. In the published models, `locate` and `locate_merged`
        # each hold all the weights, and the second is often sufficient.
        lazy_graph = "pick" if model.architecture.uses_masks else "locate"
        for graph in model.architecture.graphs:
            if graph != lazy_graph:
                self.prepare_step(graph)

    def prepare_step(self, step: str) -> None:
        for graph in split_step(step) - self._sessions.keys():
            path = self._directory / f"{graph}.onnx"
            try:
                self._sessions[graph] = import_onnxruntime().InferenceSession(
                    path,
                    self._options,
                    ["CPUExecutionProvider"],
                    disabled_optimizers=["SkipLayerNormFusion"],  # slower than the unfused pair
                )
            except Exception as error:  # its exceptions have no closer common base
                with suppress(OSError):
                    path.unlink()  # so that the next start detects it, even for `lazy_graph`
                raise BackendError(
                    f"cannot load {path}, which is rebuilt at start-up: {summarise_error(error)}"
                ) from None

    def run_step(self, step: str, values: Mapping[str, Any]) -> TensorMap:
        self.prepare_step(step)
        outputs: TensorMap = {}
        for graph in split_step(step):
            session, available = self._sessions[graph], {**values, **outputs}
            feed = {x.name: to_host_array(available[x.name]) for x in session.get_inputs()}
            output_names = [x.name for x in session.get_outputs()]
            outputs.update(zip(output_names, session.run(output_names, feed), strict=True))
        return outputs


def open_cpu(model: Model, precision: str, threads: int) -> Backend:
    """Load or build the graphs. Precision `auto` is int8, or fp32 if that fails verification."""
    if precision == "fp16":
        raise BackendUnavailableError("precision must be int8 or fp32 with backend=cpu; got fp16")
    if precision == "auto":
        try:
            return open_cpu(model, "int8", threads)
        except BackendError as error:
            _log.warning("falling back to fp32: %s", error)
            precision = "fp32"
    key = import_onnxruntime().__version__, platform.machine(), precision, _int8_sums_saturate()
    directory = get_engine_directory(model, "cpu", *key)
    failure_marker = directory.with_name(f"{directory.name}.refused")
    if failure_marker.exists():  # repeating the failed build would add a minute to each start
        raise BackendError(failure_marker.read_text())
    return load_or_build(
        directory,
        partial(_build_graphs, model, precision, failure_marker),
        partial(CpuBackend, model=model, precision=precision, threads=threads),
    )


def build_reference(model: Model, directory: Path) -> ReferenceResults:
    """Write the fp32 graphs, and return their results, against which engines are verified."""
    from odonet_ros.runtime import graph_conversion  # slow to import; a warm cache needs no onnx

    graph_conversion.write_fp32(model, directory)
    backend = CpuBackend(directory, model, "fp32")
    return run_reference_inference(model.architecture, backend.run_step)


def _build_graphs(model: Model, precision: str, failure_marker: Path, directory: Path) -> None:
    from odonet_ros.runtime import graph_conversion

    reference = build_reference(model, directory)
    _log.info("building %s graphs of %s for this CPU; they are cached", precision, model.name)
    if precision == "int8":
        for path in sorted(directory.glob("*.onnx")):
            graph_conversion.write_int8(path, path, reduce_range=_int8_sums_saturate())
        backend = CpuBackend(directory, model, precision)
        try:
            verify_outputs(backend, reference, _INT8_TOLERANCE)
            if not model.architecture.uses_masks:  # odonet-s's int8 accuracy has been evaluated
                verify_box(backend, reference)
        except BackendError as error:
            failure_marker.write_text(str(error))
            raise


def _int8_sums_saturate() -> bool:
    """x86 without VNNI adds pairs of products in 16 bits, which limits weights to 7 bits."""
    return is_x86() and not has_vnni()
