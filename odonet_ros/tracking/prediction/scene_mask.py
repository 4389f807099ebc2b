"""Separates the scene from what is fixed to the image, whose optical flow is always zero.

Black bars are recognised in a single image. An on-screen display is learnt while the camera moves.
Images are `(H, W)` grey thumbnails.
"""

import functools
from collections import deque

import cv2
import numpy as np

_MAX_BLACK_LEVEL = 20  # video black is 16
_MIN_BAR_FRACTION = 0.7  # of a row or column; the rest may be text or telemetry
_MIN_BAR_STEP = 0.3  # the drop in that fraction at a bar's edge, which a dark scene lacks
_MIN_SCENE_FRACTION = 0.25  # of each side; upright video in a widescreen frame has 0.32

_MIN_VIEW_SHIFT_PX = 2.5  # moves an edge of the scene off its pixels
_MIN_MOVED_FRACTION = 0.25  # of the tracked points
_MIN_VIEW_COUNT = 5
_EDGE_CONTRAST, _GRAPHICS_CONTRAST = 10, 36  # grey levels from the local mean
_MIN_GRAPHICS_FRACTION = 0.007  # of the pixels; a horizon or a distant shore reaches 0.004
_FILL_KERNEL = 13, 13


def find_scene_slices(image: np.ndarray) -> tuple[slice, slice]:
    """Return the rows and columns inside any black bars, such as a letterbox or telemetry rows."""
    height, width = image.shape
    if min(image.item(row, column) for row in (0, -1) for column in (0, -1)) > _MAX_BLACK_LEVEL:
        return slice(0, height), slice(0, width)
    is_black = image <= _MAX_BLACK_LEVEL
    return _exclude_bars(is_black.mean(1)), _exclude_bars(is_black.mean(0))


class OverlayMask:
    """Marks the edges that have stayed on the same pixels through several different views.

    A static background behind a large moving object can be marked too. That is harmless, because
    its edges are replaced with their own surroundings, which are equally static.
    """

    def __init__(self, point_count: int) -> None:
        self._shifts_px = np.zeros((point_count, 2), np.float32)  # since the last view
        self._views = deque[np.ndarray](maxlen=_MIN_VIEW_COUNT)  # of bright and dark edges
        self._is_scene: np.ndarray | None = None

    def update_mask(self, image: np.ndarray, indices: np.ndarray, flow_px: np.ndarray) -> None:
        """`flow_px` is the `(N, 2)` motion into `image` of the grid points at `indices`.

        The fitted camera motion would not do: over water, an overlay can hold it at zero.
        """
        shifts_px = self._shifts_px[indices] = self._shifts_px[indices] + flow_px
        has_moved = np.hypot(*shifts_px.T) >= _MIN_VIEW_SHIFT_PX
        if np.count_nonzero(has_moved) > _MIN_MOVED_FRACTION * len(indices):
            self._shifts_px[:] = 0
            self._add_view(image)

    def erase_overlay(self, image: np.ndarray) -> np.ndarray:
        """Return `image` with each overlay pixel replaced by the mean of the scene around it."""
        if self._is_scene is None:
            return image
        sums = _sum_neighbours(image * self._is_scene)
        means = cv2.divide(sums, self._scene_counts, dtype=cv2.CV_8U)
        return cv2.copyTo(image, self._is_scene, means)

    def _add_view(self, image: np.ndarray) -> None:
        local_mean = cv2.blur(image, (3, 3))
        contrast = cv2.absdiff(image, local_mean)
        is_edge, is_bright = contrast > _EDGE_CONTRAST, image > local_mean
        self._views.append(np.array([is_edge & is_bright, is_edge & ~is_bright]))
        if len(self._views) < _MIN_VIEW_COUNT:
            return
        is_overlay = np.logical_or(*functools.reduce(np.logical_and, self._views))
        graphics_count = np.count_nonzero(is_overlay & (contrast > _GRAPHICS_CONTRAST))
        self._is_scene = None
        if graphics_count > _MIN_GRAPHICS_FRACTION * image.size:
            self._is_scene = 1 - cv2.dilate(is_overlay.view(np.uint8), np.ones((3, 3), np.uint8))
            self._scene_counts = _sum_neighbours(self._is_scene)


def _sum_neighbours(image: np.ndarray) -> np.ndarray:
    return cv2.boxFilter(image, cv2.CV_16U, _FILL_KERNEL, normalize=False)


def _exclude_bars(black_fractions: np.ndarray) -> slice:
    count = len(black_fractions)
    start, stop = _measure_bar(black_fractions), count - _measure_bar(black_fractions[::-1])
    return slice(start, stop) if stop - start > _MIN_SCENE_FRACTION * count else slice(0, count)


def _measure_bar(black_fractions: np.ndarray) -> int:
    """Return the number of leading lines that form a bar, with the line that straddles its edge."""
    index = int((black_fractions > _MIN_BAR_FRACTION).argmin())
    if not 0 < index < len(black_fractions) - 1:
        return 0
    is_sharp = black_fractions[index - 1] - black_fractions[index + 1] > _MIN_BAR_STEP
    return index + 1 if is_sharp else 0
