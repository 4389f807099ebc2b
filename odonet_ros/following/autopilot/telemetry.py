"""Assembles a vehicle's separate reports into `Telemetry`, omitting those that have expired."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from odonet_ros.following.autopilot.timing import Reading
from odonet_ros.following.geodesy import GeodeticPosition, GeodeticReference
from odonet_ros.following.vehicle import Quaternion, Telemetry, Vector

WORLD_FRAME = "map"  # ArduPilot's DDS interface accepts ENU axes only with this frame_id

TelemetryCallback = Callable[[Telemetry], None]
_MAX_GEODETIC_DELAY_S = 1.0


class Fix(NamedTuple):
    """A position and velocity in ENU axes, at `stamp` seconds."""

    stamp: float
    position_m: Vector
    velocity_m_s: Vector

    def predict_position(self, stamp: float) -> Vector:
        """Extrapolate the position to `stamp` at constant velocity."""
        pairs = zip(self.position_m, self.velocity_m_s, strict=True)
        east, north, up = (position + speed * (stamp - self.stamp) for position, speed in pairs)
        return east, north, up


class Readings:
    """Emits one `Telemetry` for each attitude, whose timestamp matters most to a camera.

    `mode`, `fix` and `attitude` name the source of each required report, for `awaited`.
    """

    def __init__(
        self, on_telemetry: TelemetryCallback, *, mode: str, fix: str, attitude: str
    ) -> None:
        self.handed_over: Reading[bool] = Reading(2.5)  # heartbeats come at 1 Hz
        self.fix: Reading[Fix] = Reading(0.15)
        self.attitude: Reading[Quaternion] = Reading(0.15)
        self.height_m: Reading[float] = Reading(0.5)
        self.rangefinder_height_m: Reading[float] = Reading(0.3)
        self.terrain_height_m: Reading[float] = Reading(1.0)
        self.gimbal: Reading[Quaternion] = Reading(0.3)
        self.rc_pulses_us: Reading[Sequence[int]] = Reading(1.5)  # MAVROS may stream at 1 Hz
        self.frame_id = WORLD_FRAME
        """The name of the autopilot's local frame."""
        self.frame_offset_m: Vector = 0.0, 0.0, 0.0
        """The position in `fix`, minus that in the autopilot's local frame."""
        self._geodetic: Reading[GeodeticReference] = Reading(2.5)
        self.required: list[tuple[str, Reading[Any]]] = [
            (mode, self.handed_over),
            (fix, self.fix),
            (attitude, self.attitude),
        ]
        self._on_telemetry = on_telemetry

    @property
    def awaited(self) -> str:
        """The sources of the required reports that are missing or expired, comma-separated."""
        missing = (source for source, reading in self.required if reading.fresh is None)
        return ", ".join(dict.fromkeys(missing))

    def put_geodetic_position(self, stamp: float, position: GeodeticPosition) -> None:
        """Store the vehicle's position at `stamp` (seconds), if it is valid."""
        fix = self.fix.fresh
        if fix and position.is_valid and abs(stamp - fix.stamp) < _MAX_GEODETIC_DELAY_S:
            self._geodetic.set_value(GeodeticReference(fix.predict_position(stamp), position))

    def put_attitude(
        self,
        stamp: float,
        attitude: Quaternion,
        mode_exit_cause: str = "",
        autopilot_constraint: str = "",
    ) -> None:
        """Store the FLU-to-ENU attitude, and emit a `Telemetry` if mode and position are known."""
        self.attitude.set_value(attitude)
        fix, handed_over = self.fix.last, self.handed_over.fresh
        is_fix_fresh = self.fix.fresh is not None
        # A failsafe often follows the loss of position, and the follower must still learn of it.
        if fix is None or handed_over is None or not (is_fix_fresh or mode_exit_cause):
            return
        telemetry = Telemetry(
            stamp=stamp,
            position_m=fix.predict_position(stamp) if is_fix_fresh else fix.position_m,
            velocity_m_s=fix.velocity_m_s,
            attitude=attitude,
            height_m=self.height_m.fresh,
            in_external_mode=handed_over,
            gimbal_attitude=self.gimbal.fresh,
            position_age_s=self.fix.age_s,
            rangefinder_height_m=self.rangefinder_height_m.fresh,
            terrain_height_m=self.terrain_height_m.fresh,
            mode_exit_cause=mode_exit_cause,
            autopilot_constraint=autopilot_constraint,
            frame_offset_m=self.frame_offset_m,
            geodetic_reference=self._geodetic.fresh,
        )
        self._on_telemetry(telemetry)
