"""Ground-truth boxes, and the conversions between box formats."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from odonet_ros.geometry import Box

BoxFormat = Literal["xywh", "corners", "centres"]
Units = Literal["pixels", "percent", "fraction"]
_MAX_COORDINATE = 1e9  # some tools write infinity or the largest float for an absent target


@dataclass(frozen=True)
class Labels:
    """Ground-truth boxes. Without `stamps` or `frames`, row i belongs to frame i."""

    boxes: np.ndarray
    """`(N, 4)` as x, y, w, h in pixels; NaN where the target is absent or the box is empty."""
    stamps: np.ndarray | None = None
    """`(N,)` timestamps of the rows, in seconds."""
    frames: np.ndarray | None = None
    """`(N,)` zero-based frame indices of the rows."""
    assumes_xywh: bool = False
    """Whether the box format is only the default, so that it must be checked against the image."""
    assumes_pixels: bool = False
    """The same for the units."""


def convert_to_xywh(numbers: np.ndarray, box_format: BoxFormat = "xywh") -> np.ndarray:
    """Convert `(N, 4)` boxes to x, y, w, h. Empty and non-finite boxes become NaN."""
    numbers = replace_invalid(numbers)
    position, size = numbers[:, :2], numbers[:, 2:]
    if box_format == "corners":
        size = size - position + 1  # both corners are inclusive
    boxes = np.c_[position - size / 2 if box_format == "centres" else position, size]
    boxes[~(np.isfinite(boxes).all(1) & (boxes[:, 2:] > 0).all(1))] = np.nan
    return boxes


def replace_invalid(numbers: np.ndarray) -> np.ndarray:
    """Return a copy with NaN in place of each number that is too large to be a coordinate."""
    return np.where(abs(numbers) < _MAX_COORDINATE, numbers, np.nan)


def compute_rotated_bounds(boxes: np.ndarray, angles_deg: np.ndarray, pivot: float) -> np.ndarray:
    """Return the bounding boxes of `(N, 4)` boxes after a clockwise rotation.

    `pivot` is the centre of rotation: 0 for the top-left corner, and 0.5 for the box's centre.
    """
    x, y, w, h = convert_to_xywh(boxes).T
    angles = np.radians(replace_invalid(angles_deg))
    cos, sin = np.cos(angles), np.sin(angles)
    centre_x = x + pivot * w + (0.5 - pivot) * (w * cos - h * sin)
    centre_y = y + pivot * h + (0.5 - pivot) * (w * sin + h * cos)
    width, height = w * abs(cos) + h * abs(sin), w * abs(sin) + h * abs(cos)
    return convert_to_xywh(np.c_[centre_x, centre_y, width, height], "centres")


def format_box(box: Box | None) -> str:
    """Return one line of a box file, in the format that `read_boxes` parses."""
    return ",".join(f"{value:.2f}" for value in box) if box else "nan,nan,nan,nan"
