"""CARE's training and search boxes, as (count, 4) arrays in fractions of the crop."""

import numpy as np

from odonet_ros.geometry import Box
from odonet_ros.geometry.boxes import compute_iou

NEGATIVES_PER_POSITIVE = 3
MAX_NEGATIVE_IOU = 0.25
"""With the paper's 0.5, a loose box around the target would be a negative."""
_MIN_POSITIVE_IOU = 0.7


def draw_positives(box: Box, count: int, random: np.random.Generator) -> np.ndarray:
    """Return `box` and `count - 1` jittered copies of it."""
    jittered = box + random.normal(0, 0.06, (count, 4)) * (box.w, box.h, box.w, box.h)
    keep = (compute_iou(jittered, box) >= _MIN_POSITIVE_IOU) & (np.arange(count) > 0)
    return np.where(keep[:, None], jittered, box)


def draw_negatives(box: Box, count: int, random: np.random.Generator) -> np.ndarray:
    """Return up to `count` boxes of the size of `box`, elsewhere in the crop."""
    boxes = _create_boxes(random.random((2 * count, 2)), box.w, box.h)
    return boxes[compute_iou(boxes, box) <= MAX_NEGATIVE_IOU][:count]


def create_search_grid(box: Box) -> np.ndarray:
    """Return the 512 boxes of re-detection: 16 x 16 positions, at 1 and 1.4 times `box`'s size."""
    axis = (np.arange(16) + 0.5) / 16
    centres = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    return np.vstack([_create_boxes(centres, box.w * scale, box.h * scale) for scale in (1, 1.4)])


def _create_boxes(centres: np.ndarray, w: float, h: float) -> np.ndarray:
    return np.c_[centres - (w / 2, h / 2), np.tile((w, h), (len(centres), 1))]
