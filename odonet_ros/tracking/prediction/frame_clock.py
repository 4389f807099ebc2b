"""The time step between two images of a track, and its uncertainty."""

import logging
import statistics
from collections import deque
from typing import NamedTuple

from odonet_ros.io.timestamps import get_std_s

_log = logging.getLogger(__name__)
_MIN_STEP_S, _MAX_STEP_S = 1e-3, 2.0
_WINDOW_SIZE = 16
_STEP_SPREAD = 0.25  # the relative deviation of a true interval from the recent mean
_MAX_BURST_STEP_S = 0.0075  # under the period of a 120 Hz camera
_WARNING_JUMP_COUNT = 2


class TimeStep(NamedTuple):
    step_s: float
    """Positive and bounded."""
    is_jump: bool
    """Whether time went back or jumped, so that the motion since the last image is unknown."""
    std_s: float


class FrameClock:
    """Converts camera stamps, which may repeat, jump, be imprecise or be missing, to time steps."""

    def __init__(self, stamp: float | None, fps: float) -> None:
        self._stamp, self._step_s = stamp, _round_step(1 / fps)
        self._intervals_s = deque([self._step_s], maxlen=_WINDOW_SIZE)
        self._jump_count = 0
        self.time_s, self.frame_index = 0.0, 0

    def advance_to(self, stamp: float | None) -> TimeStep:
        """Without a usable interval, the previous step is repeated."""
        previous, self._stamp = self._stamp, stamp
        step = TimeStep(self._step_s, False, 0.0)
        if stamp is not None and previous is not None:
            step = self._measure_step(stamp - previous, max(get_std_s(stamp), get_std_s(previous)))
        self.time_s += step.step_s
        self.frame_index += 1
        return step

    def _measure_step(self, interval_s: float, std_s: float) -> TimeStep:
        if interval_s < 0:
            _log.warning("time went back by %.3f s; resetting the motion estimate", -interval_s)
            return TimeStep(self._step_s, True, 0.0)
        if interval_s > _MAX_STEP_S:
            self._jump_count += 1
            if self._jump_count == _WARNING_JUMP_COUNT:
                text = (
                    "no velocity: stamps are %g s apart, expected at most %g; are they in seconds?"
                )
                _log.warning(text, interval_s, _MAX_STEP_S)
            return TimeStep(_MAX_STEP_S, True, 0.0)
        self._jump_count, mean_s = 0, statistics.fmean(self._intervals_s)
        if interval_s < min(_STEP_SPREAD * mean_s, _MAX_BURST_STEP_S):
            std_s = max(std_s, mean_s)  # images that were delayed together, and stamped on arrival
        if interval_s:
            self._intervals_s.append(interval_s)
        # The less certain the interval, the more weight the recent mean has.
        weight = std_s**2 / (std_s**2 + (_STEP_SPREAD * max(mean_s, _MIN_STEP_S)) ** 2)
        self._step_s = _round_step(interval_s + weight * (mean_s - interval_s))
        return TimeStep(self._step_s, False, std_s)


def _round_step(step_s: float) -> float:
    """Large stamps lose precision. Rounding makes the boxes independent of the stamps' epoch."""
    return max(round(step_s, 5), _MIN_STEP_S)
