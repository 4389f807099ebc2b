"""A gimbal's attitude in world axes, at the timestamp of the vehicle's attitude."""

import math
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from odonet_ros.following.autopilot.conventions import BootClock, to_ros_attitude
from odonet_ros.following.autopilot.timing import Reading
from odonet_ros.following.mavlink.port import mav
from odonet_ros.following.vehicle import Quaternion

ARDUPILOT_MOUNT_TYPE, PX4_MOUNT_OUTPUT = "MNT1_TYPE", "MNT_MODE_OUT"
_ARDUPILOT_SERVO_MOUNT, _PX4_PROTOCOL_V2 = 1, 2
_EARTH_FRAME = mav.GIMBAL_DEVICE_FLAGS_YAW_IN_EARTH_FRAME
_VEHICLE_FRAME = mav.GIMBAL_DEVICE_FLAGS_YAW_IN_VEHICLE_FRAME
_MAX_AGE_S = 0.3
_RATE_INTERVAL_S = 0.08  # a shorter baseline would amplify quantisation in the angular rate
_HISTORY_LENGTH = 64
_STAMP_RESOLUTION_S = 0.005

PX4_SERVO_WARNING = (
    "PX4 reports servo demands instead of the gimbal's attitude; "
    f"use a MAVLink gimbal with {PX4_MOUNT_OUTPUT}={_PX4_PROTOCOL_V2}"
)
PX4_FORWARDING_WARNING = (
    "no GIMBAL_DEVICE_ATTITUDE_STATUS; set MAV_n_FORWARD=1 for the ports of gimbal and follower"
)


class _Sample(NamedTuple):
    stamp: float
    rotation: np.ndarray
    """Unit quaternion w, x, y, z, from forward-right-down axes to the reference frame."""
    frame: str = "earth"
    """The reference: `earth` (NED), `heading` (level, yawed with the vehicle) or `body`."""


class GimbalAttitudeEstimator:
    """Combines each status with the vehicle's attitude at that time, then extrapolates it."""

    def __init__(self, parameters: Mapping[str, float]) -> None:
        self.status: Reading[Any] = Reading(1.0)
        """The latest accepted GIMBAL_DEVICE_ATTITUDE_STATUS."""
        self._rejection: Reading[str] = Reading(1.0)
        self._parameters, self._clock = parameters, BootClock()
        self._body: deque[_Sample] = deque(maxlen=_HISTORY_LENGTH)
        self._pending: deque[_Sample] = deque(maxlen=_HISTORY_LENGTH)
        self._world: deque[_Sample] = deque(maxlen=_HISTORY_LENGTH)

    def get_warning(self, is_px4: bool) -> str:
        """Return why PX4 provides no usable gimbal attitude, or an empty string."""
        if self.status.fresh or not is_px4:
            return ""
        return self._rejection.fresh or PX4_FORWARDING_WARNING

    def on_status(self, status: Any, arrival_s: float, is_px4: bool) -> None:
        """Queue a GIMBAL_DEVICE_ATTITUDE_STATUS if it is valid and from the preferred source."""
        rotation = np.array(status.q, float)
        frame = self._select_frame(status, is_px4)
        if not frame or not 0.9 < math.hypot(*rotation) < 1.1:
            return
        current = self.status.fresh
        if current and _rank_source(status) > _rank_source(current):
            return
        if not current or _rank_source(status) != _rank_source(current):
            self._clock = BootClock()
            self._pending.clear()
            self._world.clear()
        self.status.set_value(status)
        boot_time_s = status.time_boot_ms / 1000  # 0 from a gimbal that has no clock
        stamp = self._clock.to_local_time(boot_time_s, arrival_s) if boot_time_s else arrival_s
        self._pending.append(_Sample(stamp, rotation / math.hypot(*rotation), frame))

    def estimate_attitude(self, stamp: float, body_wxyz: tuple[float, ...]) -> Quaternion | None:
        """Add the vehicle's attitude (w, x, y, z; NED), and return the gimbal's in ROS axes."""
        if not 0.9 < math.hypot(*body_wxyz) < 1.1:
            return None
        if self._body and stamp < self._body[-1].stamp - _MAX_AGE_S:  # the clock was reset
            for history in (self._body, self._pending, self._world):
                history.clear()
        self._body.append(_Sample(stamp, np.array(body_wxyz)))
        while self._pending and self._pending[0].stamp <= stamp + _STAMP_RESOLUTION_S:
            self._world.append(self._convert_to_world(self._pending.popleft()))
        if not self._world or stamp - (latest := self._world[-1]).stamp > _MAX_AGE_S:
            return None
        earlier = (
            sample
            for sample in reversed(self._world)
            if _RATE_INTERVAL_S <= latest.stamp - sample.stamp <= _MAX_AGE_S
        )
        return to_ros_attitude(_interpolate_rotation(next(earlier, latest), latest, stamp))

    def _select_frame(self, status: Any, is_px4: bool) -> str:
        """Return the reference frame of `status.q`, or an empty string if it is unusable."""
        if status.get_srcComponent() == mav.MAV_COMP_ID_AUTOPILOT1:
            mount = self._parameters.get(PX4_MOUNT_OUTPUT if is_px4 else ARDUPILOT_MOUNT_TYPE)
            has_frame_flag = status.flags & (_EARTH_FRAME | _VEHICLE_FRAME)
            if is_px4 and (mount not in (None, _PX4_PROTOCOL_V2) or not has_frame_flag):
                self._rejection.set_value(PX4_SERVO_WARNING)
                return ""
            if mount is None or (not is_px4 and status.gimbal_device_id > 1):
                return ""
            if not is_px4 and mount == _ARDUPILOT_SERVO_MOUNT:
                return "body"  # joint angles, although the flags declare roll and pitch locked
        if status.flags & (_EARTH_FRAME | _VEHICLE_FRAME):
            return "earth" if status.flags & _EARTH_FRAME else "heading"
        return "earth" if status.flags & mav.GIMBAL_DEVICE_FLAGS_YAW_LOCK else "heading"

    def _convert_to_world(self, sample: _Sample) -> _Sample:
        if sample.frame == "earth":
            return sample
        after = before = self._body[-1]
        for before in reversed(self._body):
            if before.stamp <= sample.stamp:
                break
            after = before
        w, x, y, z = reference = _interpolate_rotation(before, after, sample.stamp)
        if sample.frame == "heading":
            half_heading = math.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z)) / 2
            reference = np.array([math.cos(half_heading), 0, 0, math.sin(half_heading)])
        return _Sample(sample.stamp, _multiply_quaternions(reference, sample.rotation))


def _rank_source(status: Any) -> tuple[bool, int]:
    """Lower is preferred: the first gimbal's own status before the autopilot's copy."""
    component = status.get_srcComponent()
    return component == mav.MAV_COMP_ID_AUTOPILOT1, component


def _interpolate_rotation(first: _Sample, second: _Sample, stamp: float) -> np.ndarray:
    """Normalised linear interpolation, which also extrapolates."""
    interval_s = second.stamp - first.stamp
    weight = (stamp - first.stamp) / interval_s if interval_s > 0 else 1.0
    sign = math.copysign(1, first.rotation @ second.rotation)  # q and -q are the same rotation
    rotation = sign * (1 - weight) * first.rotation + weight * second.rotation
    return np.asarray(rotation / math.hypot(*rotation))


def _multiply_quaternions(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    w, x, y, z = left
    return np.array([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]]) @ right
