"""The extended Kalman filter that relates range, terrain and the target's apparent size.

The range has no dynamics of its own: each image determines it anew, from the ground intersection
and from the box's size. What persists is the terrain and the target's metric size, and the
difference between the two ranges corrects whichever is less certain. Terrain becomes uncertain
with distance travelled and size only slowly with time, so a slope or a drifting barometer is
observable even from straight behind the target at a constant speed.
"""

import copy
import math

import numpy as np

from odonet_ros.following.pose_history import Pose
from odonet_ros.geometry.rotations import compute_norm, limit_norm

# Indices of the state. The terrain is a local plane, with relief at the vehicle and at the target.
_STATE_SIZE = 13
(
    _LOG_RANGE,
    _CLEARANCE,  # of the vehicle above the plane, m
    _BAROMETER_ERROR,  # m
    _SLOPE_EAST,
    _SLOPE_NORTH,
    _TARGET_RELIEF,  # m
    _VEHICLE_RELIEF,  # m
    _PITCH_ERROR,  # of the camera's mounting and the attitude, rad
    _LOG_WIDTH,  # of the box in image widths, times the range in metres
    _LOG_HEIGHT,
    _HEIGHT_ERROR,  # the correlated part of the error of the box's log height
    _HEIGHT_PER_DEPRESSION,  # foreshortening: change of the log height per radian
    _HEIGHT_PER_WIDTH,  # rotation of the target: change of the log height per log width
) = range(_STATE_SIZE)
_SLOPE = slice(_SLOPE_EAST, _SLOPE_NORTH + 1)

_DIFFUSE_VARIANCE = 100.0
_BAROMETER_STD_M, _BAROMETER_WALK_M = 1.3, 0.1  # walks are per square root of a second
_SLOPE_STD, _SLOPE_LENGTH_M, _MAX_SLOPE = 0.05, 300.0, 0.3
_TARGET_RELIEF_STD_M, _VEHICLE_RELIEF_STD_M, _RELIEF_LENGTH_M = 0.3, 0.2, 30.0
_PITCH_STD_RAD = 0.015
_WIDTH_WALK, _HEIGHT_WALK = 0.12, 0.004  # the width changes as the target turns; the height hardly
_HEIGHT_ERROR_STD, _HEIGHT_ERROR_TIME_S = 0.05, 2.0
_HEIGHT_PER_DEPRESSION_STD, _HEIGHT_PER_WIDTH_STD = 0.4, 0.12
_FORESHORTENING_RANGE = -0.3, 0.8  # from a person to a car
_RANGEFINDER_STD_M, _TERRAIN_DATABASE_STD_M = 0.1, 1.0
_GATE_SIGMAS = 3.0
_SIZE_RESET_AFTER_S, _MAX_GROUND_STD = 4.0, 1.0
_MAX_ALTITUDE_ERROR_M = 1.0  # between the position's step and the integrated climb rate
_MIN_HEIGHT_ABOVE_TARGET_M = 1.0


class RangeFilter:
    """The state for one target. Call `predict_state` for each image, then the updates."""

    def __init__(self, pose: Pose, target_height_m: float) -> None:
        self._target_height_m = target_height_m
        self._pose = pose
        self._target_m: np.ndarray | None = None
        self._ground_ray: np.ndarray | None = None
        self._reference: tuple[float, float] | None = None
        """The depression and the log width to which the state's log height refers."""
        self._size_outlier_s = self._size_outlier_peak = self._time_step_s = 0.0
        self._had_rangefinder = False
        self._has_height = pose.measured_height_m is not None
        self._state = np.zeros(_STATE_SIZE)
        self._state[_CLEARANCE] = pose.measured_height_m or 0
        stds = np.zeros(_STATE_SIZE)
        stds[[_LOG_RANGE, _LOG_WIDTH, _LOG_HEIGHT]] = math.sqrt(_DIFFUSE_VARIANCE)
        stds[[_CLEARANCE, _BAROMETER_ERROR]] = _BAROMETER_STD_M
        stds[_SLOPE], stds[_PITCH_ERROR] = _SLOPE_STD, _PITCH_STD_RAD
        stds[_TARGET_RELIEF], stds[_VEHICLE_RELIEF] = _TARGET_RELIEF_STD_M, _VEHICLE_RELIEF_STD_M
        stds[_HEIGHT_ERROR] = _HEIGHT_ERROR_STD
        stds[_HEIGHT_PER_DEPRESSION] = _HEIGHT_PER_DEPRESSION_STD
        stds[_HEIGHT_PER_WIDTH] = _HEIGHT_PER_WIDTH_STD
        self._covariance = np.diag(stds**2)
        self._covariance[[_CLEARANCE, _BAROMETER_ERROR], [_BAROMETER_ERROR, _CLEARANCE]] = -(
            _BAROMETER_STD_M**2
        )

    @property
    def log_range(self) -> float:
        return float(self._state[_LOG_RANGE])

    @property
    def log_range_std(self) -> float:
        return math.sqrt(max(self._covariance[_LOG_RANGE, _LOG_RANGE], 0))

    @property
    def slope(self) -> np.ndarray:
        """The ground's rise per metre to the east and to the north."""
        return limit_norm(self._state[_SLOPE].copy(), _MAX_SLOPE)

    def copy(self) -> "RangeFilter":
        """Return a copy whose updates do not affect this filter."""
        clone = copy.copy(self)
        clone._state, clone._covariance = self._state.copy(), self._covariance.copy()
        return clone

    def get_height_m(self, pose: Pose) -> float:
        """The height above the ground under the vehicle, at a pose near the last update."""
        step_m = self._compute_displacement(pose)
        plane_m = self._state[_CLEARANCE] + step_m[2] - self.slope @ step_m[:2]
        return float(plane_m - self._state[_VEHICLE_RELIEF])

    def compute_descent(self, direction: np.ndarray) -> float:
        """The loss of height above the plane, per metre along `direction`."""
        return float(self.slope @ direction[:2] - direction[2])

    def intersect_ground(self, ray: np.ndarray, min_descent: float) -> float | None:
        """The range at which `ray` meets the target's centre height, if it is steep enough."""
        height_m, descent = self._compute_ground_geometry(ray)
        steep = self._has_height and min(descent, 1) > min_descent
        return height_m / descent if steep and height_m >= _MIN_HEIGHT_ABOVE_TARGET_M else None

    def predict_state(self, pose: Pose, target_m: np.ndarray | None) -> None:
        """Advance to an image's pose. `target_m` is the target's predicted position, if known."""
        step_m = self._compute_displacement(pose)
        step_s = self._time_step_s = min(abs(pose.stamp - self._pose.stamp), 60)
        vehicle_travel_m = target_travel_m = compute_norm(step_m[:2])
        if target_m is not None and self._target_m is not None:
            target_travel_m = compute_norm((target_m - self._target_m)[:2])
        self._pose, self._target_m, self._ground_ray = pose, target_m, None

        transition, noise = np.eye(_STATE_SIZE), np.zeros((_STATE_SIZE, _STATE_SIZE))
        transition[_CLEARANCE, _SLOPE] = -step_m[:2]
        # Over a roof or a tree the relief is far outside its usual range, and stays uncertain.
        vehicle_relief_std_m = max(_VEHICLE_RELIEF_STD_M, abs(self._state[_VEHICLE_RELIEF]))
        for index, std, decay in (
            (_SLOPE_EAST, _SLOPE_STD, target_travel_m / _SLOPE_LENGTH_M),
            (_SLOPE_NORTH, _SLOPE_STD, target_travel_m / _SLOPE_LENGTH_M),
            (_TARGET_RELIEF, _TARGET_RELIEF_STD_M, target_travel_m / _RELIEF_LENGTH_M),
            (_VEHICLE_RELIEF, vehicle_relief_std_m, vehicle_travel_m / _RELIEF_LENGTH_M),
            (_HEIGHT_ERROR, _HEIGHT_ERROR_STD, step_s / _HEIGHT_ERROR_TIME_S),
        ):
            transition[index, index] = math.exp(-decay)
            noise[index, index] = -math.expm1(-2 * decay) * std**2
        drift = np.zeros(_STATE_SIZE)
        drift[_CLEARANCE], drift[_BAROMETER_ERROR] = -_BAROMETER_WALK_M, _BAROMETER_WALK_M
        noise += np.outer(drift, drift) * step_s
        noise[_LOG_WIDTH, _LOG_WIDTH] = _WIDTH_WALK**2 * step_s
        noise[_LOG_HEIGHT, _LOG_HEIGHT] = _HEIGHT_WALK**2 * step_s
        noise[_LOG_RANGE, _LOG_RANGE] = _DIFFUSE_VARIANCE
        self._state = transition @ self._state
        self._state[_CLEARANCE] += step_m[2]
        transition[_LOG_RANGE, _LOG_RANGE] = 0
        covariance = transition @ self._covariance @ transition.T + noise
        self._covariance = (covariance + covariance.T) / 2

    def update_height(self) -> None:
        """Fuse the rangefinder of the current pose, or else its terrain height."""
        pose, jacobian = self._pose, np.zeros(_STATE_SIZE)
        jacobian[_CLEARANCE], jacobian[_VEHICLE_RELIEF] = 1, -1
        if (height_m := pose.rangefinder_height_m) is not None:
            std_m = _RANGEFINDER_STD_M
        elif (height_m := pose.terrain_height_m) is not None:
            std_m, jacobian[_BAROMETER_ERROR] = _TERRAIN_DATABASE_STD_M, 1
        else:
            return
        innovation = height_m - jacobian @ self._state
        if self._is_outlier(innovation, jacobian, std_m):
            # A step in the readings is an object under the vehicle, which does not move the target.
            index = _VEHICLE_RELIEF if self._had_rangefinder else _CLEARANCE
            self._covariance[index, index] += 10 * innovation**2
        self._had_rangefinder |= pose.rangefinder_height_m is not None
        self._apply_innovation(innovation, jacobian, std_m)

    def update_ground(self, ray: np.ndarray, angle_std_rad: float) -> None:
        """Fuse the ground intersection. Call it only if `intersect_ground` gives a range."""
        height_m, descent = self._compute_ground_geometry(ray)
        horizontal, self._ground_ray = compute_norm(ray[:2]), ray
        jacobian = np.zeros(_STATE_SIZE)
        jacobian[_LOG_RANGE] = 1
        jacobian[_CLEARANCE], jacobian[_TARGET_RELIEF] = -1 / height_m, 1 / height_m
        jacobian[_SLOPE], jacobian[_PITCH_ERROR] = ray[:2] / descent, horizontal / descent
        self._state[_LOG_RANGE] = math.log(height_m / descent)
        self._apply_innovation(0, jacobian, angle_std_rad / descent)

    def update_size(
        self,
        ray: np.ndarray,
        sides: np.ndarray,
        stds: np.ndarray,
        extra_stds: np.ndarray,
        focal_widths: float | None,
    ) -> float:
        """Fuse the box's width and height, whose logarithms have the errors `stds`.

        `extra_stds` reduce their weight without widening the gate. Return the logarithm of the
        range that the height alone implies.
        """
        depression_rad, log_sides = -math.asin(np.clip(ray[2], -1, 1)), np.log(sides)
        jacobians = np.zeros((2, _STATE_SIZE))
        jacobians[:, _LOG_RANGE] = -1
        jacobians[0, _LOG_WIDTH] = jacobians[1, _LOG_HEIGHT] = jacobians[1, _HEIGHT_ERROR] = 1
        if self._reference is None:
            self._state[[_LOG_WIDTH, _LOG_HEIGHT]] = log_sides + self.log_range
            self._reference = depression_rad, self._state[_LOG_WIDTH]
            if focal_widths and self._target_height_m and depression_rad > 0.1:
                height_m = math.exp(self._state[_LOG_HEIGHT]) / focal_widths
                self._state[_HEIGHT_PER_DEPRESSION] = _compute_foreshortening(
                    depression_rad, self._target_height_m / height_m
                )
        jacobians[1, _HEIGHT_PER_DEPRESSION] = depression_rad - self._reference[0]
        jacobians[1, _HEIGHT_PER_WIDTH] = self._state[_LOG_WIDTH] - self._reference[1]

        innovation = log_sides[1] - jacobians[1] @ self._state
        implied_log_range = self.log_range - innovation
        if self._admit_height(innovation, jacobians[1], stds[1]):
            self._apply_innovation(innovation, jacobians[1], math.hypot(stds[1], extra_stds[1]))
        width_std = math.hypot(stds[0], extra_stds[0])
        self._apply_innovation(log_sides[0] - jacobians[0] @ self._state, jacobians[0], width_std)
        return float(implied_log_range)

    def update_range(self, log_range: float, std: float) -> None:
        """Fuse an absolute range for the current image."""
        jacobian = np.zeros(_STATE_SIZE)
        jacobian[_LOG_RANGE] = 1
        if self._covariance[_LOG_RANGE, _LOG_RANGE] >= _DIFFUSE_VARIANCE:
            self._state[_LOG_RANGE] = log_range
        width_before, residual_before = self._state[_LOG_WIDTH], self._compute_ground_residual()
        self._apply_innovation(log_range - self.log_range, jacobian, std)
        # A large step is not linear in the terrain. Keep the range and the size on the ground.
        shift = self._compute_ground_residual() - residual_before
        self._state[[_LOG_RANGE, _LOG_WIDTH, _LOG_HEIGHT]] += shift if math.isfinite(shift) else 0
        if self._reference:  # a change of scale is no rotation of the target
            depression_rad, log_width = self._reference
            self._reference = depression_rad, log_width + self._state[_LOG_WIDTH] - width_before

    def _admit_height(self, innovation: float, jacobian: np.ndarray, std: float) -> bool:
        """Reject a height that changed faster than terrain can explain, until it mostly returns.

        If it does not return, the box has changed for good and becomes the target's new size.
        """
        has_returned = abs(innovation) < self._size_outlier_peak / 2 or not self._size_outlier_peak
        if self._size_outlier_s >= _SIZE_RESET_AFTER_S:
            self._covariance[_LOG_HEIGHT, _LOG_HEIGHT] += _DIFFUSE_VARIANCE * innovation**2
        elif not has_returned or self._is_outlier(innovation, jacobian, std):
            self._size_outlier_s += min(self._time_step_s, 0.2)
            self._size_outlier_peak = max(self._size_outlier_peak, abs(innovation))
            if self.log_range_std < _MAX_GROUND_STD:  # otherwise the height is the only source
                return False
        self._size_outlier_s = self._size_outlier_peak = 0.0
        return True

    def _compute_ground_residual(self) -> float:
        """The logarithm of the ground intersection's range over the state's, or else NaN."""
        ground_m = None if self._ground_ray is None else self.intersect_ground(self._ground_ray, 0)
        return math.log(ground_m) - self.log_range if ground_m else math.nan

    def _compute_ground_geometry(self, ray: np.ndarray) -> tuple[float, float]:
        state = self._state
        height_m = state[_CLEARANCE] - state[_TARGET_RELIEF] - self._target_height_m / 2
        descent = self.compute_descent(ray) + state[_PITCH_ERROR] * compute_norm(ray[:2])
        return float(height_m), descent

    def _compute_displacement(self, pose: Pose) -> np.ndarray:
        """From the last pose. `height_m` is not used, because it jumps when home is reset."""
        step_m, step_s = pose.position_m - self._pose.position_m, pose.stamp - self._pose.stamp
        climb_m = (pose.velocity_m_s[2] + self._pose.velocity_m_s[2]) / 2 * step_s
        if abs(step_m[2] - climb_m) > _MAX_ALTITUDE_ERROR_M * (1 + abs(step_s)):
            step_m[2] = climb_m  # the autopilot has reset its altitude
        return step_m

    def _is_outlier(self, innovation: float, jacobian: np.ndarray, std: float) -> bool:
        variance = jacobian @ self._covariance @ jacobian + std**2
        return bool(innovation**2 > _GATE_SIGMAS**2 * variance)

    def _apply_innovation(self, innovation: float, jacobian: np.ndarray, std: float) -> None:
        cross = self._covariance @ jacobian
        variance = jacobian @ cross + std**2
        self._state += cross * (innovation / variance)
        self._covariance -= np.outer(cross, cross) / variance


def _compute_foreshortening(depression_rad: float, height_fraction: float) -> float:
    """The derivative of log(height * cos + depth * sin) by the depression.

    `height_fraction` is the target's height over the box's, from which the depth follows.
    """
    derivative = (math.cos(depression_rad) - height_fraction) / math.sin(depression_rad)
    return float(np.clip(derivative, *_FORESHORTENING_RANGE))
