"""Camera motion estimation from the sparse optical flow of the background."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from odonet_ros.geometry import Box
from odonet_ros.io import Frame
from odonet_ros.tracking.prediction.scene_mask import OverlayMask, find_scene_slices
from odonet_ros.tracking.timing import measure_time

_THUMBNAIL_PIXELS = 256 * 144
_GRID = np.stack(np.meshgrid(np.linspace(0.04, 0.96, 12), np.linspace(0.07, 0.93, 8)), -1).reshape(
    -1, 2
)
_MIN_INLIERS = 12


class CameraMotionEstimator:
    """Tracks a fixed grid of points between thumbnails of consecutive frames."""

    def __init__(self, frame: Frame) -> None:
        scale = min(1, math.sqrt(_THUMBNAIL_PIXELS / (frame.width * frame.height)))
        self._size = math.ceil(frame.width * scale), math.ceil(frame.height * scale)
        self._scale = np.divide(self._size, (frame.width, frame.height))
        self._thumbnail = self._create_thumbnail(frame)
        self._place_grid(find_scene_slices(self._thumbnail))
        self._matches: tuple[np.ndarray, np.ndarray] | None = None

    @measure_time("motion")
    def estimate_affine(self, frame: Frame, target_box: Box) -> np.ndarray | None:
        """Return the 2 x 3 affine map from the previous frame's pixels to those of `frame`.

        Points on `target_box`, on letterbox bars and on overlays are excluded. None means that the
        background has too little texture, as a clear sky does.
        """
        previous, self._thumbnail = self._thumbnail, self._create_thumbnail(frame)
        self._matches = self._match_points(previous, self._thumbnail, target_box)
        affine = self._fit_transform(cv2.estimateAffine2D)
        if affine is None and (homography := self.estimate_homography()) is not None:
            return _linearise_at(target_box, homography)
        return affine

    def estimate_homography(self) -> np.ndarray | None:
        """Return the last flow as a 3 x 3 map in pixels, which also models a wide lens's tilt."""
        return self._fit_transform(cv2.findHomography)

    def _match_points(
        self, previous: np.ndarray, current: np.ndarray, target_box: Box
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the grid's points before and after, in pixels of the frame."""
        if (scene := find_scene_slices(previous)) != self._scene:
            self._place_grid(scene)
        box = target_box.scale_coordinates(*self._scale.tolist())
        offsets = abs(self._points - (box.centre - self._origin))
        (indices,) = (offsets > (box.w / 2 + 4, box.h / 2 + 4)).any(1).nonzero()
        if len(indices) < _MIN_INLIERS:
            return None
        before, overlay_mask = self._points[indices], self._overlay_mask
        after, status, _ = cv2.calcOpticalFlowPyrLK(
            overlay_mask.erase_overlay(previous[scene]),
            overlay_mask.erase_overlay(current[scene]),
            before,
            before.copy(),
            winSize=(16, 16),
            criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03),
            minEigThreshold=3e-4,
        )
        valid = status.ravel() > 0
        before, after = before[valid], after[valid]
        if len(before) < _MIN_INLIERS:
            return None
        overlay_mask.update_mask(current[scene], indices[valid], after - before)
        origin = self._origin + 0.5
        return (before + origin) / self._scale, (after + origin) / self._scale

    def _place_grid(self, scene: tuple[slice, slice]) -> None:
        """Spread the points over `scene`, the thumbnail's rows and columns inside any bars."""
        (rows, columns), self._scene = scene, scene
        self._origin = np.array([columns.start, rows.start], np.float32)
        self._points = (_GRID * ((columns.stop, rows.stop) - self._origin)).astype(np.float32)
        self._overlay_mask = OverlayMask(len(_GRID))

    def _fit_transform(self, fit: Callable[..., tuple[np.ndarray, ...]]) -> np.ndarray | None:
        if not self._matches:
            return None
        matrix, inliers = fit(
            *self._matches,
            method=cv2.RANSAC,
            ransacReprojThreshold=1 / self._scale[0],
            maxIters=100,
        )
        if matrix is None or inliers.sum() < max(_MIN_INLIERS, len(inliers) / 4):
            return None
        return _reject_extreme_zoom(matrix)

    def _create_thumbnail(self, frame: Frame) -> np.ndarray:
        return cv2.cvtColor(frame.resize_bgr(*self._size), cv2.COLOR_BGR2GRAY)


def warp_box(box: Box, warp: np.ndarray | None) -> Box:
    """Move the centre of a static object's box by a 2 x 3 affine map. The size is unchanged."""
    x, y = box.centre if warp is None else (warp @ (*box.centre, 1)).tolist()
    return Box.from_centre(x, y, box.w, box.h)


def _linearise_at(box: Box, homography: np.ndarray) -> np.ndarray | None:
    corners = np.array([(0, 0), (1, 0), (0, 1)]) * box.size + box.centre
    warped = cv2.perspectiveTransform(corners[None], homography)[0]
    return _reject_extreme_zoom(cv2.getAffineTransform(corners.astype("f4"), warped.astype("f4")))


def _reject_extreme_zoom(matrix: np.ndarray) -> np.ndarray | None:
    return matrix if 0.5 < np.linalg.det(matrix[:2, :2]) < 2 else None
