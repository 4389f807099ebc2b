"""Detection of a camera that repeats its last image under new stamps.

A frozen target appears to move with the camera, which would pursue it without end. An image counts
as frozen only while telemetry shows motion that it lacks, so a hover over a still scene does not.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from odonet_ros.following.pose_history import Pose
from odonet_ros.geometry import Box
from odonet_ros.geometry.rotations import compute_norm
from odonet_ros.tracking import Estimate

_HISTORY_S = 2.0
_STATIC_FLOW_WIDTHS_S = 4e-4  # 0.25 px/s at 640 px; sensor noise alone gives up to about this
_BOX_JITTER_WIDTHS, _BOX_JITTER_SIZES = 0.003, 0.03
_MIN_MOTION_RAD = 0.012
_MAX_SYNC_ERROR_S = 0.3  # the motion must have begun this long ago, in case the stamps are late
_MIN_EARLY_MOTION_RAD = 0.004
_CHORD_S, _MIN_CHORD_ERROR_JITTERS = 0.6, 2
_LIVE_FRAMES_TO_CLEAR = 2


class _Sample(NamedTuple):
    pose: Pose
    box: Box
    has_static_flow: bool
    """The tracker reports a static background. False if the background tells it nothing."""


class FrozenFrameDetector:
    """Compares the motion in consecutive estimates with the camera's motion."""

    def __init__(self) -> None:
        self._samples: deque[_Sample] = deque(maxlen=500)
        """The latest images, back to the last one that differs."""
        self._frozen_box: Box | None = None
        self._live_frame_count = 0

    @property
    def frozen(self) -> bool:
        return self._frozen_box is not None

    def add_estimate(
        self, estimate: Estimate, pose: Pose, range_m: float, focal_widths: float
    ) -> None:
        """Add an estimate that has a valid box. `pose` is that of its exposure."""
        box, width = estimate.box, estimate.image_size[0]
        if not box:
            return
        flow_px_s = estimate.motion and estimate.motion.camera_velocity_px_s
        moving = bool(flow_px_s and not math.hypot(*flow_px_s) < _STATIC_FLOW_WIDTHS_S * width)
        jitter_px = max(_BOX_JITTER_WIDTHS * width, _BOX_JITTER_SIZES * box.size)
        if self._frozen_box:
            live = moving or _compute_shift(box, self._frozen_box) > 2 * jitter_px
            self._live_frame_count = self._live_frame_count + 1 if live else 0
            if self._live_frame_count < _LIVE_FRAMES_TO_CLEAR:
                return
            self._frozen_box = None

        samples = self._samples
        kept_count = 0
        for sample in () if moving else reversed(samples):
            recent = 0 < pose.stamp - sample.pose.stamp <= _HISTORY_S
            if not recent or _compute_shift(box, sample.box) > jitter_px:
                break
            kept_count += 1
        while len(samples) > kept_count:
            samples.popleft()
        samples.append(_Sample(pose, box, bool(flow_px_s) and not moving))
        jitter_rad = jitter_px / (focal_widths * width)
        if self._moved_without_flow(range_m) or self._accelerated_without_shift(jitter_rad):
            self._frozen_box, self._live_frame_count = box, 0
            samples.clear()

    def _moved_without_flow(self, range_m: float) -> bool:
        """Whether the camera has turned or moved while the background stayed static."""
        samples = list(self._samples)
        first = max([0, *(i for i, sample in enumerate(samples) if not sample.has_static_flow)])
        origin, newest_stamp = samples[first].pose, samples[-1].pose.stamp
        previous, travel_m = origin, np.zeros(3)
        motion_rad = early_motion_rad = 0.0
        for pose, _, _ in samples[first + 1 :]:
            # The velocity is integrated because the position steps when the autopilot resets it.
            travel_m = travel_m + pose.velocity_m_s * (pose.stamp - previous.stamp)
            rotation_rad = float(np.linalg.norm(pose.camera - origin.camera)) / math.sqrt(2)
            previous, motion_rad = pose, rotation_rad + compute_norm(travel_m) / range_m
            if newest_stamp - pose.stamp > _MAX_SYNC_ERROR_S - 1e-3:
                early_motion_rad = motion_rad
        return motion_rad > _MIN_MOTION_RAD and early_motion_rad > _MIN_EARLY_MOTION_RAD

    def _accelerated_without_shift(self, jitter_rad: float) -> bool:
        """Without a background: whether the box stayed still while the angular rate changed.

        A live target can hold its position in the image during a steady turn, but not in a
        changing one.
        """
        newest = self._samples[-1].pose
        poses = [
            pose for pose, _, _ in self._samples if newest.stamp - pose.stamp < _CHORD_S + 0.05
        ]
        span_s = newest.stamp - poses[0].stamp
        if span_s < _CHORD_S - 0.1 or len(poses) < 3:
            return False
        first, middle = poses[0], poses[len(poses) // 2]
        fraction = (middle.stamp - first.stamp) / span_s
        before, after = middle.camera - first.camera, newest.camera - middle.camera
        before_rad, after_rad = (np.linalg.norm(x) / math.sqrt(2) for x in (before, after))
        chord_error_rad = abs(fraction * after_rad - (1 - fraction) * before_rad)
        began_early = before_rad > _MIN_EARLY_MOTION_RAD
        return bool(began_early and chord_error_rad > _MIN_CHORD_ERROR_JITTERS * jitter_rad)


def _compute_shift(first: Box, second: Box) -> float:
    return math.dist(first.centre, second.centre)
