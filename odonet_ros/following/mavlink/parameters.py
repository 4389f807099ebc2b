"""A read-only cache of autopilot parameters over MAVLink."""

import math
import struct
from collections.abc import Iterable
from typing import Any

from odonet_ros.following.autopilot.timing import PeriodicTimer
from odonet_ros.following.mavlink.port import Port, mav


class ParameterCache:
    """`values` holds the requested parameters that have been received."""

    def __init__(self, port: Port) -> None:
        self.values: dict[str, float] = {}
        self._port = port
        self._timers: dict[str, PeriodicTimer] = {}

    def request_values(self, names: Iterable[str]) -> None:
        """Call repeatedly. It retries each unknown name every 1 s, and refreshes every 5 s."""
        for name in names:
            timer = self._timers.setdefault(name, PeriodicTimer(0))
            timer.period_s = 5.0 if name in self.values else 1.0
            if timer.consume_tick():
                self._port.mavlink.param_request_read_send(
                    self._port.system, mav.MAV_COMP_ID_AUTOPILOT1, name.encode(), -1
                )

    def on_value(self, message: Any, is_px4: bool) -> None:
        """Store a PARAM_VALUE if it was requested and is finite."""
        value = message.param_value
        if is_px4 and message.param_type == mav.MAV_PARAM_TYPE_INT32:
            (value,) = struct.unpack("<i", struct.pack("<f", value))  # PX4 copies the bytes
        if message.param_id in self._timers and math.isfinite(value):
            self.values[message.param_id] = value
