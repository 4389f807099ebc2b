"""The direct MAVLink link to a PX4 or ArduPilot multicopter."""

import math
from collections.abc import Callable
from typing import Any

from odonet_ros.following.autopilot.conventions import (
    VELOCITY_AND_YAW_RATE,
    BootClock,
    swap_enu_ned,
    to_ros_attitude,
)
from odonet_ros.following.autopilot.link import (
    ARDUPILOT_TIMEOUT,
    MULTICOPTER_TYPES,
    PX4_TIMEOUT,
    SetpointGate,
    format_timeout_warning,
)
from odonet_ros.following.autopilot.state import AutopilotState
from odonet_ros.following.autopilot.telemetry import Fix, Readings, TelemetryCallback
from odonet_ros.following.autopilot.timing import PeriodicTimer, Reading
from odonet_ros.following.autopilot.yaw_stick import list_yaw_stick_parameters
from odonet_ros.following.geodesy import GeodeticPosition, build_covariance
from odonet_ros.following.mavlink.gimbal import GimbalController
from odonet_ros.following.mavlink.gimbal_attitude import (
    ARDUPILOT_MOUNT_TYPE,
    PX4_MOUNT_OUTPUT,
    GimbalAttitudeEstimator,
)
from odonet_ros.following.mavlink.parameters import ParameterCache
from odonet_ros.following.mavlink.port import Port, mav
from odonet_ros.following.vehicle import Command, Decision, Engagement

_PX4_OFFBOARD, _COPTER_GUIDED = 6, 4
_AIRBORNE_STATES = mav.MAV_LANDED_STATE_IN_AIR, mav.MAV_LANDED_STATE_LANDING
_FAILSAFE_STATES = mav.MAV_STATE_CRITICAL, mav.MAV_STATE_EMERGENCY, mav.MAV_STATE_FLIGHT_TERMINATION
_INVALID_SIGNAL_QUALITY = 1
_RATES_HZ = {
    mav.MAVLINK_MSG_ID_HEARTBEAT: 5,  # it carries the mode; an autopilot may limit it to 1 Hz
    mav.MAVLINK_MSG_ID_ATTITUDE_QUATERNION: 50,
    mav.MAVLINK_MSG_ID_LOCAL_POSITION_NED: 30,
    mav.MAVLINK_MSG_ID_GLOBAL_POSITION_INT: 10,
    mav.MAVLINK_MSG_ID_EXTENDED_SYS_STATE: 5,
    mav.MAVLINK_MSG_ID_DISTANCE_SENSOR: 10,
    mav.MAVLINK_MSG_ID_GPS_RAW_INT: 2,
    mav.MAVLINK_MSG_ID_RC_CHANNELS: 10,
}
_ARDUPILOT_RATES_HZ = {
    mav.MAVLINK_MSG_ID_TERRAIN_REPORT: 10,
    mav.MAVLINK_MSG_ID_FENCE_STATUS: 5,
}
_GIMBAL_STATUS, _GIMBAL_RATE_HZ = mav.MAVLINK_MSG_ID_GIMBAL_DEVICE_ATTITUDE_STATUS, 50


class MavlinkLink:
    """Implements `Link`. `clock` returns the time in seconds on the clock of the image stamps."""

    def __init__(
        self,
        address: str,
        system: int,
        has_gimbal: bool,
        clock: Callable[[], float],
        on_telemetry: TelemetryCallback,
    ) -> None:
        self.port = Port(
            address, system, mav.MAV_COMP_ID_ONBOARD_COMPUTER, mav.MAV_TYPE_ONBOARD_CONTROLLER
        )
        self.readings = Readings(
            on_telemetry,
            mode=f"the HEARTBEAT of multicopter {system} on {address}",
            fix="LOCAL_POSITION_NED",
            attitude="ATTITUDE_QUATERNION",
        )
        self.warning = ""
        self._is_airborne: Reading[bool] = Reading(2.5)
        self.readings.required.append(("EXTENDED_SYS_STATE", self._is_airborne))
        self._state, self._gate = AutopilotState(self.readings), SetpointGate()
        self._clock, self._boot_clock = clock, BootClock()
        self._parameters = ParameterCache(self.port)
        self._has_gimbal, self._gimbal = has_gimbal, GimbalController(self.port)
        self._gimbal_attitude = GimbalAttitudeEstimator(self._parameters.values)
        self._gimbal_components: set[int] = set()
        self._is_px4 = False
        self._receiver: Reading[Any] = Reading(2.5)
        """The last GPS_RAW_INT."""
        self._stream_timer = PeriodicTimer(5.0)  # repeated, since a reboot resets the rates

    def update_readings(self) -> None:
        """Process received messages, repeat due requests and update `warning`, without blocking."""
        for message in self.port.receive_messages():
            if message.get_srcSystem() != self.port.system:
                continue
            if message.get_srcComponent() == mav.MAV_COMP_ID_AUTOPILOT1:
                self._on_autopilot_message(message)
            if self._has_gimbal and self._is_connected:
                self._on_gimbal_message(message)
        if self._is_connected:
            self._parameters.request_values(self._list_parameters())
            if self._stream_timer.consume_tick():
                self._request_streams()
        self.warning = self.port.fault or "; ".join(filter(None, self._list_warnings()))

    def send_decision(self, decision: Decision) -> None:
        """Send the setpoint and gimbal command that `decision.engagement` permits."""
        handed_over = bool(self.readings.handed_over.last)
        if command := self._gate.select_setpoint(decision, handed_over, self._is_px4):
            target = build_position_target(command, self.port.system, self.port.uptime_ms)
            self.port.mavlink.send(target)
        rates_rad_s = decision.command.gimbal_rates_rad_s
        if decision.engagement is Engagement.ACTIVE and rates_rad_s:
            self._gimbal.send_rates(rates_rad_s, self.readings.gimbal.fresh, self._is_px4)
        else:
            self._gimbal.release_control()

    @property
    def _is_connected(self) -> bool:
        return self.readings.handed_over.fresh is not None

    def _on_autopilot_message(self, message: Any) -> None:
        state = self._state
        match message.get_type():
            case "HEARTBEAT" if message.type in MULTICOPTER_TYPES:
                self._is_px4 = message.autopilot == mav.MAV_AUTOPILOT_PX4
                state.put_mode(
                    in_external_mode=_is_external_mode(message),
                    is_armed=bool(message.base_mode & mav.MAV_MODE_FLAG_SAFETY_ARMED),
                    is_airborne=bool(self._is_airborne.last),
                    is_failsafe=message.system_status in _FAILSAFE_STATES,
                )
            case "EXTENDED_SYS_STATE":
                self._is_airborne.set_value(message.landed_state in _AIRBORNE_STATES)
            case "STATUSTEXT":
                state.mode.on_status_text(message.text)
            case "LOCAL_POSITION_NED":
                position_m = swap_enu_ned((message.x, message.y, message.z))
                velocity = swap_enu_ned((message.vx, message.vy, message.vz))
                state.put_fix(Fix(self._convert_stamp(message), position_m, velocity))
            case "GLOBAL_POSITION_INT":
                state.put_height_above_home(message.relative_alt / 1000)
                position = _convert_global_position(message, self._receiver.fresh)
                self.readings.put_geodetic_position(self._convert_stamp(message), position)
            case "GPS_RAW_INT":
                self._receiver.set_value(message)
            case "ATTITUDE_QUATERNION":
                self._on_attitude(message)
            case "DISTANCE_SENSOR" if _is_valid_downward_range(message):
                ranges_cm = message.current_distance, message.min_distance, message.max_distance
                state.put_slant_range(*(range_cm / 100 for range_cm in ranges_cm))
            case "TERRAIN_REPORT":
                state.put_terrain_report(message.current_height, message.spacing)
            case "FENCE_STATUS":
                is_limiting = message.breach_mitigation == mav.FENCE_MITIGATE_VEL_LIMIT
                state.is_avoidance_limiting.set_value(is_limiting)
            case "RC_CHANNELS":
                channels = range(1, min(message.chancount, 18) + 1)
                pulses_us = [getattr(message, f"chan{channel}_raw") for channel in channels]
                state.put_rc_channels(pulses_us, self._parameters.values)
            case "PARAM_VALUE":
                self._parameters.on_value(message, self._is_px4)
            case "COMMAND_ACK":
                self._gimbal.on_ack(message)

    def _on_attitude(self, message: Any) -> None:
        stamp = self._convert_stamp(message)
        rotation = message.q1, message.q2, message.q3, message.q4
        if self._has_gimbal and (
            attitude := self._gimbal_attitude.estimate_attitude(stamp, rotation)
        ):
            self.readings.gimbal.set_value(attitude)
        else:
            self.readings.gimbal.clear()
        self._state.put_attitude(stamp, to_ros_attitude(rotation))

    def _on_gimbal_message(self, message: Any) -> None:
        """Handle a message from any component of the vehicle."""
        component = message.get_srcComponent()
        if message.get_type() == "HEARTBEAT" and message.type == mav.MAV_TYPE_GIMBAL:
            if component not in self._gimbal_components:
                self._gimbal_components.add(component)
                self._request_stream(_GIMBAL_STATUS, _GIMBAL_RATE_HZ, component)
        elif message.get_msgId() == _GIMBAL_STATUS:
            self._gimbal_attitude.on_status(message, self._clock(), self._is_px4)
            if self._gimbal_attitude.status.last is message:
                self._gimbal.on_status(message)

    def _convert_stamp(self, message: Any) -> float:
        return self._boot_clock.to_local_time(message.time_boot_ms / 1000, self._clock())

    def _list_parameters(self) -> list[str]:
        if self._is_px4:
            return [PX4_TIMEOUT, *[PX4_MOUNT_OUTPUT] * self._has_gimbal]
        yaw_stick = list_yaw_stick_parameters(self._parameters.values)
        return [ARDUPILOT_TIMEOUT, *[ARDUPILOT_MOUNT_TYPE] * self._has_gimbal, *yaw_stick]

    def _list_warnings(self) -> list[str]:
        name = PX4_TIMEOUT if self._is_px4 else ARDUPILOT_TIMEOUT
        warnings = [format_timeout_warning(name, self._parameters.values.get(name, 0))]
        if self._has_gimbal and self._is_connected:
            warnings.append(self._gimbal_attitude.get_warning(self._is_px4))
        return warnings

    def _request_streams(self) -> None:
        rates_hz = _RATES_HZ if self._is_px4 else _RATES_HZ | _ARDUPILOT_RATES_HZ
        for message_id, rate_hz in rates_hz.items():
            self._request_stream(message_id, rate_hz, mav.MAV_COMP_ID_AUTOPILOT1)
        if self._has_gimbal:
            for component in (mav.MAV_COMP_ID_AUTOPILOT1, *self._gimbal_components):
                self._request_stream(_GIMBAL_STATUS, _GIMBAL_RATE_HZ, component)

    def _request_stream(self, message_id: int, rate_hz: float, component: int) -> None:
        self.port.send_command(
            mav.MAV_CMD_SET_MESSAGE_INTERVAL, message_id, 1e6 / rate_hz, component=component
        )


def build_position_target(command: Command, system: int, uptime_ms: int) -> Any:
    """Convert an ENU `command` to SET_POSITION_TARGET_LOCAL_NED with velocity and yaw rate only."""
    ignored = 0.0, 0.0, 0.0
    return mav.MAVLink_set_position_target_local_ned_message(
        uptime_ms,
        system,
        mav.MAV_COMP_ID_AUTOPILOT1,
        mav.MAV_FRAME_LOCAL_NED,
        VELOCITY_AND_YAW_RATE,
        *ignored,
        *swap_enu_ned(command.velocity_m_s),
        *ignored,
        yaw=0.0,
        yaw_rate=-command.yaw_rate_rad_s,
    )


def _convert_global_position(position: Any, receiver: Any) -> GeodeticPosition:
    """Only GPS_RAW_INT (`receiver`) has the accuracy and the geoid's height. 0 there is unknown."""
    geoid_mm, stds_m = math.nan, (0.0, 0.0)
    if receiver and receiver.fix_type >= mav.GPS_FIX_TYPE_3D_FIX:
        geoid_mm = (receiver.alt_ellipsoid or math.nan) - receiver.alt
        stds_m = receiver.h_acc / 1000, receiver.v_acc / 1000
    altitude_m = (position.alt + geoid_mm) / 1000
    return GeodeticPosition(
        position.lat / 1e7, position.lon / 1e7, altitude_m, build_covariance(*stds_m)
    )


def _is_external_mode(heartbeat: Any) -> bool:
    if heartbeat.autopilot == mav.MAV_AUTOPILOT_PX4:
        return bool(heartbeat.custom_mode >> 16 & 0xFF == _PX4_OFFBOARD)
    is_ardupilot = heartbeat.autopilot == mav.MAV_AUTOPILOT_ARDUPILOTMEGA
    return bool(is_ardupilot and heartbeat.custom_mode == _COPTER_GUIDED)


def _is_valid_downward_range(sensor: Any) -> bool:
    is_downward = sensor.orientation == mav.MAV_SENSOR_ROTATION_PITCH_270
    return bool(is_downward and sensor.signal_quality != _INVALID_SIGNAL_QUALITY)
