"""A Kalman filter for the target's position, velocity and acceleration in world axes."""

import math
from dataclasses import replace

import numpy as np

from odonet_ros.following.geolocation import Measurement
from odonet_ros.following.pose_history import Pose
from odonet_ros.geometry.rotations import compute_norm, limit_norm

_INITIAL_STDS = np.array([0.0, 2.0, 1.0])  # the first measurement's own, then m/s and m/s²
_MAX_SPEED_M_S, _MAX_ACCELERATION_M_S2 = 50.0, 10.0
_MANOEUVRE_TIME_S = 2.0  # the correlation time of the acceleration, as in Singer's model
_ACCELERATION_STD_M_S2, _ACCELERATION_STD_PER_SPEED_HZ = 0.7, 0.1
_ON_GROUND_VARIANCE_WEIGHTS = np.diag([1, 1, 0.01])
_MEAN_VELOCITY_TIME_S = 1.5
_BEARING_BOUND_RAD = 0.02
_SAME_OBJECT_WITHIN_S, _SAME_OBJECT_RANGE_FRACTION = 0.35, 0.1


class TargetFilter:
    """Singer's manoeuvre model, initialised from the first measurement."""

    def __init__(self, first: Measurement) -> None:
        self.last = first
        self._state = np.array([first.position_m, first.velocity_m_s, np.zeros(3)])
        self._covariance = np.kron(np.diag(_INITIAL_STDS**2), _get_axis_weights(first))
        self._covariance[:3, :3] = first.covariance_m2
        self._rejected: Measurement | None = None
        self._unoccluded_stamp = first.stamp
        self._unoccluded_speed_m_s = compute_norm(first.velocity_m_s)
        """Of the last unoccluded measurement. A target seems to slow down as it is occluded."""
        self._unoccluded_m, self._mean_velocity_m_s = first.position_m, first.velocity_m_s

    @property
    def position_covariance_m2(self) -> np.ndarray:
        """At the last measurement, without the slowly varying error of the range."""
        return self._covariance[:3, :3]

    @property
    def velocity_covariance_m2_s2(self) -> np.ndarray:
        """At the last measurement, without the slowly varying error of the range."""
        return self._covariance[3:6, 3:6]

    def predict_state(self, stamp: float) -> tuple[np.ndarray, np.ndarray]:
        """The position and the velocity, extrapolated from the last measurement."""
        position_m, velocity_m_s, _ = _compute_transition(stamp - self.last.stamp) @ self._state
        return position_m, limit_norm(velocity_m_s, _MAX_SPEED_M_S)

    def predict_relative_state(self, pose: Pose, stamp: float) -> tuple[np.ndarray, np.ndarray]:
        """The offset from the vehicle and the target's own velocity, extrapolated to `stamp`."""
        position_m, velocity_m_s = self.predict_state(stamp)
        return position_m - pose.position_m - pose.velocity_m_s * (stamp - pose.stamp), velocity_m_s

    def passes_gate(self, measurement: Measurement, radius_m: float) -> bool:
        """Whether a measurement is near the prediction, allowing for a turn or braking.

        The gate grows while the target is unseen, and an object that stays in view stays accepted
        or rejected.
        """
        rejected, self._rejected = self._rejected, measurement
        if rejected and _is_same_object(rejected, measurement):
            return False
        # After an occlusion the prediction can be wrong while the boxes are right.
        continuous = measurement.unoccluded and _is_same_object(self.last, measurement)
        if near := continuous or self._is_near(measurement, radius_m):
            self._rejected = None
        return near

    def add_measurement(self, measurement: Measurement) -> None:
        """Predict to the measurement's stamp, and fuse its position."""
        step_s = measurement.stamp - self.last.stamp
        speed_m_s = compute_norm(self._state[1])
        std_m_s2 = _ACCELERATION_STD_M_S2 + _ACCELERATION_STD_PER_SPEED_HZ * speed_m_s
        noise = np.kron(
            _compute_process_noise(step_s) * std_m_s2**2, _get_axis_weights(measurement)
        )
        transition = np.kron(_compute_transition(step_s), np.eye(3))
        state = transition @ self._state.ravel()
        covariance = transition @ self._covariance @ transition.T + noise

        gain = np.linalg.solve(covariance[:3, :3] + measurement.covariance_m2, covariance[:3]).T
        state += gain @ (measurement.position_m - state[:3])
        position, velocity, acceleration = state.reshape(3, 3)
        velocity = limit_norm(velocity, _MAX_SPEED_M_S)
        self._state = np.array(
            [position, velocity, limit_norm(acceleration, _MAX_ACCELERATION_M_S2)]
        )
        covariance -= gain @ covariance[:3]
        # This form of the update amplifies the asymmetry that rounding leaves.
        self._covariance, self.last = (covariance + covariance.T) / 2, measurement
        if measurement.unoccluded:
            weight = -math.expm1(-step_s / _MEAN_VELOCITY_TIME_S)
            self._mean_velocity_m_s = (1 - weight) * self._mean_velocity_m_s + weight * velocity
            self._unoccluded_stamp, self._unoccluded_m = measurement.stamp, position
            self._unoccluded_speed_m_s = compute_norm(velocity)

    def scale_range(self, factor: float, pose: Pose) -> None:
        """Scale the state about the vehicle, so that a corrected range is not taken for motion."""
        vehicle = np.array([pose.position_m, pose.velocity_m_s])
        self._state[:2] = vehicle + factor * (self._state[:2] - vehicle)
        self._unoccluded_m = pose.position_m + factor * (self._unoccluded_m - pose.position_m)
        self.last = replace(self.last, range_m=self.last.range_m * factor)

    def _is_near(self, measurement: Measurement, radius_m: float) -> bool:
        unseen_s = measurement.stamp - self._unoccluded_stamp
        radius_m += unseen_s * (0.5 + self._unoccluded_speed_m_s / 2)
        # An occlusion corrupts the last velocity and acceleration, but not the mean before it.
        steady_m = self._unoccluded_m + self._mean_velocity_m_s * unseen_s
        return any(
            self._is_within(measurement, predicted_m, radius_m)
            for predicted_m in (self.predict_state(measurement.stamp)[0], steady_m)
        )

    def _is_within(self, measurement: Measurement, centre_m: np.ndarray, radius_m: float) -> bool:
        residual_m = measurement.position_m - centre_m
        along_m = float(residual_m @ measurement.ray)
        across_m = compute_norm(residual_m - along_m * measurement.ray)
        near_ray = across_m <= radius_m + _BEARING_BOUND_RAD * measurement.range_m
        if not (measurement.ranged and self.last.ranged):
            return near_ray
        return near_ray and abs(along_m) <= radius_m + measurement.range_error_bound_m


def _is_same_object(earlier: Measurement, later: Measurement) -> bool:
    distance_m = compute_norm(later.position_m - earlier.position_m)
    consecutive = later.stamp - earlier.stamp < _SAME_OBJECT_WITHIN_S
    return consecutive and distance_m < _SAME_OBJECT_RANGE_FRACTION * later.range_m


def _get_axis_weights(measurement: Measurement) -> np.ndarray:
    return _ON_GROUND_VARIANCE_WEIGHTS if measurement.on_ground else np.eye(3)


def _compute_transition(step_s: float) -> np.ndarray:
    """Of position, velocity and acceleration along one axis."""
    step_s = max(step_s, 0)
    decay = -math.expm1(-step_s / _MANOEUVRE_TIME_S)
    velocity_gain_s = _MANOEUVRE_TIME_S * decay
    position_gain_s2 = _MANOEUVRE_TIME_S * (step_s - velocity_gain_s)
    return np.array([[1, step_s, position_gain_s2], [0, 1, velocity_gain_s], [0, 0, 1 - decay]])


def _compute_process_noise(step_s: float) -> np.ndarray:
    """The covariance that a step adds along one axis, for an acceleration of 1 m/s² RMS."""
    responses = np.array([_compute_transition(part * step_s)[:, 2] for part in (1 / 6, 0.5, 5 / 6)])
    return responses.T @ responses * (step_s / 3) * (2 / _MANOEUVRE_TIME_S)
