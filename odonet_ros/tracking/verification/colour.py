"""A colour descriptor for identity. The network is nearly invariant to colour, and needs one."""

import math
from collections.abc import Iterable

import cv2
import numpy as np

from odonet_ros.geometry import Box
from odonet_ros.tracking.timing import measure_time

_PATCH_PX = 18
_BIN_COUNT = 8
_DARK_LEVEL = 8  # added before the logarithm, so that the noise of dark pixels is not colour
_LOG_LEVELS = np.log(np.arange(256, dtype=np.float32) / _DARK_LEVEL + 1)
# From log RGB to bin coordinates of brightness, red-green and blue-yellow. Ratios between the
# channels do not change with the strength of the light.
_TO_BINS = (_BIN_COUNT - 1) * np.array(
    [[0.095, 0.095, 0.095, 0], [0.55, -0.55, 0, 0.5], [-0.275, -0.275, 0.55, 0.5]]
)


def _create_part_weights(row_count: int, column_count: int) -> np.ndarray:
    """Return (parts, pixels) overlapping windows that each sum to 1, and fade towards the edge."""
    centres = (np.arange(_PATCH_PX) + 0.5) / _PATCH_PX
    rows, columns = (
        np.maximum(1 - abs(centres * count - 0.5 - np.arange(count)[:, None]), 0)
        for count in (row_count, column_count)
    )
    squares = (2 * centres - 1) ** 2
    ellipse = np.clip(1.1 - squares - squares[:, None], 0.02, 1)
    weights = np.einsum("ry,cx,yx->rcyx", rows, columns, ellipse).reshape(-1, _PATCH_PX**2)
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)


_PART_WEIGHTS = _create_part_weights(3, 2)


@measure_time("care")
def describe_colour(rgb: np.ndarray, box: Box) -> np.ndarray:
    """Return a unit vector for `box`, in fractions of the square image `rgb`.

    It holds coarse histograms of each channel in six parts of the box. Finer or joint histograms
    separate objects less well, because they vary more with light and pose.
    """
    box = box.scale_coordinates(len(rgb), len(rgb))
    pixels = cv2.getRectSubPix(rgb, (math.ceil(box.w), math.ceil(box.h)), box.centre)
    patch = cv2.resize(pixels, (_PATCH_PX, _PATCH_PX), interpolation=cv2.INTER_AREA)
    positions = cv2.transform(cv2.LUT(patch, _LOG_LEVELS), _TO_BINS).clip(0, _BIN_COUNT - 1)
    distances = abs(positions[..., None] - np.arange(_BIN_COUNT, dtype=np.float32))
    histograms = _PART_WEIGHTS @ np.maximum(1 - distances, 0).reshape(_PATCH_PX**2, -1)
    return np.asarray(np.sqrt(histograms / histograms.sum()).ravel())


def compute_similarity(gallery: Iterable[np.ndarray], descriptor: np.ndarray) -> float:
    """Return minus the log of the cosine distance to the nearest descriptor of `gallery`.

    On this scale, a constant ratio of distances is a constant difference for every target.
    """
    return -math.log(1.003 - max((float(each @ descriptor) for each in gallery), default=0))
