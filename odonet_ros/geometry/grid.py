"""Maps on the network's feature grid. Boxes are in normalised crop coordinates."""

from collections.abc import Sequence

import cv2
import numpy as np

from odonet_ros.geometry.boxes import Box

CELL_PX = 16
"""The stride of the feature grid, in crop pixels."""


def create_hann_window(grid_size: int) -> np.ndarray:
    """Return a `(grid_size, grid_size)` centre prior. Unlike `np.hanning`, it is never zero."""
    profile = np.hanning(grid_size + 2)[1:-1]
    return np.outer(profile, profile).astype(np.float32)


def find_peaks(scores: np.ndarray, kernel_size: int, max_count: int) -> list[tuple[int, int]]:
    """Return (row, column) of the local maxima of `(H, W)` scores, in descending order of score."""
    maxima = cv2.dilate(scores, np.ones((kernel_size, kernel_size), np.uint8))
    (indices,) = (scores >= maxima).ravel().nonzero()
    order = (-scores.take(indices)).argsort(kind="stable")[:max_count]
    return [divmod(index, scores.shape[1]) for index in indices[order].tolist()]


def compute_offset_field(source: Box, destination: Box, grid_size: int) -> np.ndarray:
    """Return each cell's displacement when `source` is warped to `destination`; 0 outside it.

    The shape is `(grid_size, grid_size, 2)`, as (dy, dx), on a grid that spans -1 to 1.
    """
    a, b = np.array([source, destination], np.float32)[..., None] * grid_size
    index = np.arange(grid_size, dtype=np.float32)
    in_x, in_y = (a[:2] <= index) & (index <= a[:2] + a[2:])
    dx, dy = (b[:2] + (index - a[:2]) * b[2:] / a[2:] - index) * 2 / (grid_size - 1)
    field = np.empty((grid_size, grid_size, 2), np.float32)
    field[..., 0], field[..., 1] = dy[:, None], dx
    field *= (in_y[:, None] & in_x)[..., None]
    return field


def apply_delta(box: Box, delta: Sequence[float]) -> Box:
    """Add the network's δ, a change of (centre x, centre y, width, height), to `box`."""
    x, y = box.centre
    return Box.from_centre(x + delta[0], y + delta[1], box.w + delta[2], box.h + delta[3])


def decode_box(row: int, column: int, size_map: np.ndarray, offset_map: np.ndarray) -> Box:
    """Return the box that the head predicts at one cell. Both maps are `(2, H, W)`, x first."""
    grid_size = size_map.shape[-1]
    offset_x, offset_y = offset_map[:, row, column].tolist()
    w, h = size_map[:, row, column].tolist()
    return Box.from_centre((column + offset_x) / grid_size, (row + offset_y) / grid_size, w, h)
