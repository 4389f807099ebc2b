"""The motion state of a track, and the prediction that it makes for each frame."""

import logging
from typing import NamedTuple

import numpy as np

from odonet_ros.geometry import Box
from odonet_ros.io import Frame
from odonet_ros.tracking.localisation.localiser import SearchRegion
from odonet_ros.tracking.prediction.camera_motion import CameraMotionEstimator
from odonet_ros.tracking.prediction.frame_clock import FrameClock
from odonet_ros.tracking.prediction.kalman_filter import KalmanFilter
from odonet_ros.tracking.prediction.occlusion import Occlusion, Trajectory
from odonet_ros.tracking.settings import TrackingSettings

_log = logging.getLogger(__name__)


class Prediction(NamedTuple):
    """The output of the predict stage. Boxes are in pixels of the new frame."""

    box: Box
    region: SearchRegion
    time_s: float
    """Since the start of the track."""
    step_s: float
    warp: np.ndarray | None
    """The camera's motion since the previous frame, as a 2 x 3 affine map, if it is known."""
    is_discontinuous: bool
    """Whether time jumped or the resolution changed, which resets the motion state."""
    size_ratio: float | None
    """The factor by which a change of resolution scaled the target. None without a change."""


class Predictor:
    """Owns the motion state. Later stages correct it through the methods here."""

    def __init__(
        self, settings: TrackingSettings, frame: Frame, region: SearchRegion, stamp: float | None
    ) -> None:
        self._settings, self._image_size = settings, (frame.width, frame.height)
        self._region = region  # around the last accepted box
        self._camera_motion = CameraMotionEstimator(frame)
        self.clock = FrameClock(stamp, settings.fps)
        self.kalman_filter = KalmanFilter(region.box)
        self.trajectory = Trajectory()
        self.occlusion: Occlusion | None = None
        """Lasts until it times out or the track is reliable again."""

    def predict_target(self, frame: Frame, stamp: float | None, is_lost: bool) -> Prediction:
        """Advance the motion state to `frame`, and place the search region in it."""
        step_s, time_jumped, step_std_s = self.clock.advance_to(stamp)
        size_ratio = self._adapt_to_resolution(frame)
        warp, is_discontinuous = None, time_jumped or size_ratio is not None
        if is_discontinuous:
            self._camera_motion = CameraMotionEstimator(frame)
            self.kalman_filter = KalmanFilter(self._region.box)
        else:
            warp = self._camera_motion.estimate_affine(frame, self.kalman_filter.box)
            self.kalman_filter.predict_state(warp, step_s, is_lost, step_std_s)
        self.trajectory.apply_warp(warp)
        if occlusion := self.occlusion:
            is_valid = occlusion.advance_frame(self._camera_motion.estimate_homography(), step_s)
            self.occlusion = occlusion if is_valid else None
        self._limit_prediction()
        box, region = self.kalman_filter.box, self._region
        if self._settings.predict_motion and box.clip_to_image(*self._image_size):
            region = region._replace(box=box)
        time_s = self.clock.time_s
        return Prediction(box, region, time_s, step_s, warp, is_discontinuous, size_ratio)

    def accept_box(self, box: Box) -> None:
        """Correct the position with `box`, in pixels."""
        self.kalman_filter.correct_state(box)
        self._region = self._region._replace(box=box)

    def accept_measurement(self, box: Box, visible_box: Box, online_offset: np.ndarray) -> Box:
        """Correct the complete motion state. Return `box` clipped to the image, in pixels."""
        settings, rate = self._settings, self._settings.zoom_rate
        box = box.clamp_to_image(*self._image_size, settings.min_box_px)
        self.kalman_filter.correct_state(box)
        self.trajectory.add_box(self.clock.time_s, visible_box)
        side_px = (1 - rate) * self._region.side_px + rate * settings.compute_search_side(box)
        self._region = SearchRegion(box, side_px, online_offset)
        return box

    def coast_towards(self, weak_box: Box) -> None:
        """Correct the filter with a weak measurement's centre, and half of its change in size."""
        w, h = np.sqrt(np.multiply(weak_box[2:], self.kalman_filter.box[2:])).tolist()
        self.kalman_filter.correct_state(Box.from_centre(*weak_box.centre, w, h))

    def jump_to(self, redetected_box: Box, keep_velocity: bool) -> None:
        """Resize the search region for a re-detection, and optionally restart the filter there."""
        side_px = self._settings.compute_search_side(redetected_box)
        self._region = self._region._replace(side_px=side_px)
        if not keep_velocity:
            self.kalman_filter = KalmanFilter(redetected_box)

    def discard_online_offset(self) -> None:
        """ODOP's online offset is valid only on the frame after a measurement."""
        self._region = self._region._replace(online_offset=None)

    def update_occlusion(self, is_lost: bool) -> bool:
        """Test the trajectory for an occlusion. Return whether one has just begun."""
        previous = self.occlusion
        self.occlusion = self.trajectory.detect_occlusion(self._image_size) or previous
        if is_lost:
            self.trajectory = Trajectory()
            if self.occlusion:  # weak measurements would only lead along the occluder's edge
                self.kalman_filter = KalmanFilter(self.occlusion.expected_box)
        return self.occlusion is not None and previous is None

    def _adapt_to_resolution(self, frame: Frame) -> float | None:
        (width, height), previous_box = self._image_size, self.kalman_filter.box
        if (frame.width, frame.height) == (width, height):
            return None
        self._image_size = frame.width, frame.height
        _log.warning("image size changed from %dx%d to %dx%d", width, height, *self._image_size)
        box = previous_box.scale_coordinates(frame.width / width, frame.height / height)
        side_px = self._settings.compute_search_side(box)
        self._region = self._region._replace(box=box, side_px=side_px)
        return box.size / previous_box.size

    def _limit_prediction(self) -> None:
        """During a long loss, camera zoom would move the prediction away without bound."""
        size, box = np.array(self._image_size), self.kalman_filter.box
        if (abs(box.centre - size / 2) > 3 * size).any():
            x, y = np.clip(box.centre, -size, 2 * size).tolist()
            self.kalman_filter = KalmanFilter(Box.from_centre(x, y, box.w, box.h))
