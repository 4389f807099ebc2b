"""Tensors that stay in GPU memory between the steps that produce and consume them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

DEVICE_TENSOR_NAMES = frozenset(
    {"features", "detail_8", "detail_4", "mask_token", "template", "templates"}
)
"""The tensors that the tracker passes from one graph to another without reading them."""


@dataclass(frozen=True, eq=False)
class DeviceTensor:
    """A handle to a back end's GPU tensor. `np.asarray` downloads it, for verification."""

    storage: Any
    to_numpy: Callable[[], np.ndarray]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.to_numpy(), dtype)


def to_host_array(value: Any) -> np.ndarray:
    """Convert a graph input to one array. A list, with one template per slot, becomes axis 1."""
    return np.stack(value, axis=1) if isinstance(value, list) else np.asarray(value)
