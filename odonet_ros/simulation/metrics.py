"""Metrics of a simulated flight, computed from ground truth."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from odonet_ros.following.geodesy import ELLIPSE_CHI_SQUARED
from odonet_ros.following.settings import FollowerSettings
from odonet_ros.following.vehicle import Engagement, TargetState
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.geometry.rotations import compute_norm
from odonet_ros.simulation.closed_loop import FPS, TICK_S, FlightSample

Flight = Sequence[FlightSample]
_SETTLING_AFTER_ACCELERATION_S, _SETTLING_AFTER_OCCLUSION_S = 3.0, 8.0
_MIN_CORRECT_IOU = 0.3
_TOLERANCE = 1e-6


def compute_in_frame_fraction(flight: Flight) -> float:
    """Return the fraction of unoccluded ticks at which the target's centre is in the image."""
    unoccluded = [sample for sample in flight if not sample.is_occluded]
    return float(np.mean([sample.view.is_in_frame(sample.target_m) for sample in unoccluded]))


def ends_on_correct_target(flight: Flight) -> bool:
    """Return whether the follower ends active, with most of the last `FPS` boxes on the target.

    Occluded frames are not counted.
    """
    frames = [
        (sample.estimate.box, sample.true_box)
        for sample in flight
        if sample.estimate and not sample.is_occluded
    ]
    hits = [
        bool(box and expected and compute_iou(box, expected) > _MIN_CORRECT_IOU)
        for box, expected in frames[-FPS:]
    ]
    return flight[-1].decision.engagement is Engagement.ACTIVE and sum(hits) > len(hits) / 2


def compute_standoff_errors(flight: Flight, standoff_m: float) -> list[float]:
    """Return the errors relative to `standoff_m` at the ticks in steady state.

    A settling time is excluded after each change in the target's speed and each occlusion.
    """
    errors, accelerated_at_s, occluded_at_s = [], 0.0, -math.inf
    for previous, sample in pairwise(flight):
        if abs(sample.target_speed_m_s - previous.target_speed_m_s) > _TOLERANCE:
            accelerated_at_s = sample.time_s
        if sample.is_occluded:
            occluded_at_s = sample.time_s
        is_steady = sample.time_s - accelerated_at_s >= _SETTLING_AFTER_ACCELERATION_S
        if is_steady and sample.time_s - occluded_at_s >= _SETTLING_AFTER_OCCLUSION_S:
            errors.append(abs(sample.standoff_m / standoff_m - 1))
    return errors


def score_position(target: TargetState, true_offset_m: np.ndarray) -> tuple[float, bool]:
    """Return the 3D error as a fraction of the range, and whether the 95% ellipse covers it."""
    error_m = target.offset_m - true_offset_m
    normalised = np.linalg.solve(target.position_covariance_m2[:2, :2], error_m[:2])
    is_covered = bool(error_m[:2] @ normalised <= ELLIPSE_CHI_SQUARED)
    return compute_norm(error_m) / compute_norm(true_offset_m), is_covered


def score_positions(flight: Flight) -> np.ndarray:
    """Return a row from `score_position` for each tick that has a target state."""
    scores = [
        score_position(sample.decision.target, sample.target_m - sample.view.position_m)
        for sample in flight
        if sample.decision.target
    ]
    return np.reshape(scores, (-1, 2))


def compute_pointing_error_deg(sample: FlightSample, both_axes: bool) -> float:
    """Return the target's angle from the optical axis, or only its signed leftward component."""
    forward, left, up = (sample.target_m - sample.view.position_m) @ sample.view.rotation
    lateral_rad = math.atan2(left, math.copysign(math.hypot(forward, up), forward))
    return math.degrees(math.atan2(math.hypot(left, up), forward) if both_axes else lateral_rad)


def compute_pointing_rms_deg(flight: Flight, both_axes: bool) -> float:
    """Return the RMS of `compute_pointing_error_deg` over the unoccluded ticks."""
    unoccluded = [sample for sample in flight if not sample.is_occluded]
    errors = [compute_pointing_error_deg(sample, both_axes) for sample in unoccluded]
    return math.sqrt(np.mean(np.square(errors)))


def find_limit_violations(flight: Flight, settings: FollowerSettings) -> list[str]:
    """Return the name of each violated setting, once per tick. NaN counts as a violation."""
    violations, home_m = [], flight[0].view.position_m
    for previous, sample in pairwise(flight):
        command, position_m = sample.decision.command, sample.view.position_m
        velocity, true_speed_m_s = np.array(command.velocity_m_s), compute_norm(sample.velocity_m_s)
        heading = np.array([math.cos(sample.yaw_rad), math.sin(sample.yaw_rad), 0])
        previous_speed_m_s = math.hypot(*previous.decision.command.velocity_m_s)
        if previous.decision.holding:  # the command then ramps from the measured velocity
            previous_speed_m_s = true_speed_m_s + 0.2
        yaw_rad_s = max(abs(command.yaw_rate_rad_s), abs(sample.yaw_rate_rad_s))
        values = {
            "max_speed_m_s": max(compute_norm(velocity), true_speed_m_s),
            # The measured heading has an error of up to 0.01 rad.
            "max_backward_m_s": -velocity @ heading - 0.01 * compute_norm(velocity),
            "max_climb_m_s": max(abs(velocity[2]), abs(sample.velocity_m_s[2])),
            "max_acceleration_m_s2": (compute_norm(velocity) - previous_speed_m_s) / TICK_S,
            "max_yaw_rate_deg_s": math.degrees(yaw_rad_s),
            "max_gimbal_rate_deg_s": math.degrees(max(map(abs, command.gimbal_rates_rad_s or [0]))),
            "max_height_m": sample.height_m,
            "max_distance_m": compute_norm((position_m - home_m)[:2]),
            "min_height_m": sample.height_m,
            "min_standoff_m": compute_norm(sample.target_m - position_m),
        }
        for name, value in values.items():
            limit = getattr(settings, name)
            if not (value >= limit if name.startswith("min_") else value <= limit + _TOLERANCE):
                violations.append(name)
    return violations


def compute_longest_occlusion_s(flight: Flight) -> float:
    """Return the duration of the longest continuous occlusion, or 0 if there is none."""
    edges = np.flatnonzero(np.diff([False, *(sample.is_occluded for sample in flight), False]))
    return float(max(edges[1::2] - edges[::2], default=0) * TICK_S)
