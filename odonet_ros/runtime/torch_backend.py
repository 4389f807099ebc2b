"""The `torch` back end: CUDA without TensorRT, and the reference for the other back ends."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from odonet_ros.errors import BackendError
from odonet_ros.network.artifacts import Model, run_reference_inference
from odonet_ros.network.loading import get_graph_inputs, load_network
from odonet_ros.runtime.backend import (
    RELATIVE_TOLERANCE,
    BackendUnavailableError,
    TensorMap,
    split_step,
    verify_outputs,
)
from odonet_ros.runtime.device_tensor import DEVICE_TENSOR_NAMES, DeviceTensor, to_host_array

_log = logging.getLogger(__name__)
_WARM_UP_RUN_COUNT = 3

_Tensors = dict[str, Tensor]


class TorchBackend:
    """Runs the network eagerly in fp32, until `enable_cuda_graphs` is called."""

    def __init__(self, model: Model, threads: int = 0) -> None:
        self.on_gpu = torch.cuda.is_available()
        if threads:
            torch.set_num_threads(threads)
        self._device = torch.device("cuda" if self.on_gpu else "cpu")
        self._network = load_network(model).to(self._device)
        self._input_names = {
            graph: get_graph_inputs(self._network, graph) for graph in model.architecture.graphs
        }
        self._precision = "fp32"
        self._captured_steps: dict[str, _CapturedStep] | None = None

    @property
    def description(self) -> str:
        thread_count = torch.get_num_threads()
        device = torch.cuda.get_device_name() if self.on_gpu else f"{thread_count} threads"
        mode = "eager" if self._captured_steps is None else "CUDA graphs"
        return f"torch {torch.__version__}, {self._precision}, {mode}, {device}"

    def enable_cuda_graphs(self, precision: str) -> None:
        """Run each step as a CUDA graph in `precision`, and discard earlier captures."""
        self._precision, self._captured_steps = precision, {}

    def prepare_step(self, step: str) -> None:
        """Do nothing: a step is captured on its first run, which gives the input shapes."""

    def run_step(self, step: str, values: Mapping[str, Any]) -> TensorMap:
        if self._captured_steps and step in self._captured_steps:
            return self._captured_steps[step](values)
        input_names = {name for graph in split_step(step) for name in self._input_names[graph]}
        inputs = {
            name: torch.tensor(to_host_array(values[name]), device=self._device)
            for name in input_names & values.keys()
        }
        if self._captured_steps is not None:
            self._captured_steps[step] = _CapturedStep(partial(self.compute_outputs, step), inputs)
            return self._captured_steps[step](values)
        return {name: x.cpu().numpy() for name, x in self.compute_outputs(step, inputs).items()}

    @torch.no_grad()
    def compute_outputs(self, step: str, inputs: Mapping[str, Tensor]) -> _Tensors:
        """Return the step's fp32 outputs. Any access to host memory here would prevent capture."""
        outputs: _Tensors = {}
        # Autocast keeps norms, softmax and sums in fp32. Its cache cannot outlive a capture.
        with torch.autocast("cuda", torch.float16, self._precision == "fp16", cache_enabled=False):
            for graph in split_step(step):
                arguments = map({**inputs, **outputs}.get, self._input_names[graph])
                results = getattr(self._network, graph)(*arguments)
                outputs |= {name: tensor.float().contiguous() for name, tensor in results.items()}
        return outputs


class _CapturedStep:
    """A step's uploads, kernels and downloads as one CUDA graph, on buffers at fixed addresses."""

    def __init__(self, forward: Callable[[_Tensors], _Tensors], inputs: _Tensors) -> None:
        self._inputs, self._stream = inputs, torch.cuda.Stream()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            for _ in range(_WARM_UP_RUN_COUNT):
                example_outputs = forward(inputs)
        self._stream.synchronize()
        self._pinned = {
            name: tensor.cpu().pin_memory()
            for name, tensor in (inputs | example_outputs).items()
            if name not in DEVICE_TENSOR_NAMES
        }
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
            for name in inputs.keys() - DEVICE_TENSOR_NAMES:
                inputs[name].copy_(self._pinned[name], non_blocking=True)
            self._outputs = forward(inputs)
            for name in self._outputs.keys() - DEVICE_TENSOR_NAMES:
                self._pinned[name].copy_(self._outputs[name], non_blocking=True)

    def __call__(self, values: Mapping[str, Any]) -> TensorMap:
        device_names = self._outputs.keys() & DEVICE_TENSOR_NAMES
        with torch.cuda.stream(self._stream):
            for name, tensor in self._inputs.items():
                self._set_input(name, values[name], tensor)
            self._graph.replay()
            clones = {name: self._outputs[name].clone() for name in device_names}
        self._stream.synchronize()
        return {
            name: DeviceTensor(clones[name], partial(clones[name].numpy, force=True))
            if name in clones
            else self._pinned[name].numpy().copy()
            for name in self._outputs
        }

    def _set_input(self, name: str, value: Any, tensor: Tensor) -> None:
        if isinstance(value, DeviceTensor):
            tensor.copy_(value.storage)
        elif isinstance(value, list) and isinstance(value[0], DeviceTensor):
            torch.stack([element.storage for element in value], 1, out=tensor)
        elif name in DEVICE_TENSOR_NAMES:
            tensor.copy_(torch.tensor(to_host_array(value)))
        else:
            self._pinned[name].numpy()[...] = value


def open_torch(model: Model, precision: str, threads: int, require_gpu: bool) -> TorchBackend:
    """Return CUDA graphs in the first precision that passes verification, or else eager fp32."""
    on_gpu = torch.cuda.is_available()
    if require_gpu and not on_gpu:
        raise BackendUnavailableError(f"torch {torch.__version__} reports no CUDA device")
    supported = ("fp16", "fp32") if on_gpu else ("fp32",)
    candidates = [candidate for candidate in supported if precision in ("auto", candidate)]
    if not candidates:
        expected = f"{' or '.join(supported)} with backend=torch on this machine"
        raise BackendUnavailableError(f"precision must be {expected}; got {precision}")
    backend = TorchBackend(model, threads)
    if not on_gpu:
        return backend
    reference = run_reference_inference(model.architecture, backend.run_step)
    for candidate in candidates:
        backend.enable_cuda_graphs(candidate)
        try:
            verify_outputs(backend, reference, RELATIVE_TOLERANCE[candidate])
        except RuntimeError as error:  # from torch, or the verification's BackendError
            _log.warning("torch cannot run %s as CUDA graphs: %s", candidate, error)
        else:
            return backend
    if "fp32" in candidates:
        return TorchBackend(model, threads)
    raise BackendError("torch failed verification with precision=fp16; see the log")
