"""The guidance law: the desired velocity and angular rates, before the safety limits."""

import math
from typing import NamedTuple

import numpy as np

from odonet_ros.following.pose_history import Pose
from odonet_ros.following.range_estimator import RangeEstimator
from odonet_ros.following.safety_limits import MARGIN_M, compute_stopping_speed, get_height_interval
from odonet_ros.following.settings import FollowerSettings
from odonet_ros.geometry.rotations import (
    compute_azimuth,
    compute_elevation,
    compute_norm,
    wrap_angle,
)

LOOK_AHEAD_S = 0.4
"""The target's velocity is predicted this far ahead, to compensate for the vehicle's lag."""
_GRAVITY_M_S2 = 9.81
_MIN_HORIZONTAL_FRACTION = 0.2  # of the range; the azimuth is ill-conditioned near the nadir
_USABLE_VIEW_FRACTION = 0.9  # of the half field of view, into which tilting may move the target
_MIN_TILTS_RAD = 0.1, 0.05  # always allowed, so that the vehicle can brake and accelerate
_VELOCITY_LAG_S = 0.5  # a multicopter's acceleration is its velocity error over this time constant
# Braking pitches a fixed camera up, off a near target, so the stand-off grows with the speed.
_EXTRA_STANDOFF_FRACTION, _EXTRA_STANDOFF_SPEEDS_M_S = 0.06, (4, 8)
_CLIMB_THRESHOLD_M_S, _MAX_EXTRA_CLIMB_M_S = 3.0, 3.0
_MAX_YAW_GAIN_HZ = 4.0  # ArduPilot's yaw response oscillates at a gain of 6
_ORBIT_LIMIT_FRACTION = 0.5  # of the acceleration and yaw rate limits; the rest is for corrections
_ORBIT_SPEED_FRACTION = 0.9  # of `max_speed_m_s`, which gusts would otherwise exceed
_OVERHEAD_FROM_RAD = math.radians(70)  # of depression; below it, a gimbal points at the target


class Station(NamedTuple):
    """The station-keeping geometry at the hand-over, without the range estimator's corrections."""

    home_m: np.ndarray
    """The vehicle's position in world axes, which is the centre of the fence."""
    standoff_m: float
    height_m: float

    @classmethod
    def from_pose(cls, pose: Pose, to_target_m: np.ndarray, estimator: RangeEstimator) -> "Station":
        """Capture the current geometry. `to_target_m` is in world axes."""
        distance_m = compute_norm(to_target_m[:2]) / estimator.scale_correction
        return cls(pose.position_m, distance_m, _get_uncorrected_height_m(pose, estimator))

    def get_standoff_m(self, settings: FollowerSettings, estimator: RangeEstimator) -> float:
        """Return the setpoint of the horizontal distance to the target."""
        if settings.mode == "overhead":
            return 0
        standoff_m = settings.standoff_m or self.standoff_m * estimator.scale_correction
        return max(standoff_m, settings.min_standoff_m)

    def compute_height_error_m(
        self, settings: FollowerSettings, pose: Pose, estimator: RangeEstimator
    ) -> float:
        """Return the climb to the height setpoint, with a margin to both height limits."""
        min_height_m = settings.min_height_m
        if settings.mode == "overhead":
            clearance_m = settings.min_standoff_m / estimator.lower_bound_fraction
            min_height_m = max(min_height_m, clearance_m + settings.target_height_m)
        lowest_m, highest_m = get_height_interval(pose, estimator)
        error_m = (settings.height_m or self.height_m) - _get_uncorrected_height_m(pose, estimator)
        error_m = min(error_m, settings.max_height_m - 2 * MARGIN_M - highest_m)
        return max(error_m, min_height_m + 2 * MARGIN_M - lowest_m)


def _get_uncorrected_height_m(pose: Pose, estimator: RangeEstimator) -> float:
    """Return the height above the terrain without scale corrections, which are not motion."""
    correction_m = estimator.height_correction_m if pose.rangefinder_height_m is None else 0
    return estimator.get_height_m(pose) - correction_m


def compute_desired_velocity(
    settings: FollowerSettings,
    station: Station,
    pose: Pose,
    to_target_m: np.ndarray,
    target_velocity_m_s: np.ndarray,
    estimator: RangeEstimator,
) -> np.ndarray:
    """Return the target's velocity as feed-forward plus position feedback, in world axes and m/s.

    The feedback is limited to the speed from which the vehicle can stop at the stand-off.
    """
    if settings.mode == "look":
        return np.zeros(3)
    heading_rad = compute_azimuth(to_target_m)
    direction = np.array([math.cos(heading_rad), math.sin(heading_rad)])
    feedforward_m_s = target_velocity_m_s[:2]
    if settings.mode == "follow":
        lateral_m_s = feedforward_m_s - direction * (feedforward_m_s @ direction)
        feedforward_m_s = feedforward_m_s - (1 - settings.sideways_share) * lateral_m_s
    standoff_m = station.get_standoff_m(settings, estimator)
    if not settings.gimbal:
        weight = np.interp(compute_norm(feedforward_m_s), _EXTRA_STANDOFF_SPEEDS_M_S, (0, 1))
        standoff_m *= 1 + _EXTRA_STANDOFF_FRACTION * float(weight)
    error_m, gain_hz = compute_norm(to_target_m[:2]) - standoff_m, settings.position_gain_hz
    stopping_m_s = compute_stopping_speed(abs(error_m), settings.max_acceleration_m_s2)
    closing_m_s = math.copysign(min(gain_hz * abs(error_m), stopping_m_s), error_m)
    climb_m_s = gain_hz * station.compute_height_error_m(settings, pose, estimator)
    climb_m_s += estimator.slope @ pose.velocity_m_s[:2]
    desired_m_s = np.append(feedforward_m_s + direction * closing_m_s, climb_m_s)
    if settings.mode == "orbit":
        desired_m_s[:2] += _compute_orbit_velocity(settings, to_target_m, desired_m_s)
    return desired_m_s


def _compute_orbit_velocity(
    settings: FollowerSettings, to_target_m: np.ndarray, station_keeping_m_s: np.ndarray
) -> np.ndarray:
    """Return the horizontal, tangential velocity for which the limits leave a margin."""
    radius_m = compute_norm(to_target_m[:2])
    tangent = np.array([to_target_m[1], -to_target_m[0]]) / max(radius_m, 1e-6)
    tangent *= math.copysign(1, settings.orbit_speed_m_s)
    along_m_s = float(station_keeping_m_s[:2] @ tangent)
    across_m2_s2 = compute_norm(station_keeping_m_s) ** 2 - along_m_s**2
    max_speed_m_s = _ORBIT_SPEED_FRACTION * settings.max_speed_m_s
    speed_m_s = min(
        abs(settings.orbit_speed_m_s),
        math.sqrt(max(max_speed_m_s**2 - across_m2_s2, 0)) - along_m_s,
        math.sqrt(_ORBIT_LIMIT_FRACTION * settings.max_acceleration_m_s2 * radius_m),
        _ORBIT_LIMIT_FRACTION * math.radians(settings.max_yaw_rate_deg_s) * radius_m,
    )
    return tangent * max(speed_m_s, 0)


def limit_to_field_of_view(
    desired_m_s: np.ndarray,
    pose: Pose,
    acceleration_m_s2: np.ndarray,
    to_target_m: np.ndarray,
    half_view_rad: float,
) -> np.ndarray:
    """Limit the change of speed, so that the vehicle's pitch keeps the target in a fixed camera.

    Vectors are in world axes. `half_view_rad` is half the vertical field of view.
    """
    heading_rad = compute_azimuth(pose.camera[:, 1]) - math.pi / 2
    forward = np.array([math.cos(heading_rad), math.sin(heading_rad), 0])
    in_camera_m = to_target_m @ pose.camera
    # The target's elevation in the image at a constant speed, tilted only against drag and wind.
    nose_down_rad = math.atan(acceleration_m_s2 @ forward / _GRAVITY_M_S2)
    elevation_rad = math.atan2(in_camera_m[2], in_camera_m[0]) - nose_down_rad
    margins_rad = _USABLE_VIEW_FRACTION * half_view_rad + np.array([1, -1]) * elevation_rad
    max_tilts_rad = margins_rad.clip(_MIN_TILTS_RAD, 1)
    max_decrease_m_s, max_increase_m_s = _GRAVITY_M_S2 * _VELOCITY_LAG_S * np.tan(max_tilts_rad)
    change_m_s = (desired_m_s - pose.velocity_m_s) @ forward
    excess_m_s = change_m_s - np.clip(change_m_s, -max_decrease_m_s, max_increase_m_s)
    # A receding target rises in the image. Climbing lowers it, which allows more acceleration.
    climb_m_s = np.clip(excess_m_s - _CLIMB_THRESHOLD_M_S, 0, _MAX_EXTRA_CLIMB_M_S)
    return desired_m_s - forward * excess_m_s + (0, 0, climb_m_s)


def compute_desired_rates(
    settings: FollowerSettings, pose: Pose, to_target_m: np.ndarray, relative_m_s: np.ndarray
) -> np.ndarray:
    """Return the vehicle's yaw rate and the gimbal's upward pitch and yaw rates, in rad/s.

    Each is the line-of-sight rate as feed-forward, plus feedback of the pointing error.
    `to_target_m` and `relative_m_s` are the target's state relative to the vehicle, in world axes.
    """
    gain_hz, camera = settings.pointing_gain_hz, pose.camera
    is_approaching = settings.gimbal and -compute_elevation(to_target_m) < _OVERHEAD_FROM_RAD
    if settings.mode == "overhead" and not is_approaching:
        off_nadir_rad = math.atan2(camera[2, 2], -camera[2, 0])
        return np.array([0, -gain_hz * off_nadir_rad, 0])
    range_m = max(compute_norm(to_target_m), 1e-6)
    ray = to_target_m / range_m
    ray_rate = (relative_m_s - ray * (relative_m_s @ ray)) / range_m
    horizontal = max(compute_norm(ray[:2]), _MIN_HORIZONTAL_FRACTION)
    azimuth_rate = (ray[0] * ray_rate[1] - ray[1] * ray_rate[0]) / horizontal**2
    # The pan error is measured in camera axes, so that it includes the effect of roll.
    forward, left, _ = ray @ camera
    forward = math.copysign(math.sqrt(max(horizontal**2 - left**2, 0)), forward)
    pan_error_rad = math.atan2(left, forward)
    if not settings.gimbal:
        return np.array([azimuth_rate + min(gain_hz, _MAX_YAW_GAIN_HZ) * pan_error_rad, 0, 0])
    tilt_error_rad = compute_elevation(ray) - compute_elevation(camera[:, 0])
    tilt_rate = ray_rate[2] / horizontal + gain_hz * tilt_error_rad
    # The body follows the gimbal at a lower gain, which keeps the gimbal off its end stops.
    yaw_error_rad = wrap_angle(compute_azimuth(ray) - compute_azimuth(pose.body[:, 0]))
    yaw_rate = azimuth_rate + gain_hz / 3 * yaw_error_rad
    return np.array([yaw_rate, tilt_rate, azimuth_rate + gain_hz * pan_error_rad])
