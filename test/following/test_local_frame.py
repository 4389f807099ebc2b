"""Position and height stay continuous through estimator resets, drift and home changes."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from odonet_ros.following.autopilot.local_frame import LocalFrame
from odonet_ros.following.autopilot.telemetry import Fix

STATIONARY = 0.0, 0.0, 0.0
velocities = st.tuples(st.floats(-20, 20), st.floats(-20, 20), st.floats(-3, 3))


@given(origin_z_m=st.floats(-500, 500), drift_m=st.floats(-5, 5), home_z_m=st.floats(-50, 50))
def test_height_is_above_take_off_point_for_any_origin_drift_and_home(
    origin_z_m, drift_m, home_z_m
):
    frame, ground_elevations_m = LocalFrame(), []
    for index in range(100):
        is_disarmed, height_m = index <= 50, max(index - 50, 0) * 0.1
        z_m = origin_z_m + drift_m * min(index / 50, 1) + height_m
        velocity = 0.0, 0.0, float(not is_disarmed)
        fix = frame.transform_fix(Fix(index / 10, (0, 0, z_m), velocity), is_disarmed)
        frame.initialise_height(height_m - home_z_m)
        assert frame.height_m == pytest.approx(height_m, abs=1e-6)
        ground_elevations_m.append(fix.position_m[2] - frame.height_m)
    assert np.ptp(ground_elevations_m) < 1e-6


@given(velocity=velocities, stamp_error_s=st.floats(-0.15, 0.15), gap_s=st.floats(0.02, 10))
def test_motion_is_not_detected_as_reset(velocity, stamp_error_s, gap_s):
    frame, position = LocalFrame(), tuple(np.multiply(velocity, gap_s))
    frame.transform_fix(Fix(0, STATIONARY, velocity), False)
    fix = frame.transform_fix(Fix(gap_s + stamp_error_s, position, velocity), False)
    assert fix.position_m == pytest.approx(position)


@pytest.mark.parametrize("reset_m", [(30, -0.5, 0), (0, 0, 40), (-5, 5, -3)])
def test_estimator_reset_moves_neither_position_nor_height(reset_m):
    frame, velocity = LocalFrame(), (2.0, 0.0, 0.5)
    frame.transform_fix(Fix(0, (0, 0, 7), velocity), False)
    frame.initialise_height(10)
    for stamp in (0.1, 0.2):
        expected = np.multiply(velocity, stamp) + np.array([0, 0, 7])
        fix = frame.transform_fix(Fix(stamp, tuple(expected + reset_m), velocity), False)
        assert fix.position_m == pytest.approx(expected)
        assert frame.height_m == pytest.approx(10 + 0.5 * stamp)


def test_invalid_report_does_not_corrupt_frame():
    frame = LocalFrame()
    frame.transform_fix(Fix(0, (1, 2, 3), STATIONARY), False)
    frame.initialise_height(math.nan)
    assert frame.height_m is None
    invalid = frame.transform_fix(Fix(0.1, (1, 2, math.nan), STATIONARY), True)
    assert math.isnan(invalid.position_m[2])
    assert frame.transform_fix(Fix(0.2, (1, 2, 3), STATIONARY), False).position_m == (1, 2, 3)
