"""The pointing baseline: a PID controller on the angular error of the box's centre."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from odonet_ros.following.follower import Follower
from odonet_ros.following.safety_limits import limit_command
from odonet_ros.following.settings import FollowerSettings
from odonet_ros.following.vehicle import Decision, Engagement, Telemetry
from odonet_ros.geometry.rotations import compute_azimuth, compute_rotation_matrix, wrap_angle
from odonet_ros.simulation.camera import FOCAL_PX
from odonet_ros.tracking import Estimate

_BODY_GAIN_HZ = 2.0  # proportional gain that aligns the body's yaw with the gimbal's


class PidGains(NamedTuple):
    """From an angular error in radians to an angular rate in rad/s."""

    proportional_hz: float
    integral_hz2: float
    derivative: float


BEST_GAINS = {False: PidGains(3.5, 2, 1), True: PidGains(3.5, 5, 0.6)}
"""Keyed by `Scenario.gimbal`; the result of `python -m odonet_ros.simulation.pid_search`.

With a gimbal, proportional gains of 3.5 and 5 tie, but 5 oscillates on noisy boxes.
"""


class PidFollower(Follower):
    """Replaces the yaw and gimbal rates of `Follower`, and keeps its velocity and limits."""

    def __init__(self, settings: FollowerSettings, gains: PidGains) -> None:
        super().__init__(settings)
        self._gains = gains
        self._previous: tuple[float, np.ndarray] | None = None
        """The stamp and the angular error of the previous estimate, if it had a box."""
        self._integral, self._up_and_left_rad_s = np.zeros(2), np.zeros(2)
        self._body_error_rad = 0.0

    def add_estimate(
        self, estimate: Estimate, now: float, focal_lengths: tuple[float, float] | None = None
    ) -> None:
        super().add_estimate(estimate, now, focal_lengths)
        if not estimate.box:  # the integral term keeps the rotation going, as `Follower` coasts
            self._previous, self._up_and_left_rad_s = (
                None,
                self._gains.integral_hz2 * self._integral,
            )
            return
        left_and_up_px = np.divide(estimate.image_size, 2) - estimate.box.centre
        error_rad, error_rate_rad_s = np.arctan(left_and_up_px[::-1] / FOCAL_PX), np.zeros(2)
        if self._previous:
            step_s = estimate.stamp - self._previous[0]
            self._integral += error_rad * step_s
            error_rate_rad_s = (error_rad - self._previous[1]) / step_s
        self._previous = estimate.stamp, error_rad
        self._up_and_left_rad_s = np.dot(self._gains, [error_rad, self._integral, error_rate_rad_s])

    def add_telemetry(self, telemetry: Telemetry, now: float) -> None:
        super().add_telemetry(telemetry, now)
        if telemetry.gimbal_attitude:
            gimbal, body = (
                compute_rotation_matrix(telemetry.gimbal_attitude),
                compute_rotation_matrix(telemetry.attitude),
            )
            gimbal_yaw_rad = compute_azimuth(gimbal[:, 1]) - math.pi / 2
            self._body_error_rad = wrap_angle(gimbal_yaw_rad - compute_azimuth(body[:, 0]))

    def compute_decision(self, now: float) -> Decision:
        decision = super().compute_decision(now)
        if decision.engagement is not Engagement.ACTIVE:
            return decision
        up, left = self._up_and_left_rad_s
        yaw = _BODY_GAIN_HZ * self._body_error_rad if self.settings.gimbal else left
        velocity_m_s, rates = np.array(decision.command.velocity_m_s), np.array([yaw, up, left])
        return replace(decision, command=limit_command(self.settings, velocity_m_s, rates))
