"""One MAVLink 2 component on a UDP or serial port: non-blocking, with automatic reconnection."""

import re
from typing import Any

from odonet_ros.errors import InputError, summarise_error
from odonet_ros.following.autopilot.timing import PeriodicTimer, get_steady_time

try:
    from pymavlink import mavutil
    from pymavlink.dialects.v20 import common as mav
except ImportError:
    raise InputError("MAVLink requires pymavlink: pip install pymavlink pyserial") from None

__all__ = ["Port", "mav"]

# mavutil also accepts log files and executables as addresses, which must be rejected.
_ADDRESS_PATTERN = re.compile(r"udp(in|out):[\w.-]+:\d{1,5}|/dev/[\w./-]+(,\d+)?")
_READ_BYTES, _MAX_READS_PER_POLL = 4096, 500


class Port:
    """`mavlink` has a `NAME_send` method for each message; `fault` is the current I/O error."""

    def __init__(self, address: str, system: int, component: int, mav_type: int) -> None:
        if not _ADDRESS_PATTERN.fullmatch(address):
            raise InputError(
                "MAVLink address must be udpin:HOST:PORT, udpout:HOST:PORT or /dev/DEVICE,BAUD; "
                f"got {address!r}"
            )
        self.address, self.system, self.component = address, system, component
        self.fault = ""
        self.mavlink = mav.MAVLink(self, system, component)
        self.mavlink.robust_parsing = True
        self._mav_type, self._start_time_s = mav_type, get_steady_time()
        self._connection: Any = None
        self._heartbeat_timer = PeriodicTimer(1.0)

    @property
    def uptime_ms(self) -> int:
        return round((get_steady_time() - self._start_time_s) * 1000) % 2**32

    def receive_messages(self) -> list[Any]:
        """Connect and send a heartbeat when due, and return the received messages."""
        messages: list[Any] = []
        try:
            if self._heartbeat_timer.consume_tick():
                self._connection = self._connection or mavutil.mavlink_connection(self.address)
                self.fault = ""
                self.mavlink.heartbeat_send(
                    self._mav_type, mav.MAV_AUTOPILOT_INVALID, 0, 0, mav.MAV_STATE_ACTIVE
                )
            for _ in range(_MAX_READS_PER_POLL):
                if not (data := self._connection and self._connection.recv(_READ_BYTES)):
                    break
                messages += self.mavlink.parse_buffer(data) or []
        except (OSError, ImportError, OverflowError) as error:
            self.fault = f"cannot use {self.address}: {summarise_error(error)}"
            self.close()
        return messages

    def write(self, packet: bytes) -> None:
        """Transmit a packet that `mavlink` encoded. It is dropped while disconnected."""
        if self._connection:
            self._connection.write(packet)

    def send_command(
        self, command: int, *parameters: float, component: int = mav.MAV_COMP_ID_AUTOPILOT1
    ) -> None:
        """Send COMMAND_LONG to `component` of the vehicle. Omitted parameters are 0."""
        padding = [0] * (7 - len(parameters))
        self.mavlink.command_long_send(self.system, component, command, 0, *parameters, *padding)

    def is_command_for_component(self, message: Any, accepts_broadcast: bool) -> bool:
        """Return whether `message` is a COMMAND_LONG or COMMAND_INT for this component."""
        broadcast = (0,) if accepts_broadcast else ()
        return (
            message.get_type() in ("COMMAND_LONG", "COMMAND_INT")
            and message.target_system in (self.system, *broadcast)
            and message.target_component in (self.component, *broadcast)
        )

    def send_ack(self, command: Any, result: int = mav.MAV_RESULT_ACCEPTED) -> None:
        """Send COMMAND_ACK to the sender of `command`."""
        self.mavlink.command_ack_send(
            command.command,
            result,
            target_system=command.get_srcSystem(),
            target_component=command.get_srcComponent(),
        )

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()
