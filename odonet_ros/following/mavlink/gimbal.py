"""Controls a gimbal through the autopilot's gimbal manager (gimbal protocol v2)."""

import math
from typing import Any

from odonet_ros.following.autopilot.timing import PeriodicTimer, Reading
from odonet_ros.following.mavlink.port import Port, mav
from odonet_ros.following.vehicle import Quaternion

_UNCHANGED, _RELEASE = -1, -3
_RELEASE_REPEAT_COUNT = 5  # a packet may be lost
_LEVEL = mav.GIMBAL_MANAGER_FLAGS_ROLL_LOCK | mav.GIMBAL_MANAGER_FLAGS_PITCH_LOCK
_EARTH_LOCKED = _LEVEL | mav.GIMBAL_MANAGER_FLAGS_YAW_LOCK
_RESTORED_FLAGS = _EARTH_LOCKED | mav.GIMBAL_MANAGER_FLAGS_NEUTRAL
"""These bits have the same values in a gimbal's status and in a command."""
_MAX_ANGLE_LEAD_RAD = math.radians(15)  # anti-windup at the gimbal's limits
_MAX_TIME_STEP_S = 0.1
_STATUS_DELAY_S = 1.0  # for this long after a command, the status may still reflect it


class GimbalController:
    """Takes control at the first non-zero rate, and restores the gimbal's mode on release."""

    def __init__(self, port: Port) -> None:
        self._port, self._request_timer = port, PeriodicTimer(1.0)
        self._is_granted, self._release_count = False, 0
        self._original_flags = _LEVEL
        self._commanded: Reading[bool] = Reading(_STATUS_DELAY_S)
        self._angles_rad: tuple[float, float] | None = None

    def on_ack(self, ack: Any) -> None:
        """Record whether the gimbal manager granted control."""
        if ack.command == mav.MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE and self._release_count:
            self._is_granted = ack.result == mav.MAV_RESULT_ACCEPTED

    def on_status(self, status: Any) -> None:
        """Record the gimbal's mode while it is not under control, to restore it on release."""
        if not self._release_count and not self._commanded.fresh:
            self._original_flags = status.flags & _RESTORED_FLAGS

    def send_rates(
        self, rates_rad_s: tuple[float, float], attitude: Quaternion | None, is_px4: bool
    ) -> None:
        """Rotate upwards and anticlockwise. `attitude` is the measured one, in ROS axes."""
        if not any(rates_rad_s) and self._release_count < _RELEASE_REPEAT_COUNT:
            self.release_control()
            return
        if not self._is_granted and self._request_timer.consume_tick():
            self._set_primary_controller(self._port.system, self._port.component)
        pitch_rate, yaw_rate = rates_rad_s[0], -rates_rad_s[1]
        if is_px4:
            self._send_rates(pitch_rate, yaw_rate, _EARTH_LOCKED)
        elif attitude:
            # ArduPilot keeps a rate for 3 s. With angles, the gimbal stops if this process dies.
            self._send_angles(*self._integrate_rates(pitch_rate, yaw_rate, attitude))
        self._commanded.set_value(True)
        self._release_count = _RELEASE_REPEAT_COUNT

    def release_control(self) -> None:
        """Call repeatedly. It stops the gimbal, restores its mode and gives up control."""
        if not self._release_count:
            return
        self._send_rates(0.0, 0.0, self._original_flags)
        self._commanded.set_value(True)
        self._release_count, self._angles_rad = self._release_count - 1, None
        if not self._release_count:
            self._set_primary_controller(_RELEASE, _RELEASE)
            self._is_granted, self._request_timer = False, PeriodicTimer(1.0)

    def _integrate_rates(
        self, pitch_rate: float, yaw_rate: float, attitude: Quaternion
    ) -> tuple[float, float]:
        measured_pitch, measured_yaw = _compute_pitch_and_yaw(attitude)
        pitch, yaw = self._angles_rad or (measured_pitch, measured_yaw)
        time_step_s = min(self._commanded.age_s, _MAX_TIME_STEP_S) if self._angles_rad else 0.0
        self._angles_rad = (
            _limit_lead(pitch + pitch_rate * time_step_s, measured_pitch),
            _limit_lead(yaw + yaw_rate * time_step_s, measured_yaw),
        )
        return self._angles_rad

    def _set_primary_controller(self, system: int, component: int) -> None:
        self._port.send_command(
            mav.MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE, system, component, _UNCHANGED, _UNCHANGED
        )

    def _send_angles(self, pitch_rad: float, yaw_rad: float) -> None:
        self._port.mavlink.gimbal_manager_set_pitchyaw_send(
            target_system=self._port.system,
            target_component=mav.MAV_COMP_ID_AUTOPILOT1,
            flags=_EARTH_LOCKED,
            gimbal_device_id=0,
            pitch=pitch_rad,
            yaw=yaw_rad,
            pitch_rate=math.nan,
            yaw_rate=math.nan,
        )

    def _send_rates(self, pitch_rate: float, yaw_rate: float, flags: int) -> None:
        # Both autopilots accept this message.
        self._port.mavlink.gimbal_manager_set_attitude_send(
            target_system=self._port.system,
            target_component=mav.MAV_COMP_ID_AUTOPILOT1,
            flags=flags,
            gimbal_device_id=0,
            q=[math.nan] * 4,
            angular_velocity_x=0.0,
            angular_velocity_y=pitch_rate,
            angular_velocity_z=yaw_rate,
        )


def _compute_pitch_and_yaw(attitude: Quaternion) -> tuple[float, float]:
    """Return radians upwards and clockwise from north. Unlike Euler angles, valid at the nadir."""
    x, y, z, w = attitude
    pitch = math.atan2(2 * (x * z - w * y), 1 - 2 * (x * x + y * y))
    left_east, left_north = 2 * (x * y - w * z), 1 - 2 * (x * x + z * z)
    return pitch, math.atan2(left_north, -left_east)


def _limit_lead(target_rad: float, measured_rad: float) -> float:
    lead_rad = math.remainder(target_rad - measured_rad, math.tau)
    lead_rad = min(max(lead_rad, -_MAX_ANGLE_LEAD_RAD), _MAX_ANGLE_LEAD_RAD)
    return math.remainder(measured_rad + lead_rad, math.tau)
