"""Interpolation of the vehicle's and the camera's pose at the exposure time of an image."""

import bisect
from collections import deque
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from odonet_ros.following.settings import FollowerSettings
from odonet_ros.following.vehicle import Quaternion, Telemetry
from odonet_ros.geometry.rotations import (
    compute_azimuth,
    compute_norm,
    compute_quaternion,
    compute_rotation_matrix,
    wrap_angle,
)

_MAX_SAMPLE_COUNT = 1000  # four seconds of the fastest autopilot streams
_MAX_SAMPLE_OFFSET_S = 0.25  # between a pose and the nearest telemetry sample
_RATE_WINDOW_S, _ACCELERATION_WINDOW_S = 0.05, 0.2  # of the finite differences
_MAX_MAGNITUDE = 1e7  # m or m/s; a larger value is invalid
_get_stamp = attrgetter("stamp")


@dataclass(frozen=True)
class Pose:
    """The vehicle's state at `stamp`. Vectors are in world axes; heights are as in `Telemetry`."""

    stamp: float
    position_m: np.ndarray
    velocity_m_s: np.ndarray
    height_m: float | None
    body: np.ndarray
    """The 3×3 rotation from body axes to world axes."""
    camera: np.ndarray
    """The 3×3 rotation from the camera's forward, left and up axes to world axes."""
    rangefinder_height_m: float | None = None
    terrain_height_m: float | None = None

    @property
    def measured_height_m(self) -> float | None:
        """The link's most accurate measurement of the height above the ground."""
        heights_m = self.rangefinder_height_m, self.terrain_height_m, self.height_m
        return next((height_m for height_m in heights_m if height_m is not None), None)


def find_telemetry_fault(telemetry: Telemetry, has_gimbal: bool) -> str:
    """Return why `telemetry` is unusable, or an empty string if it is valid."""
    if has_gimbal and telemetry.gimbal_attitude is None:
        return "no gimbal attitude"
    values = np.array([*telemetry.position_m, *telemetry.velocity_m_s, telemetry.height_m or 0])
    attitudes = [telemetry.attitude, *([telemetry.gimbal_attitude] if has_gimbal else [])]
    is_finite = np.isfinite(telemetry.stamp) and (abs(values) < _MAX_MAGNITUDE).all()
    is_normalised = all(0.9 < compute_norm(np.array(attitude)) < 1.1 for attitude in attitudes)
    return "" if is_finite and is_normalised else "telemetry is not valid"


class PoseHistory:
    """A buffer of recent telemetry, from which poses and their derivatives are computed."""

    def __init__(self, settings: FollowerSettings) -> None:
        angles_deg = settings.camera_roll_deg, settings.camera_pitch_deg, settings.camera_yaw_deg
        self._camera_to_mount = compute_rotation_matrix(compute_quaternion(*np.radians(angles_deg)))
        self._has_gimbal = settings.gimbal
        self._samples: deque[Telemetry] = deque(maxlen=_MAX_SAMPLE_COUNT)
        self.newest: Pose | None = None

    def add_sample(self, telemetry: Telemetry) -> bool:
        """Store valid telemetry. Return False if it is discarded as repeated or out of order."""
        step_s = telemetry.stamp - self._samples[-1].stamp if self._samples else 1
        if -1 < step_s <= 0:
            return False
        if step_s < 0:  # the clock was reset
            self._samples.clear()
        self._samples.append(telemetry)
        self.newest = self._interpolate_pose(telemetry, telemetry, telemetry.stamp)
        return True

    def get_pose(self, stamp: float) -> Pose | None:
        """Return the pose at `stamp`, or None if no sample is within `_MAX_SAMPLE_OFFSET_S`."""
        samples = self._samples
        if not samples:
            return None
        index = bisect.bisect(samples, stamp, key=_get_stamp)
        before, after = samples[max(index - 1, 0)], samples[min(index, len(samples) - 1)]
        if stamp > after.stamp:  # the image is newer than all telemetry: extrapolate the rotation
            index = bisect.bisect(samples, after.stamp - _RATE_WINDOW_S + 1e-3, key=_get_stamp)
            before = samples[index - 1] if index else after
        is_near = min(abs(stamp - before.stamp), abs(stamp - after.stamp)) <= _MAX_SAMPLE_OFFSET_S
        return self._interpolate_pose(before, after, stamp) if is_near else None

    def extrapolate_camera(self, pose: Pose, duration_s: float) -> Pose:
        """Return `pose` with its camera rotated for `duration_s` at the current angular rate."""
        earlier = self.get_pose(pose.stamp - _RATE_WINDOW_S) or pose
        increment = (pose.camera - earlier.camera) * (duration_s / _RATE_WINDOW_S)
        left, _, right = np.linalg.svd(pose.camera + increment)  # the nearest rotation matrix
        return replace(pose, camera=left @ right)

    def extrapolate_heading(self, pose: Pose, duration_s: float) -> float:
        """Return the body's azimuth in radians after `duration_s` at the current yaw rate."""
        earlier = self.get_pose(pose.stamp - _ACCELERATION_WINDOW_S) or pose
        heading_rad = compute_azimuth(pose.body[:, 0])
        turn_rad = wrap_angle(heading_rad - compute_azimuth(earlier.body[:, 0]))
        return heading_rad + turn_rad * duration_s / _ACCELERATION_WINDOW_S

    def compute_camera_rate(self, pose: Pose) -> np.ndarray:
        """Return the camera's angular velocity about its forward, left and up axes, in rad/s."""
        earlier = self.get_pose(pose.stamp - _RATE_WINDOW_S) or pose
        later = self.get_pose(pose.stamp + _RATE_WINDOW_S) or pose
        rotation = earlier.camera.T @ later.camera
        span_s = max(later.stamp - earlier.stamp, _RATE_WINDOW_S)
        return (rotation - rotation.T)[[2, 0, 1], [1, 2, 0]] / (2 * span_s)

    def compute_acceleration(self, pose: Pose) -> np.ndarray:
        """Return the vehicle's acceleration in world axes, in m/s²."""
        earlier = self.get_pose(pose.stamp - _ACCELERATION_WINDOW_S) or pose
        return (pose.velocity_m_s - earlier.velocity_m_s) / _ACCELERATION_WINDOW_S

    def compute_tilt_rate(self, pose: Pose) -> np.ndarray:
        """Return the body's angular velocity without its yaw rate, in world axes and rad/s."""
        earlier = self.get_pose(pose.stamp - _RATE_WINDOW_S) or pose
        return np.cross(earlier.body[:, 2], pose.body[:, 2]) / _RATE_WINDOW_S

    def _interpolate_pose(self, before: Telemetry, after: Telemetry, stamp: float) -> Pose:
        span_s = after.stamp - before.stamp
        fraction = (stamp - before.stamp) / span_s if span_s else 0.0
        nearest = after if fraction > 0.5 else before
        velocity = np.array(nearest.velocity_m_s, float)
        body = mount = _interpolate_rotation(before.attitude, after.attitude, fraction)
        if self._has_gimbal and before.gimbal_attitude and after.gimbal_attitude:
            mount = _interpolate_rotation(before.gimbal_attitude, after.gimbal_attitude, fraction)
        position = nearest.position_m + velocity * (stamp - nearest.stamp)
        climb_m = position[2] - nearest.position_m[2]
        rangefinder_m, terrain_m = (
            height_m + climb_m if height_m is not None and 0 <= height_m < _MAX_MAGNITUDE else None
            for height_m in (nearest.rangefinder_height_m, nearest.terrain_height_m)
        )
        camera = mount @ self._camera_to_mount
        return Pose(
            stamp, position, velocity, nearest.height_m, body, camera, rangefinder_m, terrain_m
        )


def _interpolate_rotation(start: Quaternion, end: Quaternion, fraction: float) -> np.ndarray:
    """Interpolate two quaternions linearly, and return the rotation matrix."""
    sign = 1 if np.dot(start, end) >= 0 else -1  # q and -q are the same rotation
    quaternion = np.multiply(start, 1 - fraction) + np.multiply(end, sign * fraction)
    return compute_rotation_matrix(quaternion)
