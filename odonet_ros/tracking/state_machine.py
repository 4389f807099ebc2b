"""Stage 5, transition: the state machine that owns the tracker's mode."""

from enum import Enum, auto
from typing import NamedTuple

from odonet_ros.tracking.estimate import State


class Mode(Enum):
    """The internal mode. Users see the coarser `State`."""

    TRACKING = auto()
    """The measurement is reliable."""
    UNCERTAIN = auto()
    """The measurement is unreliable, but the track is continuous since a reliable one."""
    RECOVERING = auto()
    """The measurement is unreliable, and follows a loss, an occlusion or a re-detection."""
    COASTING = auto()
    """Lost, but the predicted position is still localised on every frame."""
    OCCLUDED = auto()
    """Lost behind an occluder. Re-detections must be consistent with the predicted path."""
    SEARCHING = auto()
    """Lost. Only a re-detection resumes the track."""


class Event(Enum):
    """The outcome of one frame. Verification sets it, and the next two stages may refine it."""

    RELIABLE = auto()
    """An accepted measurement that the drift monitor also passes."""
    ACCEPTED = auto()
    """A measurement near the prediction whose match is sufficient."""
    WEAK = auto()
    """A measurement that is too weak to report, but close enough to the prediction to coast on."""
    REJECTED = auto()
    NO_MEASUREMENT = auto()
    REDETECTED = auto()
    PARTIAL_OCCLUSION = auto()
    """An accepted measurement during an occlusion, or a poor match at the image's border."""
    FULL_OCCLUSION = auto()
    """No accepted measurement during an occlusion."""


CONTINUOUS_MODES = (Mode.TRACKING, Mode.UNCERTAIN)
LOCALISING_MODES = (*CONTINUOUS_MODES, Mode.RECOVERING, Mode.COASTING)
"""The modes in which the pipeline localises the target at its predicted position."""

TRANSITIONS: dict[tuple[Mode, Event], Mode] = {
    (source, event): destination
    for sources, event, destination in (
        (LOCALISING_MODES, Event.RELIABLE, Mode.TRACKING),
        (CONTINUOUS_MODES, Event.ACCEPTED, Mode.UNCERTAIN),
        ((Mode.RECOVERING, Mode.COASTING), Event.ACCEPTED, Mode.RECOVERING),
        (LOCALISING_MODES, Event.PARTIAL_OCCLUSION, Mode.RECOVERING),
        (tuple(Mode), Event.REDETECTED, Mode.RECOVERING),
        (LOCALISING_MODES, Event.WEAK, Mode.COASTING),
        (LOCALISING_MODES, Event.NO_MEASUREMENT, Mode.COASTING),
        (tuple(Mode), Event.FULL_OCCLUSION, Mode.OCCLUDED),
        (LOCALISING_MODES, Event.REJECTED, Mode.SEARCHING),
        ((Mode.OCCLUDED, Mode.SEARCHING), Event.NO_MEASUREMENT, Mode.SEARCHING),
    )
    for source in sources
}
"""The next mode for each mode and event. A pair that is not listed cannot occur."""

_PUBLISHED_STATES = dict.fromkeys(Mode, State.LOST) | {
    Mode.TRACKING: State.TRACKING,
    Mode.UNCERTAIN: State.UNCERTAIN,
    Mode.RECOVERING: State.UNCERTAIN,
}


class TrackStatus(NamedTuple):
    """The mode and its timers. It is immutable, so stages can read it but not change it."""

    mode: Mode = Mode.TRACKING
    lost_s: float = 0.0
    """Time since the last accepted measurement."""
    uncertain_s: float = 0.0
    """Duration of the current run of unreliable measurements. A loss pauses it."""

    @property
    def state(self) -> State:
        return _PUBLISHED_STATES[self.mode]


class StateMachine:
    """The only writer of a track's `TrackStatus`."""

    def __init__(self) -> None:
        self.status = TrackStatus()

    def apply_event(self, event: Event, step_s: float, in_probation: bool = False) -> TrackStatus:
        """Make the transition for a frame that came `step_s` after the previous one.

        `in_probation` means that the measurement is unreliable only because its identity
        is not yet verified. That does not count towards `uncertain_s`.
        """
        mode, lost_s, uncertain_s = self.status
        status = TrackStatus(TRANSITIONS[mode, event])
        if status.state is State.LOST:
            status = TrackStatus(status.mode, lost_s + step_s, uncertain_s)
        elif status.state is State.UNCERTAIN and not in_probation:
            status = TrackStatus(status.mode, 0.0, uncertain_s + step_s)
        self.status = status
        return status
