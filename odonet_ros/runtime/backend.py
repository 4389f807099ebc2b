"""The back-end protocol, and the numerical verification that back ends share."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from odonet_ros.errors import BackendError, InputError
from odonet_ros.geometry.grid import decode_box, find_peaks
from odonet_ros.network.artifacts import ReferenceResults

RELATIVE_TOLERANCE = {"fp16": 0.05, "fp32": 0.005}
_BOX_TOLERANCE = 0.005  # as a fraction of the crop's side
_MIN_REFERENCE_RMS = 0.1  # scores and offsets can be near zero, which inflates a relative error

TensorMap = dict[str, Any]
"""Tensors by their names in the graphs: NumPy arrays, or `DeviceTensor`s on a GPU back end."""


class Backend(Protocol):
    """Runs steps. A step is a graph's name, or several joined by `+`, as in `encode+locate`."""

    on_gpu: bool

    @property
    def description(self) -> str:
        """Engine, precision and device, for logs and diagnostics."""

    def prepare_step(self, step: str) -> None:
        """Perform the lazy initialisation that would otherwise delay the step's first run."""

    def run_step(self, step: str, values: Mapping[str, Any]) -> TensorMap:
        """Run the step's graphs in order, on inputs from `values` and from earlier outputs.

        The caller owns the outputs. Those in `DEVICE_TENSOR_NAMES` may stay in GPU memory.
        """
        ...


class BackendUnavailableError(InputError):
    """The requested back end or precision is not installed or not supported on this machine."""


def split_step(step: str) -> list[str]:
    """Return the names of the step's graphs, in execution order."""
    return step.split("+")


def verify_outputs(backend: Backend, reference: ReferenceResults, tolerance: float) -> None:
    """Raise `BackendError` if an output's RMS error exceeds `tolerance` times its RMS value."""
    for graph, (inputs, expected_outputs) in reference.items():
        outputs = backend.run_step(graph, inputs)
        for name, expected in expected_outputs.items():
            actual = np.asarray(outputs[name])
            # Rounding selects among near-identical masks, whose tokens and saturated logits differ.
            if (graph, name) == ("locate", "mask_token"):
                continue
            if (graph, name) == ("locate", "mask"):
                actual, expected = (1 + np.tanh(actual / 2)) / 2, (1 + np.tanh(expected / 2)) / 2
            scale = max(_compute_rms(expected), _MIN_REFERENCE_RMS)
            error = _compute_rms(actual - expected) / scale
            if not error <= tolerance:  # NaN fails too
                raise BackendError(
                    f"{backend.description}: output {name} must be within {tolerance:.1%} "
                    f"of the fp32 reference; got an RMS error of {error:.1%}"
                )


def verify_box(backend: Backend, reference: ReferenceResults) -> None:
    """Raise `BackendError` if the box decoded from `encode+locate` differs from the reference's."""
    inputs, expected_outputs = reference["locate"]
    boxes = []
    for outputs in (expected_outputs, backend.run_step("encode+locate", inputs)):
        (cell,) = find_peaks(outputs["score_map"][0], 3, 1) or [(0, 0)]
        boxes.append(decode_box(*cell, outputs["size_map"][0], outputs["offset_map"][0]))
    if not (error := abs(np.subtract(boxes[0], boxes[1])).max()) <= _BOX_TOLERANCE:
        raise BackendError(
            f"{backend.description}: the box must be within {_BOX_TOLERANCE:.1%} of the crop's "
            f"side from the fp32 reference; got {error:.1%}"
        )


def _compute_rms(array: np.ndarray) -> float:
    return float(np.sqrt(np.square(array, dtype=np.float64).mean()))
