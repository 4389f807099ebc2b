"""Execution of TensorRT engines: one stream, fixed buffers, and one CUDA graph per step."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from odonet_ros.errors import BackendError
from odonet_ros.runtime.backend import TensorMap, split_step
from odonet_ros.runtime.cuda import Device, MirroredBuffer
from odonet_ros.runtime.device_tensor import DEVICE_TENSOR_NAMES, DeviceTensor, to_host_array
from odonet_ros.runtime.tensorrt_builder import get_logger

_Buffers = dict[str, MirroredBuffer]


class Engine:
    """One graph's deserialised engine and its execution context."""

    def __init__(self, trt: Any, device: Device, path: Path, buffers: _Buffers) -> None:
        """Engines share `buffers` by tensor name, so that one's output is the next one's input."""
        self._device, self._runtime = device, trt.Runtime(get_logger(trt))
        engine = self._runtime.deserialize_cuda_engine(path.read_bytes())
        context = None if engine is None else engine.create_execution_context()
        if context is None:
            raise BackendError(f"TensorRT cannot load {path}")
        self._engine, self._context = engine, context
        self.inputs: _Buffers = {}
        self.outputs: _Buffers = {}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            if name not in buffers:
                dtype = np.dtype(trt.nptype(engine.get_tensor_dtype(name)))
                buffers[name] = MirroredBuffer(device, tuple(engine.get_tensor_shape(name)), dtype)
            is_input = engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
            (self.inputs if is_input else self.outputs)[name] = buffers[name]
            if not context.set_tensor_address(name, buffers[name].address):
                raise BackendError(f"TensorRT cannot bind a buffer to tensor {name} of {path}")

    def enqueue_inference(self) -> None:
        """Start the engine asynchronously on the device's stream."""
        if not self._context.execute_async_v3(int(self._device.stream)):
            raise BackendError("TensorRT failed to run an engine; see its log")


class _CapturedStep:
    """A step's uploads, engines and downloads as one CUDA graph."""

    def __init__(self, device: Device, engines: Sequence[Engine]) -> None:
        self._device, self._engines = device, engines
        self._outputs = dict(item for engine in engines for item in engine.outputs.items())
        inputs = (item for engine in engines for item in engine.inputs.items())
        self._inputs = {name: buffer for name, buffer in inputs if name not in self._outputs}
        self._launch_graph = device.capture_graph(self._enqueue_step)

    def __call__(self, values: Mapping[str, Any]) -> TensorMap:
        for name, buffer in self._inputs.items():
            _set_input(name, values[name], buffer)
        self._launch_graph()
        outputs: TensorMap = {}
        for name in self._outputs.keys() & DEVICE_TENSOR_NAMES:
            clone = self._outputs[name].clone_on_device()
            outputs[name] = DeviceTensor(clone, clone.to_numpy)
        self._device.synchronise_stream()
        host_names = self._outputs.keys() - DEVICE_TENSOR_NAMES
        return outputs | {name: self._outputs[name].host.copy() for name in host_names}

    def _enqueue_step(self) -> None:
        for name in self._inputs.keys() - DEVICE_TENSOR_NAMES:
            self._inputs[name].enqueue_upload()
        for engine in self._engines:
            engine.enqueue_inference()
        for name in self._outputs.keys() - DEVICE_TENSOR_NAMES:
            self._outputs[name].enqueue_download()


def _set_input(name: str, value: Any, buffer: MirroredBuffer) -> None:
    elements = value if isinstance(value, list) else [value]
    if isinstance(elements[0], DeviceTensor):
        for slot_index, element in enumerate(elements):
            buffer.copy_from(element.storage, slot_index)
        return
    buffer.host[...] = to_host_array(value)
    if name in DEVICE_TENSOR_NAMES:  # the CUDA graph uploads only the other inputs
        buffer.enqueue_upload()


class TensorRtBackend:
    """Runs `engines`, keyed by graph name. Each step is captured on its first use."""

    on_gpu = True

    def __init__(self, device: Device, engines: Mapping[str, Engine], description: str) -> None:
        self._device, self._engines, self.description = device, engines, description
        self._captured_steps: dict[str, _CapturedStep] = {}

    def prepare_step(self, step: str) -> None:
        if step not in self._captured_steps:
            engines = [self._engines[graph] for graph in split_step(step)]
            self._captured_steps[step] = _CapturedStep(self._device, engines)

    def run_step(self, step: str, values: Mapping[str, Any]) -> TensorMap:
        self.prepare_step(step)
        return self._captured_steps[step](values)
