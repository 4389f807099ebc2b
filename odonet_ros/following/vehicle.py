"""The follower's inputs from a vehicle and its outputs to it, independent of the link.

World axes are east, north, up (ENU). Body and camera-mount axes are forward, left, up (FLU).
"""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from odonet_ros.following.geodesy import GeodeticPosition, GeodeticReference

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]
"""x, y, z, w, as in ROS."""


@dataclass(frozen=True)
class Telemetry:
    """One sample of the vehicle's state. Position and velocity are in world axes."""

    stamp: float
    """Seconds, on the clock of the images' stamps."""
    position_m: Vector
    velocity_m_s: Vector
    attitude: Quaternion
    """From body to world axes."""
    height_m: float | None
    """Above the take-off point, or above the ground if the link knows no take-off point."""
    in_external_mode: bool
    """Whether the pilot has handed over: airborne in Offboard (PX4) or Guided (ArduPilot)."""
    gimbal_attitude: Quaternion | None = None
    """From the camera mount's axes to world axes. None without a gimbal."""
    position_age_s: float = 0.0
    """The age of the autopilot's report from which `position_m` is extrapolated."""
    rangefinder_height_m: float | None = None
    """Vertical distance to the ground below, from a current, valid rangefinder reading."""
    terrain_height_m: float | None = None
    """Height above the ground below, from the autopilot's terrain database."""
    mode_exit_cause: str = ""
    """Why the vehicle left its external mode, such as a failsafe. Empty if unknown."""
    autopilot_constraint: str = ""
    """What overrides commands in the autopilot: its fence, or the pilot's yaw stick."""
    frame_offset_m: Vector = (0.0, 0.0, 0.0)
    """`position_m`, which is continuous, minus the position that the autopilot reports."""
    geodetic_reference: GeodeticReference | None = None
    """In the frame of `position_m`. None without a recent satellite position."""


@dataclass(frozen=True)
class Command:
    """A velocity and rate setpoint. The default stops the vehicle."""

    velocity_m_s: Vector = (0.0, 0.0, 0.0)
    """In world axes."""
    yaw_rate_rad_s: float = 0.0
    """Anticlockwise seen from above."""
    gimbal_rates_rad_s: tuple[float, float] | None = None
    """Pitch (positive upwards) and yaw (positive anticlockwise). None without a gimbal."""


class Engagement(str, Enum):
    """The hand-over state, which determines what a link sends to the autopilot."""

    DISABLED = "disabled"
    """A link sends nothing."""
    READY = "ready"
    """A link sends only the heartbeat or zeros that the autopilot needs to change mode."""
    ACTIVE = "active"
    """A link sends the command."""
    RELEASED = "released"
    """The command is zero. A link stops the vehicle, then sends only what the autopilot needs."""


@dataclass(frozen=True, eq=False)
class TargetState:
    """The target's centre at `stamp`. Vectors (3,) and covariances (3, 3) are in world axes."""

    stamp: float
    target_id: int
    position_m: np.ndarray
    """In the autopilot's local frame."""
    offset_m: np.ndarray
    """From the vehicle."""
    velocity_m_s: np.ndarray
    position_covariance_m2: np.ndarray
    """Without the error of the vehicle's own position."""
    velocity_covariance_m2_s2: np.ndarray
    geodetic: GeodeticPosition | None
    """Its covariance includes the vehicle's. None without a satellite position."""


@dataclass(frozen=True)
class Decision:
    """The output of one control cycle."""

    engagement: Engagement
    command: Command = Command()
    holding: str = ""
    """Why the command is zero or overridden. Empty during normal following."""
    target: TargetState | None = None
    """In any engagement state, while the target is measured and its range is known."""
    min_range_m: float | None = None
    """The lower bound of the range, against which `min_standoff_m` is enforced."""
    warning: str = ""
    """What degrades following without stopping it, such as range sources that disagree."""

    @property
    def range_m(self) -> float | None:
        return self.target and float(np.linalg.norm(self.target.offset_m))
