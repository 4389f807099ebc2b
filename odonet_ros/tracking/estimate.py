"""The tracker's result for one frame."""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from odonet_ros.geometry import Box
from odonet_ros.tracking.verification.confidence_features import ConfidenceFeatures

Vector = tuple[float, ...]


class _StrEnum(str, Enum):
    def __str__(self) -> str:
        return self.value


class State(_StrEnum):
    """The published state. The order gives the constants of `TrackedTarget`."""

    IDLE = "idle"
    TRACKING = "tracking"
    UNCERTAIN = "uncertain"
    LOST = "lost"


class Level(_StrEnum):
    """The level of a drift warning. The order gives the constants of `DriftWarning`."""

    CLEAR = "clear"
    WARNING = "warning"
    CRITICAL = "critical"


@dataclass(frozen=True)
class Motion:
    """The rates of the box's centre and size in the image. x is to the right and y is down."""

    velocity_px_s: Vector
    scale_rate_hz: float
    """The relative growth of the box in a second. It is positive while the target approaches."""
    variance: Vector
    """Of the two velocities and the scale rate. Their errors are assumed independent."""
    camera_velocity_px_s: Vector | None
    """The velocity of a static object. None if the background gives no camera motion."""
    camera_scale_rate_hz: float | None
    network_offset_px: Vector
    """ODONet's δ, from the predicted to the measured position. It is not the target's motion."""
    angular_rate_rad_s: Vector | None = None
    """The bearing's rotation about the optical frame's axes. None without a calibration."""
    own_angular_rate_rad_s: Vector | None = None

    @property
    def own_velocity_px_s(self) -> Vector | None:
        """The velocity with the camera's motion removed."""
        if self.camera_velocity_px_s is None:
            return None
        pairs = zip(self.velocity_px_s, self.camera_velocity_px_s, strict=True)
        return tuple(total - camera for total, camera in pairs)


@dataclass(frozen=True)
class Drift:
    """The warning that the box may leave the target."""

    risk: float = 0.0
    """From 0 to 1. It rises as the track becomes likely to fail within half a second."""
    level: Level = Level.CLEAR
    causes: tuple[str, ...] = ()
    """The strongest first. It is empty while the level is clear."""
    rival: Box | None = None
    """The strongest distractor, in pixels, if it has a significant score."""

    @property
    def warning(self) -> bool:
        return self.level is not Level.CLEAR


class Evidence(NamedTuple):
    """One measurement of a frame, accepted or not. The box is in pixels."""

    box: Box
    features: ConfidenceFeatures
    accepted: bool


@dataclass(frozen=True)
class Estimate:
    """The result of `Tracker.start` or `Tracker.update`."""

    stamp: float = 0.0
    """The frame's time in seconds."""
    target_id: int = 0
    """Counts the targets selected so far, from 1. It is 0 while idle."""
    state: State = State.IDLE
    box: Box | None = None
    """Where the target was measured, in pixels. None while idle or lost."""
    confidence: float = 0.0
    """The probability that the box overlaps the target by an IoU of 0.5. It is 0 with no box."""
    expected_box: Box | None = None
    """The box or, while the target is lost, a prediction, which is not a measurement."""
    latency_ms: float = 0.0
    """The time that the tracker spent on this frame."""
    motion: Motion | None = None
    """None while idle or lost."""
    drift: Drift = Drift()
    bearing: Vector | None = None
    """A unit vector to the box's centre in the optical frame, if the camera is calibrated."""
    image_size: tuple[int, int] = (0, 0)
    evidence: tuple[Evidence, ...] = field(default=(), repr=False)
    """The training data of the calibration. Its fields may change between releases."""
