"""A continuous position and take-off height from an autopilot's estimate, which has neither.

The estimator resets its position, the barometer drifts on the ground, and the home position moves
at arming or on command. None of these moves the vehicle. Commands are velocities, so the origin of
the output frame is arbitrary.
"""

import math

import numpy as np

from odonet_ros.following.autopilot.telemetry import Fix
from odonet_ros.following.vehicle import Vector

_MIN_RESET_M = 1.0
_STAMP_ERROR_S = 0.2
_MAX_PREDICTION_S = 0.5  # across a longer gap, a reset cannot be distinguished from motion


class LocalFrame:
    """An ENU frame whose offset absorbs estimator resets and altitude drift while disarmed."""

    def __init__(self) -> None:
        self._previous: Fix | None = None
        self._offset_m = np.zeros(3)
        self._take_off_z_m: float | None = None

    @property
    def height_m(self) -> float | None:
        """Height of the latest fix above the take-off point, or None if that is unknown."""
        if self._previous is None or self._take_off_z_m is None:
            return None
        return self._previous.position_m[2] - self._take_off_z_m

    @property
    def offset_m(self) -> Vector:
        """A position in this frame, minus the same position in the autopilot's."""
        east, north, up = self._offset_m.tolist()
        return east, north, up

    def transform_fix(self, fix: Fix, is_disarmed: bool) -> Fix:
        """Return `fix` in the continuous frame. A disarmed vehicle is at height 0."""
        if not np.isfinite([*fix.position_m, *fix.velocity_m_s, fix.stamp]).all():
            return fix  # the follower rejects it
        if previous := self._previous:
            self._offset_m -= self._detect_reset(previous, fix)
            if is_disarmed:
                self._offset_m[2] = previous.position_m[2] - fix.position_m[2]
        east, north, up = (fix.position_m + self._offset_m).tolist()
        self._previous = fix._replace(position_m=(east, north, up))
        if is_disarmed:
            self._take_off_z_m = up
        return self._previous

    def initialise_height(self, height_above_home_m: float) -> None:
        """Take home as the take-off point if the link started after arming. Only once."""
        if self._take_off_z_m is None and self._previous and math.isfinite(height_above_home_m):
            self._take_off_z_m = self._previous.position_m[2] - height_above_home_m

    def _detect_reset(self, previous: Fix, fix: Fix) -> np.ndarray:
        """Return the position step that the velocity cannot explain, or zeros."""
        step_m = fix.position_m + self._offset_m - previous.predict_position(fix.stamp)
        interval_s = abs(fix.stamp - previous.stamp)
        speed_m_s = np.maximum(np.abs(fix.velocity_m_s), np.abs(previous.velocity_m_s))
        is_reset = np.abs(step_m) > _MIN_RESET_M + speed_m_s * (interval_s + _STAMP_ERROR_S)
        horizontal, vertical = is_reset[:2].any(), is_reset[2]  # the estimator resets each alone
        mask = np.array([horizontal, horizontal, vertical]) & (interval_s <= _MAX_PREDICTION_S)
        return np.asarray(step_m * mask)
