"""CARE's regressor on low-resolution colours and edges, cheap enough to scan a complete image.

The network would need hundreds of crops to scan an image at a small target's scale. This detector
proposes the few positions that are worth an inference.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from odonet_ros.geometry import Box
from odonet_ros.geometry.grid import find_peaks
from odonet_ros.io import Frame
from odonet_ros.tracking.timing import measure_time
from odonet_ros.tracking.verification.care.features import normalise_colours
from odonet_ros.tracking.verification.care.ridge import solve_ridge
from odonet_ros.tracking.verification.care.sample_memory import Keyframe

# Sides in cells. Images are resampled so that the target is square; the filter adds a margin.
_TARGET_SIDE, _FILTER_SIDE, _CONTEXT_SIDE = 6, 9, 13
_MIN_CELL_PX = 1.7
_MAX_BAND_CELLS = 90_000  # bounds the time of one scan
_ENERGY_FLOOR = 4.0  # prevents normalisation from amplifying the noise of a uniform patch
_SCALES = (0.75, 1, 1.3)  # of the positives
_RANDOM_NEGATIVES, _HARD_NEGATIVES = 150, 50
_RIDGE_PENALTY = 1.0


class Detection(NamedTuple):
    """A box in pixels, and the coarse detector's score for it."""

    box: Box
    score: float


class CoarseDetector:
    """A linear filter, trained with one round of hard negative mining."""

    @measure_time("care")
    def __init__(self, keyframes: Sequence[Keyframe], frame: Frame, box: Box) -> None:
        """Take positives from `keyframes`, and negatives from `frame` outside `box`."""
        band = _Band(frame, box, 0)
        positives = [_extract_patch(each, scale) for each in keyframes for scale in _SCALES]
        negatives = band.extract_negatives(band.draw_points(_RANDOM_NEGATIVES))
        self.hard_examples = band.detect_boxes(_fit_filter(positives, negatives), _HARD_NEGATIVES)
        """The first fit's best detections in `frame`, which include the target itself."""
        hard = band.extract_negatives(np.array([each.box.centre for each in self.hard_examples]))
        self._weights = _fit_filter(positives, np.vstack([negatives, hard]))

    @measure_time("care")
    def scan_band(self, frame: Frame, box: Box, band_index: int, count: int) -> list[Detection]:
        """Return the `count` best detections of the size of `box`. Band 0 contains `box`."""
        return _Band(frame, box, band_index).detect_boxes(self._weights, count)


class _Band:
    """The features of a horizontal band of an image, at the scale for a target like `box`."""

    def __init__(self, frame: Frame, box: Box, index: int) -> None:
        self._box, cell_px, band_count = box, _compute_cell_px(box), count_bands(frame, box)
        height, margin = frame.height / band_count, _FILTER_SIDE * cell_px[1] / 2
        start = (int(box.centre[1] // height) + index) % band_count * height
        top = max(2 * round((start - margin) / 2), 0)
        band = frame.slice_region(top, 2 * math.ceil((start + height + margin) / 2))
        size = np.maximum(np.rint((band.width, band.height) / cell_px), 1).astype(int)
        self._cell_px, self._origin = (band.width, band.height) / size, np.array([0, top])
        self._channels = _compute_channels(band.resize_bgr(*size.tolist()))

    def detect_boxes(self, weights: np.ndarray, count: int) -> list[Detection]:
        """Score every cell by convolution, with the normalisation of `_fit_filter`."""
        shape = _FILTER_SIDE, _FILTER_SIDE
        pairs = zip(self._channels, weights[:-1].reshape(-1, *shape), strict=True)
        products = sum(cv2.filter2D(channel, -1, kernel) for channel, kernel in pairs)
        squares = sum(channel * channel for channel in self._channels)
        energy = cv2.boxFilter(np.asarray(squares), -1, shape, normalize=False)
        scores = products / np.sqrt(energy + _ENERGY_FLOOR) + weights[-1]
        return [
            Detection(self._get_cell_box(row, column), float(scores[row, column]))
            for row, column in find_peaks(scores, _TARGET_SIDE + 1, count)
        ]

    def extract_negatives(self, centres_px: np.ndarray) -> np.ndarray:
        """Return (patches, channels, side, side) at those centres that are not on the target."""
        is_outside = abs(centres_px - self._box.centre) > 0.7 * _TARGET_SIDE * self._cell_px
        cells = ((centres_px[is_outside.any(1)] - self._origin) / self._cell_px).astype(int)
        margins = (0, 0), *[(_FILTER_SIDE // 2,) * 2] * 2
        padded = np.pad(self._channels, margins, "reflect")
        patches = sliding_window_view(padded, (_FILTER_SIDE, _FILTER_SIDE), (1, 2))
        return np.asarray(patches[:, cells[:, 1], cells[:, 0]].swapaxes(0, 1))

    def draw_points(self, count: int) -> np.ndarray:
        cells = np.random.default_rng(0).random((count, 2)) * self._channels[0].shape[::-1]
        return np.asarray(self._origin + cells * self._cell_px)

    def _get_cell_box(self, row: int, column: int) -> Box:
        x, y = (self._origin + np.add((column, row), 0.5) * self._cell_px).tolist()
        return Box.from_centre(x, y, self._box.w, self._box.h)


def count_bands(frame: Frame, box: Box) -> int:
    """Return how many scans the complete frame needs, for a target of the size of `box`."""
    return math.ceil(frame.width * frame.height / _compute_cell_px(box).prod() / _MAX_BAND_CELLS)


def _compute_cell_px(box: Box) -> np.ndarray:
    return np.maximum(np.array([box.w, box.h]) / _TARGET_SIDE, _MIN_CELL_PX)


def _compute_channels(bgr: np.ndarray) -> list[np.ndarray]:
    """Colours and edges minus their local means, for invariance to illumination."""
    channels = list(cv2.split(normalise_colours(bgr)))
    for direction in ((1, 0), (0, 1)):
        channels.append(np.sqrt(abs(cv2.Sobel(channels[0], -1, *direction, ksize=1))))
    return [channel - cv2.blur(channel, (_CONTEXT_SIDE,) * 2) for channel in channels]


def _extract_patch(keyframe: Keyframe, scale: float) -> np.ndarray:
    """The features of a keyframe's target, as if it were `scale` times smaller."""
    box, side = keyframe.box_in_crop, _FILTER_SIDE + _CONTEXT_SIDE - 1
    crop_cells = keyframe.box[2:] / _compute_cell_px(keyframe.box) / box[2:] / scale
    size = np.rint(crop_cells).clip(1, 200).astype(int).tolist()
    bgr = Frame(keyframe.rgb[..., ::-1]).resize_bgr(*size)
    centre = np.multiply(box.centre, bgr.shape[1::-1]) - 0.5
    channels = _compute_channels(cv2.getRectSubPix(bgr, (side, side), centre.tolist()))
    interior = slice(_CONTEXT_SIDE // 2, -(_CONTEXT_SIDE // 2))
    return np.array(channels)[:, interior, interior]


def _fit_filter(positives: list[np.ndarray], negatives: np.ndarray) -> np.ndarray:
    """Return the weights for patches of unit energy, with the bias last."""
    flat = np.vstack([positives, negatives]).reshape(len(positives) + len(negatives), -1)
    unit = flat / np.sqrt(np.square(flat).sum(1, keepdims=True) + _ENERGY_FLOOR)
    labels = (np.arange(len(unit)) < len(positives)).astype(np.float32)
    return solve_ridge(np.c_[unit, np.ones(len(unit), np.float32)], labels, _RIDGE_PENALTY)
