"""The final stage of every command: it is finite and within the limits, whatever was requested."""

import math
from typing import NamedTuple

import numpy as np

from odonet_ros.following.pose_history import Pose
from odonet_ros.following.range_estimator import RangeEstimator
from odonet_ros.following.settings import FollowerSettings
from odonet_ros.following.vehicle import Command
from odonet_ros.geometry.rotations import (
    compute_azimuth,
    compute_norm,
    limit_magnitude,
    limit_norm,
)

MARGIN_M = 0.5
"""The vehicle stops this far short of a boundary, to allow for gusts."""
_FENCE_MARGIN_M = 2.0  # it approaches the fence much faster than any other boundary
_REACTION_TIME_S = 1.0  # an upper bound on the delay from a command to the vehicle's response
_STOPPED_BELOW_M_S, _REQUESTED_ABOVE_M_S = 0.15, 0.4
_UP = np.array([0.0, 0.0, 1.0])


class Bound(NamedTuple):
    """A half-space constraint on the velocity, in world axes."""

    direction: np.ndarray
    """A unit vector."""
    max_speed_m_s: float
    """Along `direction`. It is never negative, so zero velocity satisfies every bound."""
    setting: str
    """The name of the limit that imposes it."""


def compute_stopping_speed(distance_m: float, acceleration_m_s2: float) -> float:
    """The speed from which the vehicle stops within `distance_m`."""
    reaction = acceleration_m_s2 * _REACTION_TIME_S
    return math.sqrt(reaction**2 + 2 * acceleration_m_s2 * max(distance_m, 0)) - reaction


def get_height_interval(pose: Pose, estimator: RangeEstimator) -> tuple[float, float]:
    """The lower and the higher of the link's height and the estimated height above the ground."""
    heights_m = pose.measured_height_m or 0, estimator.get_height_m(pose)
    return min(heights_m), max(heights_m)


def compute_bounds(
    settings: FollowerSettings,
    pose: Pose,
    estimator: RangeEstimator,
    to_target_m: np.ndarray,
    target_velocity_m_s: np.ndarray,
) -> list[Bound]:
    """The bounds from the heading, the height and the lower bound of the range."""

    def compute_speed(distance_m: float) -> float:
        return compute_stopping_speed(distance_m - MARGIN_M, settings.max_acceleration_m_s2)

    lowest_m, highest_m = get_height_interval(pose, estimator)
    bounds = [
        compute_backward_bound(settings, compute_azimuth(pose.body[:, 0])),
        Bound(_UP, settings.max_climb_m_s, "max_climb_m_s"),
        Bound(-_UP, settings.max_climb_m_s, "max_climb_m_s"),
        Bound(_UP, compute_speed(settings.max_height_m - highest_m), "max_height_m"),
        Bound(-_UP, compute_speed(lowest_m - settings.min_height_m), "min_height_m"),
    ]
    if (range_m := compute_norm(to_target_m)) > 1e-6:
        ray = to_target_m / range_m
        distance_m = range_m * estimator.lower_bound_fraction - settings.min_standoff_m
        receding_m_s = max(float(target_velocity_m_s @ ray), 0) if distance_m > 0 else 0
        bounds.append(Bound(ray, compute_speed(distance_m) + receding_m_s, "min_standoff_m"))
    return bounds


def compute_backward_bound(settings: FollowerSettings, heading_rad: float) -> Bound:
    """The bound on the speed opposite to a heading, which is anticlockwise from east."""
    backward = -np.array([math.cos(heading_rad), math.sin(heading_rad), 0])
    return Bound(backward, settings.max_backward_m_s, "max_backward_m_s")


def compute_fence_bounds(
    settings: FollowerSettings, from_home_m: np.ndarray, desired_m_s: np.ndarray
) -> list[Bound]:
    """The vehicle stops at the fence: sliding along the curve would carry a lagging vehicle out."""
    radius_m, position_m = settings.max_distance_m - _FENCE_MARGIN_M, from_home_m * (1, 1, 0)
    distance_m, clearances = compute_norm(position_m), []
    if (speed_m_s := compute_norm(desired_m_s[:2])) > 1e-6:
        course = desired_m_s * (1, 1, 0) / speed_m_s
        along_m = float(position_m @ course)
        half_chord_m2 = radius_m**2 - distance_m**2 + along_m**2
        clearances.append((course, math.sqrt(max(half_chord_m2, 0)) - along_m))
    if distance_m > 1e-6:
        clearances.append((position_m / distance_m, radius_m - distance_m))
    acceleration_m_s2 = settings.max_acceleration_m_s2
    return [
        Bound(direction, compute_stopping_speed(clearance_m, acceleration_m_s2), "max_distance_m")
        for direction, clearance_m in clearances
    ]


def find_stopping_limit(desired_m_s: np.ndarray, bounds: list[Bound]) -> str:
    """The setting that reduces a requested horizontal velocity to nearly zero, if any does."""
    if compute_norm(desired_m_s[:2]) < _REQUESTED_ABOVE_M_S:
        return ""
    # A climb that merely slides along a bound does not count as progress.
    horizontal_bounds = [
        Bound(direction[:2] / norm, max(speed_m_s - desired_m_s[2] * direction[2], 0) / norm, name)
        for direction, speed_m_s, name in bounds
        if (norm := compute_norm(direction[:2])) > 0.3
    ]
    if not compute_norm(_apply_bounds(desired_m_s[:2], horizontal_bounds)) < _STOPPED_BELOW_M_S:
        return ""
    return max(horizontal_bounds, key=lambda one: desired_m_s[:2] @ one[0] - one[1]).setting


def limit_velocity(
    settings: FollowerSettings,
    desired_m_s: np.ndarray,
    last_m_s: np.ndarray,
    step_s: float,
    bounds: list[Bound],
) -> np.ndarray:
    """One step from the last command towards `desired_m_s`. Braking for a bound is immediate."""
    if not np.isfinite(desired_m_s).all():
        return np.zeros(3)
    goal = _apply_bounds(limit_norm(desired_m_s, settings.max_speed_m_s), bounds)
    step = limit_norm(goal - last_m_s, settings.max_acceleration_m_s2 * step_s)
    return limit_norm(_apply_bounds(last_m_s + step, bounds), settings.max_speed_m_s)


def limit_command(
    settings: FollowerSettings, velocity_m_s: np.ndarray, rates_rad_s: np.ndarray
) -> Command:
    """`rates_rad_s` are the vehicle's yaw, then the gimbal's pitch and yaw."""
    if not np.isfinite(np.append(velocity_m_s, rates_rad_s)).all():
        velocity_m_s = rates_rad_s = np.zeros(3)
    east, north, up = velocity_m_s.tolist()
    yaw = limit_magnitude(rates_rad_s[0], math.radians(settings.max_yaw_rate_deg_s))
    max_gimbal_rad_s = math.radians(settings.max_gimbal_rate_deg_s)
    tilt, pan = (limit_magnitude(rate, max_gimbal_rad_s) for rate in rates_rad_s[1:])
    return Command((east, north, up), yaw, (tilt, pan) if settings.gimbal else None)


def _apply_bounds(velocity: np.ndarray, bounds: list[Bound]) -> np.ndarray:
    for direction, max_speed_m_s, _ in bounds:  # slide along each bound
        velocity = velocity - direction * max(velocity @ direction - max_speed_m_s, 0)
    for direction, max_speed_m_s, _ in bounds:  # where sliding violates an earlier one, slow down
        if (speed := velocity @ direction) > max_speed_m_s + 1e-9:
            velocity = velocity * (max_speed_m_s / speed)
    return velocity
