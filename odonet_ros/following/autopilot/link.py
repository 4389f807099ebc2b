"""The interface of every link to a flight stack, and the rules for when a link sends setpoints."""

from typing import Protocol

from odonet_ros.following.autopilot.telemetry import Readings
from odonet_ros.following.autopilot.timing import Reading
from odonet_ros.following.vehicle import Command, Decision, Engagement

PX4_TIMEOUT, ARDUPILOT_TIMEOUT = "COM_OF_LOSS_T", "GUID_TIMEOUT"
"""The parameters that set for how many seconds the autopilot executes the last setpoint."""
MULTICOPTER_TYPES = frozenset({2, 13, 14, 15, 29, 35, 43})
"""MAV_TYPE of a quad-, hexa-, octo-, tri-, dodeca-, deca- and generic multirotor."""
_MAX_TIMEOUT_S = 1.0
_STOP_DURATION_S = 1.0


class Link(Protocol):
    """A connection to an autopilot. It passes `Telemetry` to a callback given at construction."""

    readings: Readings
    warning: str
    """A configuration or connection error to show to the pilot, or an empty string."""

    def update_readings(self) -> None:
        """Update the readings, without blocking."""

    def send_decision(self, decision: Decision) -> None:
        """Send the setpoints that `decision.engagement` permits."""


class SetpointGate:
    """Suppresses unnecessary setpoints, since each setpoint replaces any other sender's command.

    Setpoints start with the first non-zero command, and end with zeros for `_STOP_DURATION_S`.
    """

    def __init__(self) -> None:
        self._is_in_control = False
        self._stopping: Reading[bool] = Reading(_STOP_DURATION_S)

    def select_setpoint(
        self, decision: Decision, handed_over: bool, requires_stream: bool
    ) -> Command | None:
        """Return the command to send, or None to send nothing.

        `requires_stream` is for PX4, which enters and keeps Offboard only with setpoints.
        """
        command, engagement = decision.command, decision.engagement
        is_moving = any(command.velocity_m_s) or command.yaw_rate_rad_s != 0
        self._is_in_control = engagement is Engagement.ACTIVE and (self._is_in_control or is_moving)
        if self._is_in_control:
            self._stopping.set_value(True)
            return command
        if not handed_over:
            self._stopping.clear()
        if engagement is Engagement.DISABLED:
            return None
        is_streaming = requires_stream and (handed_over or engagement is not Engagement.RELEASED)
        return Command() if is_streaming or self._stopping.fresh else None


def format_timeout_warning(parameter: str, timeout_s: float) -> str:
    """Return a warning if the autopilot's setpoint timeout is too long, else an empty string."""
    if timeout_s <= _MAX_TIMEOUT_S:
        return ""
    return (
        f"{parameter} is {timeout_s:g} s: if the follower is killed, the autopilot executes its "
        f"last command for that long; set it to {_MAX_TIMEOUT_S:g} or less"
    )
