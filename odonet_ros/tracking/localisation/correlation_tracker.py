"""Normalised cross-correlation, which replaces the network for up to `glide_frames` frames."""

import cv2
import numpy as np

from odonet_ros.geometry import Box, CropRegion
from odonet_ros.io import Frame
from odonet_ros.tracking.prediction.predictor import Prediction
from odonet_ros.tracking.timing import measure_time

_MAX_INTERVAL_S = 0.41  # between inferences
_TARGET_PX = 28  # the target's size in the patches that are correlated
_SEARCH_MARGIN = 0.4  # target sizes, on each side of the predicted box
_MIN_CORRELATION = 0.7


class CorrelationTracker:
    """Matches each frame against the last inference's patch, so that errors do not accumulate."""

    def __init__(self, max_frames: int) -> None:
        self._max_frames, self._remaining_frames, self._interval_s = max_frames, 0, 0.0

    @measure_time("motion")
    def store_patch(self, frame: Frame, box: Box) -> None:
        """Take `box`, in pixels, as the reference for the next `max_frames` frames."""
        self._remaining_frames = self._max_frames
        self._box, self._side_px = box, max(box.w, box.h) + 2 * _SEARCH_MARGIN * box.size
        self._crop_px = round(min(self._side_px * _TARGET_PX / box.size, 4 * _TARGET_PX))
        crop_region, crop = self._crop_grey(frame, box)
        box_in_crop = crop_region.to_crop(box).scale_coordinates(self._crop_px, self._crop_px)
        left, top, right, bottom = map(round, box_in_crop.corners)
        self._patch = crop[top : max(bottom, top + 1), left : max(right, left + 1)]
        self._corner_offset = np.array([box_in_crop.x - left, box_in_crop.y - top])

    def track_box(self, frame: Frame, prediction: Prediction) -> Box | None:
        """Return the target's box in pixels, or None if the network must run on this frame."""
        self._interval_s += prediction.step_s
        self._remaining_frames = -1 if prediction.is_discontinuous else self._remaining_frames - 1
        if self._remaining_frames < 0 or self._interval_s > _MAX_INTERVAL_S:
            return None
        return self._match_patch(frame, prediction.box)

    def finish_interval(self) -> float:
        """Call after an inference. Expire the patch, and return the seconds since the last call."""
        interval_s, self._interval_s, self._remaining_frames = self._interval_s, 0.0, 0
        return interval_s

    @measure_time("motion")
    def _match_patch(self, frame: Frame, predicted_box: Box) -> Box | None:
        """None if the target has changed, is occluded, or is too far from `predicted_box`."""
        crop_region, crop = self._crop_grey(frame, predicted_box)
        scores = cv2.matchTemplate(crop, self._patch, cv2.TM_CCOEFF_NORMED)
        _, best_score, _, (column, row) = cv2.minMaxLoc(scores)
        on_border = column in (0, scores.shape[1] - 1) or row in (0, scores.shape[0] - 1)
        if best_score < _MIN_CORRELATION or on_border:
            return None
        peak_x = column + _interpolate_peak(scores[row, column - 1 : column + 2])
        peak_y = row + _interpolate_peak(scores[row - 1 : row + 2, column])
        corner = np.add(self._corner_offset, (peak_x, peak_y))
        x, y = (corner * crop_region.side / self._crop_px + crop_region[:2]).tolist()
        return self._box._replace(x=x, y=y).clip_to_image(frame.width, frame.height)

    def _crop_grey(self, frame: Frame, box: Box) -> tuple[CropRegion, np.ndarray]:
        crop_region = CropRegion.from_box(box, self._side_px)
        grey = cv2.cvtColor(
            frame.crop_rgb(crop_region, 2 * self._crop_px, (0, 0, 0)), cv2.COLOR_RGB2GRAY
        )
        return crop_region, cv2.resize(grey, (self._crop_px, self._crop_px))


def _interpolate_peak(scores: np.ndarray) -> float:
    """Return the vertex of the parabola through three scores, relative to the middle one."""
    before, middle, after = scores.tolist()
    return float((after - before) / (2 * (2 * middle - before - after) + 1e-9))
