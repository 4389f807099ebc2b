"""Exposure times and their uncertainty, from the stamps and reception times of any source."""

import logging
import math
import reprlib
import statistics
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from typing import Any

from odonet_ros.errors import InputError

_log = logging.getLogger(__name__)
_JITTER_WINDOW_SIZE = 10
_MAX_JITTER_INTERVAL_S = 2.0  # a longer interval is an outage
_MAX_CLOCK_DRIFT = 0.002  # a crystal's error, and 29.97 Hz declared as 30 Hz
_MAX_FPS = 1000


class Stamp(float):
    """An exposure time in seconds. `std_s` is the error of an interval that starts or ends here.

    As a `float`, it passes from a source to `Tracker` through code that needs only the time.
    """

    std_s: float

    def __new__(cls, time_s: float, std_s: float = 0.0) -> "Stamp":
        stamp = super().__new__(cls, time_s)
        stamp.std_s = std_s
        return stamp


def check_stamp(stamp: Any) -> None:
    """Raise `InputError` unless `stamp` is a finite number."""
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(stamp - 0.0):  # NumPy converts a `datetime64`, but does not subtract
            return
    raise InputError(f"stamp must be a finite time in seconds; got {reprlib.repr(stamp)}")


def get_std_s(stamp: float) -> float:
    """Return the uncertainty of a stamp in seconds. A plain number has none."""
    return stamp.std_s if isinstance(stamp, Stamp) else 0.0


def get_stamp_ns(header: Any) -> int:
    """Return the stamp of a `std_msgs/Header` in nanoseconds."""
    return int(header.stamp.sec * 10**9 + header.stamp.nanosec)


def measure_frame_rate(stamps_s: Iterable[float], default_fps: float) -> float:
    """Return the rate in Hz of stamps in any order, without gaps and bursts, or `default_fps`."""
    intervals_s = [b - a for a, b in pairwise(sorted(stamps_s)) if b - a >= 1 / _MAX_FPS]
    if not intervals_s:
        return default_fps
    median_s = statistics.median_low(intervals_s)
    # The mean cancels the rounding of a coarse time base.
    return 1 / statistics.fmean(s for s in intervals_s if abs(s - median_s) < median_s / 2)


class _JitterEstimator:
    """A camera exposes at a steady rate, so irregular reception is a varying delay or a loss."""

    def __init__(self) -> None:
        self._received_s = math.nan
        self._intervals_s: deque[float] = deque(maxlen=_JITTER_WINDOW_SIZE)

    def estimate_jitter(self, received_s: float) -> float:
        """Add a reception time. Return the largest deviation of a recent interval, in seconds."""
        interval_s, self._received_s = received_s - self._received_s, received_s
        if 0 <= interval_s <= _MAX_JITTER_INTERVAL_S:
            self._intervals_s.append(interval_s)
        mean_s = statistics.fmean(self._intervals_s or [0])
        return max((abs(recent_s - mean_s) for recent_s in self._intervals_s), default=0.0)


class TimestampCorrector:
    """Extrapolates from reception times while header stamps repeat, for example at zero."""

    def __init__(self) -> None:
        self._stamp_s = self._corrected_s = self._received_s = math.nan
        self._jitter, self._has_warned = _JitterEstimator(), False

    def correct_stamp(self, stamp_s: float, received_s: float, std_s: float = 0.0) -> Stamp:
        """Return the corrected stamp. `received_s` may be on a different clock."""
        corrected_s, elapsed_s = stamp_s, received_s - self._received_s
        is_ahead = self._corrected_s > self._stamp_s
        jitter_s = self._jitter.estimate_jitter(received_s)
        if stamp_s == self._stamp_s:
            corrected_s, std_s = self._corrected_s + elapsed_s, jitter_s
            if not self._has_warned:
                _log.warning("image stamps do not advance; using reception times")
            self._has_warned = True
        elif is_ahead and stamp_s > max(self._stamp_s, self._corrected_s - elapsed_s):
            # Stamps resumed near the extrapolated time: converge without a near-zero time step.
            corrected_s = max(stamp_s, self._corrected_s + elapsed_s / 2)
            std_s = max(jitter_s, abs(corrected_s - self._corrected_s - elapsed_s))
        self._stamp_s, self._corrected_s, self._received_s = stamp_s, corrected_s, received_s
        return Stamp(corrected_s, std_s)


class StreamClock:
    """Maps the timestamps of one connection to the receiver's clock, and keeps their intervals.

    The frame with the least delay so far defines the offset, so no stamp is in the future, and a
    frame that the network has delayed keeps its age.
    """

    def __init__(self) -> None:
        self._stream_time_s: float | None = None
        self._time_s, self._jitter = 0.0, _JitterEstimator()
        self._corrections_s: deque[float] = deque(maxlen=_JITTER_WINDOW_SIZE)

    def convert_stamp(self, stream_time_s: float | None, received_s: float) -> Stamp:
        """Use `received_s` if `stream_time_s` is missing or does not advance."""
        previous_s, self._stream_time_s = self._stream_time_s, stream_time_s
        jitter_s = self._jitter.estimate_jitter(received_s)
        if stream_time_s is None or previous_s is None or stream_time_s <= previous_s:
            self._time_s = received_s
            return Stamp(received_s, jitter_s)
        interval_s = stream_time_s - previous_s
        expected_s = self._time_s + interval_s
        self._time_s = min(expected_s + _MAX_CLOCK_DRIFT * interval_s, received_s)
        # Summed, because the consumer may drop the frames on which the offset was corrected.
        self._corrections_s.append(max(expected_s - self._time_s, 0))
        return Stamp(self._time_s, sum(self._corrections_s))
