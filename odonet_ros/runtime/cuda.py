"""The subset of CUDA that the TensorRT back end needs: a stream, memory and graph capture."""

import ctypes
import logging
import math
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from odonet_ros.errors import BackendError

_log = logging.getLogger(__name__)


def machine_has_cuda() -> bool:
    """Return whether the driver reports a device. This needs no CUDA package for Python."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int(0)
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return not failed and count.value > 0


class Device:
    """GPU 0, with a dedicated stream: the default stream would synchronise implicitly."""

    def __init__(self, runtime: Any) -> None:
        """`runtime` is the module `cuda.bindings.runtime`."""
        self.runtime = runtime
        if not self.call_api("cudaGetDeviceCount"):
            raise BackendError("CUDA reports no device")
        properties = self.call_api("cudaGetDeviceProperties", 0)
        self.name = properties.name.split(b"\0")[0].decode()
        driver_version = self.call_api("cudaDriverGetVersion")
        self.cache_key = self.name, properties.major, properties.minor, driver_version
        self._free_lists: dict[int, list[int]] = defaultdict(list)  # addresses by size in bytes
        self.stream = self.call_api("cudaStreamCreate")
        weakref.finalize(self, runtime.cudaStreamDestroy, self.stream)

    def call_api(self, function_name: str, *arguments: Any) -> Any:
        """Call a CUDA runtime function, and raise `BackendError` if it returns an error status."""
        status, *results = getattr(self.runtime, function_name)(*arguments)
        if int(status):
            raise BackendError(f"{function_name} failed: {status.name}")
        return results[0] if results else None

    def allocate_memory(self, size_bytes: int, owner: object) -> int:
        """Return a device address, which returns to a pool when `owner` is garbage-collected."""
        free_list = self._free_lists[size_bytes]
        if not free_list:
            free_list.append(int(self.call_api("cudaMalloc", size_bytes)))
            weakref.finalize(self, self.runtime.cudaFree, free_list[-1])
        weakref.finalize(owner, free_list.append, free_list[-1])
        return free_list.pop()

    def enqueue_copy(self, destination: int, source: int, size_bytes: int, direction: str) -> None:
        """Copy asynchronously. `direction` is a suffix of `cudaMemcpy`, such as `HostToDevice`."""
        copy_type = getattr(self.runtime.cudaMemcpyKind, f"cudaMemcpy{direction}")
        self.call_api("cudaMemcpyAsync", destination, source, size_bytes, copy_type, self.stream)

    def synchronise_stream(self) -> None:
        """Block until all enqueued work is complete."""
        self.call_api("cudaStreamSynchronize", self.stream)

    def capture_graph(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Return a launcher of `enqueue`'s work as one CUDA graph, or `enqueue` if capture fails.

        The graph fixes the addresses of all buffers that the work uses.
        """
        enqueue()  # TensorRT initialises lazily on its first run, which cannot be captured
        self.synchronise_stream()
        mode = self.runtime.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        try:
            self.call_api("cudaStreamBeginCapture", self.stream, mode)
            try:
                enqueue()
            finally:
                graph = self.call_api("cudaStreamEndCapture", self.stream)
            weakref.finalize(self, self.runtime.cudaGraphDestroy, graph)
            executable = self.call_api("cudaGraphInstantiate", graph, 0)
        except BackendError as error:
            _log.warning("running without a CUDA graph: %s", error)
            self.runtime.cudaGetLastError()  # clears the error, which the next call would report
            return enqueue
        weakref.finalize(self, self.runtime.cudaGraphExecDestroy, executable)
        return lambda: self.call_api("cudaGraphLaunch", executable, self.stream)


class DeviceBuffer:
    """A contiguous tensor in GPU memory."""

    def __init__(self, device: Device, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.device, self.shape, self.dtype = device, shape, dtype
        self.nbytes = math.prod(shape) * dtype.itemsize
        self.address = device.allocate_memory(self.nbytes, owner=self)

    def copy_from(self, source: "DeviceBuffer", slot_index: int = 0) -> None:
        """Enqueue a copy of `source` to the offset of `slot_index` times its size."""
        destination = self.address + slot_index * source.nbytes
        self.device.enqueue_copy(destination, source.address, source.nbytes, "DeviceToDevice")

    def clone_on_device(self) -> "DeviceBuffer":
        """Enqueue a copy to a new buffer, and return that buffer."""
        clone = DeviceBuffer(self.device, self.shape, self.dtype)
        clone.copy_from(self)
        return clone

    def to_numpy(self) -> np.ndarray:
        """Copy to a new host array, synchronously."""
        array = np.empty(self.shape, self.dtype)
        self.device.enqueue_copy(array.ctypes.data, self.address, self.nbytes, "DeviceToHost")
        self.device.synchronise_stream()
        return array


class MirroredBuffer(DeviceBuffer):
    """A device buffer with a counterpart, `host`, in pinned host memory."""

    def __init__(self, device: Device, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(device, shape, dtype)
        self._host_address = int(device.call_api("cudaMallocHost", self.nbytes))
        weakref.finalize(self, device.runtime.cudaFreeHost, self._host_address)
        memory = (ctypes.c_byte * self.nbytes).from_address(self._host_address)
        self.host = np.frombuffer(memoryview(memory), dtype).reshape(shape)

    def enqueue_upload(self) -> None:
        """Copy `host` to the device, asynchronously."""
        self.device.enqueue_copy(self.address, self._host_address, self.nbytes, "HostToDevice")

    def enqueue_download(self) -> None:
        """Copy to `host`, which is valid after the stream is synchronised."""
        self.device.enqueue_copy(self._host_address, self.address, self.nbytes, "DeviceToHost")
