"""Fakes of TensorRT and the CUDA runtime that compute with ONNX Runtime.

They test the call order and the engine cache, not the numerical results of a GPU.
"""

# ruff: noqa: N815
import ctypes
import enum
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import onnxruntime


class FakeCudaRuntime:
    """Runs enqueued work only on synchronisation, so that a test detects a missing one."""

    cudaMemcpyKind = enum.Enum(
        "MemcpyKind", "cudaMemcpyHostToDevice cudaMemcpyDeviceToHost cudaMemcpyDeviceToDevice"
    )
    cudaStreamCaptureMode = enum.Enum("Mode", "cudaStreamCaptureModeThreadLocal")

    def __init__(self):
        self.memory, self.stream, self.call_log = {}, [], []
        self._suspended = None  # the stream's pending work, while a capture replaces it
        gpu = SimpleNamespace(name=b"Fake GPU\0\0", major=8, minor=7)
        self._functions = {
            "cudaGetDeviceCount": lambda: 1,
            "cudaGetDeviceProperties": lambda _: gpu,
            "cudaDriverGetVersion": lambda: 12060,
            "cudaStreamCreate": lambda: 7,
            "cudaStreamDestroy": lambda _: None,
            "cudaStreamSynchronize": self._synchronise_stream,
            "cudaMalloc": self._allocate_memory,
            "cudaMallocHost": self._allocate_memory,
            "cudaFree": self.memory.pop,
            "cudaFreeHost": self.memory.pop,
            "cudaMemcpyAsync": self._enqueue_copy,
            "cudaStreamBeginCapture": self._begin_capture,
            "cudaStreamEndCapture": self._end_capture,
            "cudaGraphInstantiate": lambda graph, _: graph,
            "cudaGraphLaunch": lambda graph, _: self.stream.extend(graph),
            "cudaGraphDestroy": lambda _: None,
            "cudaGraphExecDestroy": lambda _: None,
        }

    def __getattr__(self, name):
        function = self._functions[name]
        self.call_log.append(name)
        if self._suspended is not None:
            assert name in ("cudaMemcpyAsync", "cudaStreamEndCapture"), f"{name} in a capture"
        return lambda *arguments: (0, function(*arguments))

    def _enqueue_copy(self, destination, source, size, copy_type, _):
        def copy_memory():
            self.call_log.append((copy_type.name, size))
            ctypes.memmove(destination, source, size)

        self.stream.append(copy_memory)

    def _begin_capture(self, *_):
        self._suspended, self.stream = self.stream, []

    def _end_capture(self, _):
        graph, self.stream, self._suspended = self.stream, self._suspended, None
        return graph

    def _allocate_memory(self, size):
        block = np.zeros(size, np.uint8)
        self.memory[block.ctypes.data] = block
        return block.ctypes.data

    def _synchronise_stream(self, _):
        while self.stream:
            self.stream.pop(0)()


@cache
def load_session(graph):
    """Return the session of a serialised graph. It has no state, so engines can share it."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a thread pool would busy-wait on other tests' cores
    return onnxruntime.InferenceSession(graph, options)


class FakeEngine:
    """An engine and its execution context, which adds `output_bias` to each output."""

    def __init__(self, cuda, graph, output_bias):
        self._cuda, self._output_bias, self._arrays = cuda, output_bias, {}
        self._session = load_session(graph)
        self._inputs = [value.name for value in self._session.get_inputs()]
        self._outputs = [value.name for value in self._session.get_outputs()]
        zeros = {
            value.name: np.zeros(value.shape, "uint8" if "uint8" in value.type else "float32")
            for value in self._session.get_inputs()
        }
        self._examples = zeros | self._compute_outputs(zeros)
        self.num_io_tensors = len(self._examples)

    def create_execution_context(self):
        return self

    def get_tensor_name(self, index):
        return list(self._examples)[index]

    def get_tensor_shape(self, name):
        return self._examples[name].shape

    def get_tensor_dtype(self, name):
        return self._examples[name].dtype

    def get_tensor_mode(self, name):
        return "input" if name in self._inputs else "output"

    def set_tensor_address(self, name, address):
        example = self._examples[name]
        self._arrays[name] = self._cuda.memory[address].view(example.dtype).reshape(example.shape)
        return True

    def execute_async_v3(self, _):
        def write_outputs():
            for name, result in self._compute_outputs(self._arrays).items():
                self._arrays[name][...] = result + self._output_bias

        self._cuda.stream.append(write_outputs)
        return True

    def _compute_outputs(self, arrays):
        results = self._session.run(None, {name: arrays[name] for name in self._inputs})
        return dict(zip(self._outputs, results, strict=True))


def create_tensorrt_module(cuda, version="10.3.0", faulty_fp16=False):
    """Return a fake `tensorrt`, whose `built_graphs` lists the file name of each graph it built."""
    trt = mock.MagicMock(
        __version__=version, nptype=lambda dtype: dtype, built_graphs=[], cuda=cuda
    )
    trt.TensorIOMode.INPUT = "input"
    del trt.BuilderFlag.FP16

    def build_engine(*_):
        path = Path(trt.OnnxParser.return_value.parse_from_file.call_args.args[0])
        trt.built_graphs.append(path.name)
        header = b"faulty" if faulty_fp16 and "fp16" in path.name else b"intact"
        return header + path.read_bytes()

    def deserialise_engine(engine):
        output_bias = {b"intact": 0, b"faulty": 1}.get(engine[:6])
        return None if output_bias is None else FakeEngine(cuda, engine[6:], output_bias)

    trt.Builder.return_value.build_serialized_network = build_engine
    trt.Runtime.return_value.deserialize_cuda_engine = deserialise_engine
    return trt
