"""The state of a PX4 or ArduPilot vehicle, from whichever transport carries its reports."""

import math
from collections.abc import Mapping, Sequence

from odonet_ros.following.autopilot.local_frame import LocalFrame
from odonet_ros.following.autopilot.mode_monitor import ModeMonitor
from odonet_ros.following.autopilot.telemetry import Fix, Readings
from odonet_ros.following.autopilot.timing import Reading
from odonet_ros.following.autopilot.yaw_stick import is_yaw_overridden
from odonet_ros.following.vehicle import Quaternion

_MAX_RANGEFINDER_TILT_RAD = math.radians(40)
_CONSTRAINT_TIMEOUT_S = 1.5  # MAVROS users may stream at 1 Hz


class AutopilotState:
    """Validates and converts the reports, and stores the results in `readings`."""

    def __init__(self, readings: Readings) -> None:
        self.readings = readings
        self.mode, self._frame = ModeMonitor(), LocalFrame()
        self.is_avoidance_limiting: Reading[bool] = Reading(_CONSTRAINT_TIMEOUT_S)
        self._is_yaw_overridden: Reading[bool] = Reading(_CONSTRAINT_TIMEOUT_S)

    def put_mode(
        self, *, in_external_mode: bool, is_armed: bool, is_airborne: bool, is_failsafe: bool
    ) -> None:
        """Store the flight mode and status, which determine the hand-over."""
        self.mode.update_mode(
            in_external_mode=in_external_mode,
            is_armed=is_armed,
            is_airborne=is_airborne,
            is_failsafe=is_failsafe,
        )
        self.readings.handed_over.set_value(self.mode.is_handed_over)

    def put_fix(self, fix: Fix) -> None:
        """Store an ENU position and velocity, converted to the continuous local frame."""
        # The vehicle may have taken off during an outage, so only a current report counts.
        is_disarmed = self.readings.handed_over.fresh is not None and not self.mode.is_armed
        self.readings.fix.set_value(self._frame.transform_fix(fix, is_disarmed))
        self.readings.frame_offset_m = self._frame.offset_m
        self._update_height()

    def put_height_above_home(self, height_m: float) -> None:
        """Initialise the take-off height, if the link started after arming."""
        if self.readings.fix.fresh:
            self._frame.initialise_height(height_m)
            self._update_height()

    def put_ground_clearance(self, height_m: float) -> None:
        """Store a measured vertical distance to the ground."""
        if 0 < height_m < math.inf:
            self.readings.rangefinder_height_m.set_value(height_m)

    def put_slant_range(self, range_m: float, minimum_m: float, maximum_m: float) -> None:
        """Store a range along the body's downward axis. Saturated sensors report their limits."""
        if (attitude := self.readings.attitude.fresh) and minimum_m < range_m < maximum_m:
            tilt_cosine = 1 - 2 * (attitude[0] ** 2 + attitude[1] ** 2)
            if tilt_cosine > math.cos(_MAX_RANGEFINDER_TILT_RAD):
                self.put_ground_clearance(range_m * tilt_cosine)

    def put_terrain_report(self, height_m: float, grid_spacing_m: int) -> None:
        """A spacing of 0 means that the autopilot has no terrain data for this position."""
        if grid_spacing_m and 0 < height_m < math.inf:
            self.readings.terrain_height_m.set_value(height_m)

    def put_rc_channels(self, pulses_us: Sequence[int], parameters: Mapping[str, float]) -> None:
        """Store the pulses from channel 1 on, and whether the yaw stick overrides the yaw rate."""
        self.readings.rc_pulses_us.set_value(pulses_us)
        self._is_yaw_overridden.set_value(is_yaw_overridden(pulses_us, parameters))

    def put_attitude(self, stamp: float, attitude: Quaternion) -> None:
        """Store the FLU-to-ENU attitude at `stamp` (seconds), which emits a `Telemetry`."""
        constraints = {
            "the autopilot's fence or obstacle avoidance limits the velocity": (
                self.is_avoidance_limiting
            ),
            "the pilot's yaw stick overrides the yaw rate": self._is_yaw_overridden,
        }
        active = "; ".join(text for text, reading in constraints.items() if reading.fresh)
        self.readings.put_attitude(stamp, attitude, self.mode.exit_cause, active)

    def _update_height(self) -> None:
        if (height_m := self._frame.height_m) is not None:
            self.readings.height_m.set_value(height_m)
