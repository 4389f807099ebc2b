"""Velocities from stamps that are imprecise, in the wrong unit or of the wrong type."""

import datetime
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from odonet_ros.errors import InputError
from odonet_ros.geometry import Box
from odonet_ros.io.timestamps import StreamClock, TimestampCorrector, measure_frame_rate
from odonet_ros.tracking.prediction.frame_clock import FrameClock
from odonet_ros.tracking.prediction.kalman_filter import KalmanFilter

BURST_TIMES_S = [*np.arange(10) / 10, 1.2, 1.202, 1.204, *np.arange(13, 30) / 10]


def estimate_speeds(stamps, camera_step_px=3.0, own_step_px=1.6):
    """Return the speed and its deviation in px/s for each later frame of a steady motion."""
    clock, kalman_filter, rows = FrameClock(stamps[0], 30), KalmanFilter(Box(0, 0, 40, 40)), []
    for index, stamp in enumerate(stamps[1:], 1):
        step = clock.advance_to(stamp)
        warp = np.array([[1, 0, camera_step_px], [0, 1, 0]])
        kalman_filter.predict_state(warp, step.step_s, False, step.std_s)
        kalman_filter.correct_state(Box(index * (camera_step_px + own_step_px), 0, 40, 40))
        motion = kalman_filter.get_motion((0, 0))
        rows.append((motion.velocity_px_s[0], math.sqrt(motion.variance[0])))
    return np.transpose(rows)


def test_burst_with_zero_stamps_gives_the_true_velocity_and_a_larger_variance():
    corrector = TimestampCorrector()
    speeds, stds = estimate_speeds([corrector.correct_stamp(0, s) for s in BURST_TIMES_S])
    assert speeds[3:] == pytest.approx(46, rel=0.2)
    assert stds[9:12].min() > 2 * max(stds[8], stds[-1])


def test_burst_in_the_stamps_themselves_is_covered_by_the_variance():
    speeds, stds = estimate_speeds(BURST_TIMES_S)
    assert speeds.max() < 2 * 46
    assert (abs(speeds - 46) < 2 * stds)[10:12].all()


@pytest.mark.parametrize("fps", [2, 10, 30, 120, 240])
def test_exact_stamps_with_dropped_frames_are_used_unchanged(fps):
    indices = [*range(20), 22, 23, 25, 26]
    clock = FrameClock(0, 30)
    steps = [clock.advance_to(index / fps) for index in indices[1:]][3:]
    assert [step.step_s for step in steps] == pytest.approx(np.diff(indices)[3:] / fps, abs=1e-5)
    assert not any(step.std_s or step.is_jump for step in steps)


@given(st.lists(st.floats(0, 0.5), min_size=2, max_size=30))
def test_stream_stamps_keep_their_intervals_or_declare_the_error(delays_s):
    clock = StreamClock()
    received_s = np.maximum.accumulate(100 + np.arange(len(delays_s)) / 30 + delays_s)
    stamps = [clock.convert_stamp(index / 30, time_s) for index, time_s in enumerate(received_s)]
    assert (stamps <= received_s).all()
    assert (abs(np.diff(stamps) - 1 / 30) < [stamp.std_s + 1e-4 for stamp in stamps[1:]]).all()


def test_frame_rate_is_measured_without_gaps_bursts_and_rounding():
    assert measure_frame_rate(BURST_TIMES_S, 30) == pytest.approx(10, abs=0.05)
    assert measure_frame_rate(np.round(np.arange(60) / 30, 3), 7) == pytest.approx(30, abs=0.01)
    assert measure_frame_rate([0, 0, 0], 7) == 7


def test_stamps_in_milliseconds_cause_one_warning(caplog):
    estimate_speeds([100 * index for index in range(6)])
    assert caplog.text.count("stamps are 100 s apart, expected at most 2; are they in") == 1


@pytest.mark.parametrize(
    "stamp", ["0.1", datetime.datetime(2026, 1, 1), np.datetime64(1, "ns"), [0.1], 10**400]
)
def test_stamp_of_another_type_is_rejected(tracker, flight, stamp):
    with pytest.raises(InputError, match="stamp must be a finite time in seconds; got"):
        tracker.update(flight[0][0], stamp)
