"""Post-processing of (side, side) mask logits. Boxes are in fractions of the crop."""

import math

import cv2
import numpy as np

from odonet_ros.geometry import Box
from odonet_ros.geometry.boxes import compute_iou

_SATURATED_LOGIT = 16.0  # its sigmoid is 1 to within 1e-6
_UPSCALE = 4  # to the crop's resolution, which locates an edge within a mask pixel


def create_initial_mask(logits: np.ndarray, box: Box, box_shade: float) -> np.ndarray:
    """Return the logits for the first template: sharpened, and confined to the selected `box`.

    The rest of the box gets the probability `box_shade`, which tells the network how the user
    frames the target.
    """
    side = len(logits)
    x, y = _compute_box_coordinates(side, box)
    foreground = clip_mask(4 * logits, box.scale_size(1.15, 1.15))
    blobs = select_blobs(foreground, box)
    if blobs is None or compute_iou(blobs[0], box) < 0.4:
        # SAM found no object that fills the box. An ellipse is closer to the user's selection.
        foreground = (1 - np.hypot(x, y)) * 4 * _SATURATED_LOGIT
    insets = (1 - abs(x)) * box.w, (1 - abs(y)) * box.h
    coverage_x, coverage_y = ((inset * side / 2 + 0.5).clip(0, 1) for inset in insets)
    shade = np.log(box_shade * coverage_x * coverage_y + np.exp(-_SATURATED_LOGIT))
    mask = np.maximum(foreground, shade).clip(-_SATURATED_LOGIT, _SATURATED_LOGIT)
    return np.asarray(mask, np.float32)


def clip_mask(logits: np.ndarray, box: Box) -> np.ndarray:
    """Return `logits` with every pixel whose centre is outside `box` set to background."""
    left, top, right, bottom = (max(edge * len(logits) - 0.5, -0.5) for edge in box.corners)
    inside = np.s_[math.floor(top) + 1 : math.ceil(bottom), math.floor(left) + 1 : math.ceil(right)]
    clipped: np.ndarray = np.minimum(logits, np.float32(-_SATURATED_LOGIT))
    clipped[inside] = logits[inside]
    return clipped


def select_blobs(logits: np.ndarray, box: Box) -> tuple[Box, np.ndarray] | None:
    """Return the bounds of the connected components at `box`, and `logits` without the others."""
    # Only the foreground's bounding rectangle is upscaled, with a margin to interpolate from.
    x, y, width, height = cv2.boundingRect((logits > 0).view(np.uint8))
    rows, columns = np.s_[max(y - 1, 0) : y + height + 1, max(x - 1, 0) : x + width + 1]
    region, side = logits[rows, columns], len(logits) * _UPSCALE
    origin = (columns.start * _UPSCALE, rows.start * _UPSCALE) * 2
    foreground = cv2.resize(region, None, fx=_UPSCALE, fy=_UPSCALE) > 0
    count, components = cv2.connectedComponents(foreground.view(np.uint8))
    labels = np.asarray(components, np.int32)
    left, top, right, bottom = (
        max(0, round(edge * side) - offset)
        for edge, offset in zip(box.corners, origin, strict=True)
    )
    areas = np.bincount(labels[top:bottom, left:right].ravel(), minlength=count)  # in the box
    areas[0] = 0
    if not areas.any():
        return None
    if count > 2:
        # Keep the largest blob, and parts of the target that a thin occluder has separated from it.
        keep = (areas >= 0.1 * areas.max()) & (areas >= 0.5 * np.bincount(labels.ravel()))
        keep[areas.argmax()] = True
        is_kept, logits = keep.take(labels), logits.copy()
        discard = (foreground & ~is_kept)[_UPSCALE // 2 :: _UPSCALE, _UPSCALE // 2 :: _UPSCALE]
        logits[rows, columns][discard], foreground = -_SATURATED_LOGIT, is_kept
    x, y, width, height = cv2.boundingRect(foreground.view(np.uint8))
    bounds = Box(x + origin[0], y + origin[1], width, height)
    return bounds.scale_coordinates(1 / side, 1 / side), logits


def _compute_box_coordinates(side: int, box: Box) -> tuple[np.ndarray, np.ndarray]:
    """Each mask pixel's x and y, scaled so that the edges of `box` are at -1 and 1."""
    centres, (centre_x, centre_y) = (np.arange(side) + 0.5) / side, box.centre
    return (centres - centre_x) / box.w * 2, (centres[:, None] - centre_y) / box.h * 2
