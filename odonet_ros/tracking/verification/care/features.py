"""Box descriptors from ODONet's features. Boxes are in fractions of the crop."""

import math
from collections.abc import Mapping

import cv2
import numpy as np
from numpy.typing import ArrayLike

from odonet_ros.tracking.timing import measure_time

BINS = 3
"""A box is pooled on a grid with this many bins on each side."""
BIAS_FEATURE = 0.3
"""The last element of each descriptor, which gives the regressor a bias."""
_BIN_CENTRES = np.arange(BINS, dtype=np.float32) + 0.5
_COLOUR_TRANSFORM = np.c_[np.eye(3), [-128] * 3] / [[64], [16], [16]]  # 3 x 4, affine

Projection = Mapping[str, np.ndarray]
"""The trained `weight` and `bias` that reduce the channels of a cell."""


def normalise_colours(bgr: np.ndarray) -> np.ndarray:
    """Return Y, Cr and Cb, scaled so that each varies by about 1 in outdoor images."""
    luma_chroma = cv2.cvtColor(bgr, cv2.COLOR_BGR2YCrCb).astype(np.float32)
    return cv2.transform(luma_chroma, _COLOUR_TRANSFORM)


def get_channel_groups(cells: np.ndarray, rgb: np.ndarray) -> list[np.ndarray]:
    """Return the backbone's (cells², channels), and the colours of the crop on the same grid."""
    grid = (math.isqrt(len(cells)),) * 2
    # Networks learn invariance to colour, which is often all that distinguishes two cars.
    bgr = cv2.cvtColor(cv2.resize(rgb, grid, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR)
    return [cells, normalise_colours(bgr).reshape(len(cells), -1)]


@measure_time("care")
def embed_cells(cells: np.ndarray, rgb: np.ndarray, projection: Projection | None) -> np.ndarray:
    """Return the (cells², channels) embedding. With no projection, each group has equal weight."""
    groups = get_channel_groups(cells, rgb)
    if projection:
        return np.hstack(groups) @ projection["weight"] + projection["bias"]
    centred = [group - group.mean(0) for group in groups]
    return np.hstack([group / (np.linalg.norm(group) + 1e-6) for group in centred])


def pool_boxes(cells: np.ndarray, boxes: ArrayLike) -> np.ndarray:
    """Average (cells², channels) in each bin of each box. Return (boxes, BINS², channels)."""
    side = math.isqrt(len(cells))
    scaled = np.asarray(boxes, np.float32)[..., None] * side
    start, extent = scaled[:, :2], scaled[:, 2:]
    centres = np.minimum(np.maximum(start + extent * _BIN_CENTRES / BINS, 0.5), side - 0.5)
    distance = abs(centres[..., None] - 0.5 - np.arange(side, dtype=np.float32))
    kernels = np.maximum(1 - distance / np.maximum(extent / BINS, 1)[..., None], 0)  # triangular
    kernels /= kernels.sum(-1, keepdims=True)
    weights = kernels[:, 1, :, None, :, None] * kernels[:, 0, None, :, None, :]
    return (weights.reshape(-1, len(cells)) @ cells).reshape(len(scaled), BINS**2, cells.shape[1])


def compute_descriptors(embedding: np.ndarray, boxes: ArrayLike) -> np.ndarray:
    """Return one row for each box: its pooled bins at unit length, then `BIAS_FEATURE`."""
    pooled = pool_boxes(embedding, boxes).reshape(-1, BINS**2 * embedding.shape[1])
    descriptors = np.full((len(pooled), pooled.shape[1] + 1), BIAS_FEATURE, pooled.dtype)
    descriptors[:, :-1] = pooled / (np.sqrt((pooled * pooled).sum(1, keepdims=True)) + 1e-9)
    return descriptors
