"""A back-end wrapper that counts runs and faults, for the diagnostics."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from odonet_ros.errors import BackendError, summarise_error
from odonet_ros.runtime.backend import Backend, TensorMap
from odonet_ros.runtime.device_tensor import DEVICE_TENSOR_NAMES

_log = logging.getLogger(__name__)


class MonitoredBackend:
    """Raises any engine failure as `BackendError`. Non-finite outputs are counted and returned."""

    def __init__(self, backend: Backend) -> None:
        self._engine = backend
        self.on_gpu, self.description = backend.on_gpu, backend.description
        self.run_count = self.fault_count = 0

    def prepare_step(self, step: str) -> None:
        with self._count_failure():
            self._engine.prepare_step(step)

    def run_step(self, step: str, values: Mapping[str, Any]) -> TensorMap:
        self.run_count += 1
        with self._count_failure():
            outputs = self._engine.run_step(step, values)
        host_names = outputs.keys() - DEVICE_TENSOR_NAMES
        if not all(np.isfinite(outputs[name]).all() for name in host_names):
            if not self.fault_count:
                _log.warning("%s returned non-finite values, which are discarded", self.description)
            self.fault_count += 1
        return outputs

    @contextmanager
    def _count_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the engines' exceptions have no closer common base
            self.fault_count += 1
            raise BackendError(f"the back end failed: {summarise_error(error)}") from error
