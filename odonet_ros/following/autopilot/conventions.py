"""An autopilot's axes and clock: north-east-down, forward-right-down, and time since boot."""

import math
from collections import deque
from collections.abc import Iterable

from odonet_ros.following.vehicle import Quaternion, Vector

VELOCITY_AND_YAW_RATE = 0b0101_1100_0111
"""A position target's `type_mask`. The set bits ignore position, acceleration and yaw."""

_CLOCK_WINDOW_S = 1.0


def swap_enu_ned(vector: Iterable[float]) -> Vector:
    """Convert a vector from east-north-up to north-east-down axes, or the reverse."""
    x, y, z = map(float, vector)
    return y, x, -z


def to_ros_attitude(wxyz: Iterable[float]) -> Quaternion:
    """Convert an FRD-to-NED quaternion (w, x, y, z) to an FLU-to-ENU one (x, y, z, w)."""
    w, x, y, z = (float(component) * math.sqrt(0.5) for component in wxyz)
    return x + y, x - y, w - z, w + z


class BootClock:
    """Estimates the offset of a remote clock from the recent message with the lowest latency."""

    def __init__(self) -> None:
        self._offsets: deque[tuple[float, float]] = deque(maxlen=500)

    def to_local_time(self, boot_time_s: float, arrival_s: float) -> float:
        """Return `boot_time_s` on the clock of `arrival_s`, and update the offset estimate."""
        self._offsets.append((arrival_s, arrival_s - boot_time_s))
        # The sliding window tracks clock drift, a reboot and a step in either clock.
        while abs(arrival_s - self._offsets[0][0]) > _CLOCK_WINDOW_S:
            self._offsets.popleft()
        return boot_time_s + min(offset for _, offset in self._offsets)
