"""The follower's interface to a ground station: commands, status texts and the target position."""

import math
from collections import deque
from typing import Any, get_args

import numpy as np

from odonet_ros.errors import InputError
from odonet_ros.following.autopilot.conventions import swap_enu_ned
from odonet_ros.following.autopilot.timing import PeriodicTimer, Reading
from odonet_ros.following.geodesy import GeodeticPosition
from odonet_ros.following.mavlink.port import Port, mav
from odonet_ros.following.settings import Mode
from odonet_ros.geometry.rotations import compute_norm

ENABLED = "enabled"
_CONTROLS: dict[int, tuple[str, tuple[Any, ...]]] = {
    mav.MAV_CMD_USER_1: (ENABLED, (False, True)),
    mav.MAV_CMD_USER_2: ("mode", get_args(Mode)),
    mav.MAV_CMD_USER_3: ("standoff_m", ()),
    mav.MAV_CMD_USER_4: ("height_m", ()),
    mav.MAV_CMD_USER_5: ("max_speed_m_s", ()),
}
"""For each command, what `param1` sets and, if it is an index, the choices."""
_TEXT_BYTES, _TEXT_PERIOD_S, _MAX_QUEUED_TEXT_COUNT = 50, 0.2, 20
_POSITION_PERIOD_S, _POSITION_TIMEOUT_S = 0.5, 0.5
_ADSB_ADDRESS = 0xF00000  # plus the system id; outside the blocks of national registers


def parse_control(command: Any) -> tuple[str, Any]:
    """Return `ENABLED` or a setting's name, and its value. Raise `InputError` for a bad index."""
    name, choices = _CONTROLS[command.command]
    if not choices:
        return name, round(command.param1, 3)  # it was transmitted as a float32
    if command.param1 not in range(len(choices)):
        expected = f"an integer from 0 to {len(choices) - 1}"
        raise InputError(f"param1 for {name} must be {expected}; got {command.param1:g}")
    return name, choices[int(command.param1)]


class PilotEndpoint:
    """Shares the camera component's port. With `has_adsb_marker`, it also sends ADSB_VEHICLE."""

    def __init__(self, port: Port, has_adsb_marker: bool) -> None:
        self._port, self._has_adsb_marker = port, has_adsb_marker
        self._texts: deque[tuple[str, int]] = deque(maxlen=_MAX_QUEUED_TEXT_COUNT)
        self._text_id = 0
        self._text_timer = PeriodicTimer(_TEXT_PERIOD_S)
        self._position_timer = PeriodicTimer(_POSITION_PERIOD_S)
        self._vehicle_altitude_m: Reading[float] = Reading(2.5)
        """Above mean sea level."""
        self._target: Reading[tuple[GeodeticPosition, np.ndarray, np.ndarray]] = Reading(
            _POSITION_TIMEOUT_S
        )

    def is_control(self, message: Any) -> bool:
        """A broadcast is no control, because each component defines MAV_CMD_USER_n differently."""
        is_addressed = self._port.is_command_for_component(message, accepts_broadcast=False)
        return is_addressed and message.command in _CONTROLS

    def on_message(self, message: Any) -> None:
        """Read the vehicle's altitude above sea level from its traffic. ROS does not carry it."""
        is_vehicle = message.get_srcSystem() == self._port.system
        if is_vehicle and message.get_type() == "GLOBAL_POSITION_INT":
            self._vehicle_altitude_m.set_value(message.alt / 1000)

    def queue_text(self, text: str, is_warning: bool) -> None:
        """A text replaces its queued duplicate, so that an oscillating state builds no backlog."""
        entry = text, mav.MAV_SEVERITY_WARNING if is_warning else mav.MAV_SEVERITY_INFO
        if entry in self._texts:
            self._texts.remove(entry)
        self._texts.append(entry)

    def set_target(
        self, position: GeodeticPosition, offset_m: np.ndarray, velocity_m_s: np.ndarray
    ) -> None:
        """Store the target's state until it expires. `offset_m` is from the vehicle, in ENU."""
        self._target.set_value((position, offset_m, velocity_m_s))

    def send_due_messages(self) -> None:
        """Send the next status text and the target's position, at rates that suit a radio."""
        if self._texts and self._text_timer.consume_tick():
            self._send_text(*self._texts.popleft())
        if self._target.last and self._position_timer.consume_tick():
            if target := self._target.fresh:
                self._send_position(*target)
            else:
                self._target.clear()
                self._port.mavlink.camera_tracking_geo_status_send(
                    mav.CAMERA_TRACKING_STATUS_FLAGS_IDLE, 0, 0, *[math.nan] * 10
                )

    def _send_text(self, text: str, severity: int) -> None:
        encoded = text.encode()
        if len(encoded) <= _TEXT_BYTES:
            self._port.mavlink.statustext_send(severity, encoded)
            return
        self._text_id = self._text_id % 0xFFFF + 1
        # A chunk with a null byte ends the text, so a full last chunk is followed by an empty one.
        for index, start in enumerate(range(0, len(encoded) + 1, _TEXT_BYTES)):
            chunk = encoded[start : start + _TEXT_BYTES]
            self._port.mavlink.statustext_send(severity, chunk, self._text_id, index % 256)

    def _send_position(
        self, position: GeodeticPosition, offset_m: np.ndarray, velocity_m_s: np.ndarray
    ) -> None:
        coordinates = round(position.latitude_deg * 1e7), round(position.longitude_deg * 1e7)
        vehicle_altitude_m, covariance_m2 = self._vehicle_altitude_m.fresh, position.covariance_m2
        self._port.mavlink.camera_tracking_geo_status_send(
            mav.CAMERA_TRACKING_STATUS_FLAGS_ACTIVE,
            *coordinates,
            math.nan if vehicle_altitude_m is None else vehicle_altitude_m + offset_m[2],
            math.sqrt(covariance_m2[0, 0] + covariance_m2[1, 1]),
            math.sqrt(covariance_m2[2, 2]),
            *swap_enu_ned(velocity_m_s),
            vel_acc=math.nan,
            dist=compute_norm(offset_m),
            hdg=math.nan,
            hdg_acc=math.nan,
        )
        if self._has_adsb_marker:  # without an altitude, PX4's traffic avoidance ignores it
            self._port.mavlink.adsb_vehicle_send(
                _ADSB_ADDRESS + self._port.system,
                *coordinates,
                *[0] * 5,
                callsign=b"TARGET",
                emitter_type=mav.ADSB_EMITTER_TYPE_NO_INFO,
                tslc=0,
                flags=mav.ADSB_FLAGS_VALID_COORDS | mav.ADSB_FLAGS_VALID_CALLSIGN,
                squawk=0,
            )
