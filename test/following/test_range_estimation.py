"""The fused range: in closed loop with default settings, and its parts in isolation."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from straight_flight import (
    STANDOFF_M,
    StraightWorld,
    fly_with_defaults,
    get_true_range_m,
)

from odonet_ros.following.parallax import ParallaxWindow
from odonet_ros.following.time_offset_estimator import TimeOffsetEstimator
from odonet_ros.simulation.perception import GroundTruthPerception, NoisyPerception

SETTLED = slice(200, None)  # from 10 s on


def assert_standoff(flight, tolerance=0.15):
    standoffs_m = np.array([moment.standoff_m for moment in flight[SETTLED]])
    print(f"stand-off: {standoffs_m.min():.1f} to {standoffs_m.max():.1f} m")
    assert abs(standoffs_m / STANDOFF_M - 1).max() < tolerance


def modify_telemetry(world, get_changes):
    measure = world.sample_telemetry
    world.sample_telemetry = lambda: replace(sample := measure(), **get_changes(sample))


def modify_boxes(perception, modify):
    def get_estimate(world):
        estimate = perception(world)
        return replace(estimate, box=modify(estimate.box, world.time_s))

    return get_estimate


@pytest.mark.parametrize(
    "conditions",
    [
        {},
        {"barometer_drift_m": 2},
        {"barometer_drift_m": -2},
        {"barometer_error_m": 2},
        {"barometer_error_m": -2},
        {"grade": 0.08},
        {"grade": -0.08},
        {"gimbal": True, "body_frame_gimbal": True},
        {"home_reset_m": 40},
    ],
    ids=str,
)
def test_default_settings_hold_the_standoff_within_15_percent(conditions):
    flight = list(fly_with_defaults(StraightWorld(**conditions), 30))
    assert_standoff(flight)
    for moment in flight[20:]:
        assert not moment.decision.holding
        assert moment.decision.min_range_m < get_true_range_m(moment)
        assert 7.5 < moment.height_m < 12.5


def test_status_warns_of_disagreeing_sources_on_a_slope_but_not_on_flat_ground():
    assert not any(moment.decision.warning for moment in fly_with_defaults(StraightWorld(), 20))
    *_, last = fly_with_defaults(StraightWorld(grade=0.08), 20)
    assert last.decision.warning.startswith("range sources disagree")
    assert last.decision.warning.endswith("nearer than ground intersection")


def test_min_standoff_is_kept_against_the_lower_bound():
    world = StraightWorld(grade=0.08, speed_m_s=0, barometer_error_m=2)
    flight = list(fly_with_defaults(world, 20, standoff_m=15, min_standoff_m=15))
    assert min(map(get_true_range_m, flight)) > 15
    assert flight[-1].decision.min_range_m == pytest.approx(15.5, abs=0.7)


def test_target_4_m_above_the_takeoff_point_is_not_approached():
    flight = list(fly_with_defaults(StraightWorld(speed_m_s=0, barometer_error_m=4), 20))
    assert_standoff(flight)


def test_parallax_corrects_the_range_to_a_target_of_unknown_size():
    world = StraightWorld(speed_m_s=0, barometer_error_m=3, gimbal=True)
    step, yaw_rad = world.advance_time, world.vehicle.yaw_rad
    left = np.array([-math.sin(yaw_rad), math.cos(yaw_rad), 0])

    def step_with_weave(command, step_s):
        step(replace(command, velocity_m_s=2 * math.cos(world.time_s) * left), step_s)

    world.advance_time = step_with_weave
    flight = list(fly_with_defaults(world, 15, mode="look", target_height_m=0))
    first, last = (one.decision.range_m / get_true_range_m(one) for one in (flight[20], flight[-1]))
    assert first > 1.3
    assert last == pytest.approx(1, abs=0.08)


def test_rangefinder_measures_the_slope_without_a_known_target_height():
    world = StraightWorld(grade=0.1, rangefinder=True, barometer_error_m=3)
    flight = list(fly_with_defaults(world, 25, target_height_m=1.0))
    assert flight[-1].standoff_m == pytest.approx(STANDOFF_M, rel=0.15)
    assert flight[-1].height_m == pytest.approx(10, abs=0.3)


def test_terrain_height_replaces_the_height_above_home():
    world = StraightWorld()
    modify_telemetry(
        world, lambda sample: {"height_m": sample.height_m + 30, "terrain_height_m": world.height_m}
    )
    assert_standoff(list(fly_with_defaults(world, 15)))


@pytest.mark.parametrize("step_m", [-3, 3])
def test_moving_home_in_flight_changes_nothing(step_m):
    world = StraightWorld()
    modify_telemetry(
        world, lambda sample: {"height_m": sample.height_m + step_m * (sample.stamp > 8)}
    )
    flight = list(fly_with_defaults(world, 15))
    assert_standoff(flight, 0.1)
    assert flight[-1].height_m == pytest.approx(10, abs=0.7)


def test_reset_of_home_after_the_selection_restarts_the_estimate():
    world = StraightWorld(speed_m_s=0)

    def get_changes(sample):
        height_m = sample.height_m + 40 * (sample.stamp < 2)
        return {"height_m": height_m, "in_external_mode": sample.stamp > 3}

    modify_telemetry(world, get_changes)
    assert_standoff(list(fly_with_defaults(world, 12)), 0.1)


def test_roof_under_the_rangefinder_does_not_change_the_range():
    world = StraightWorld(rangefinder=True)
    modify_telemetry(
        world, lambda sample: {"rangefinder_height_m": world.height_m - 3 * (8 < sample.stamp < 12)}
    )
    for moment in list(fly_with_defaults(world, 16))[100:]:
        assert moment.decision.range_m == pytest.approx(get_true_range_m(moment), rel=0.1)


@pytest.mark.parametrize("fraction", [0.85, 0.6])
def test_partial_occlusion_does_not_reduce_the_standoff(fraction):
    def truncate_box(box, time_s):
        return box._replace(
            h=box.h * np.interp(time_s, (10, 11, 13, 14), (1, fraction, fraction, 1))
        )

    flight = list(
        fly_with_defaults(StraightWorld(), 24, modify_boxes(NoisyPerception(), truncate_box))
    )
    assert min(moment.standoff_m for moment in flight) > 0.85 * STANDOFF_M
    assert flight[-1].standoff_m == pytest.approx(STANDOFF_M, rel=0.15)


@pytest.mark.parametrize("factor", [0.7, 1.4])
def test_step_in_the_box_size_is_not_taken_for_a_change_of_range(factor):
    def resize_box(box, time_s):
        return box.scale_size(factor, factor) if time_s > 10 else box

    flight = list(
        fly_with_defaults(StraightWorld(), 25, modify_boxes(NoisyPerception(), resize_box))
    )
    assert min(moment.standoff_m for moment in flight) > 0.85 * STANDOFF_M
    assert flight[-1].standoff_m == pytest.approx(STANDOFF_M, rel=0.15)


def test_position_covariance_covers_the_error_and_is_longest_along_the_ray():
    world = StraightWorld(barometer_error_m=1, home_reset_m=0)
    *_, last = fly_with_defaults(world, 10)
    covariance = last.decision.target.position_covariance_m2
    error_m = last.decision.target.position_m - (0, 0, 1) - last.target_m
    assert error_m @ np.linalg.solve(covariance, error_m) < 11.3  # 99% for 3 degrees of freedom
    variances, axes = np.linalg.eigh(covariance)
    ray = (last.target_m - last.view.position_m) / get_true_range_m(last)
    assert abs(axes[:, -1] @ ray) > 0.99
    assert 1 < math.sqrt(variances[-1]) < 3


def test_filters_stay_stable_in_a_long_flight():
    flight = list(fly_with_defaults(StraightWorld(grade=0.08), 100, max_distance_m=500))
    assert_standoff(flight)
    assert not any(moment.decision.holding for moment in flight[20:])
    covariance = flight[-1].decision.target.position_covariance_m2
    assert covariance == pytest.approx(covariance.T, abs=1e-12)
    assert np.linalg.eigvalsh(covariance).min() > 0


def test_captured_standoff_and_height_stay_when_the_scale_is_corrected():
    world = StraightWorld(speed_m_s=0, barometer_error_m=2)
    *_, last = fly_with_defaults(world, 10, GroundTruthPerception(0), standoff_m=0)
    assert last.standoff_m == pytest.approx(STANDOFF_M, abs=0.7)
    assert last.height_m == pytest.approx(10, abs=0.5)


def solve_parallax(get_camera_m, get_target_m, scale):
    window = ParallaxWindow()
    for time_s in np.arange(0, 5, 0.1):
        camera_m = np.array(get_camera_m(time_s))
        window.add_sample(time_s, camera_m, scale * (get_target_m(time_s) - camera_m))
    return window.triangulate_target()


@given(scale=st.floats(0.5, 2), east_m_s=st.floats(-2, 2), north_m_s=st.floats(-2, 2))
def test_parallax_recovers_the_scale_for_any_constant_target_velocity(scale, east_m_s, north_m_s):
    fix = solve_parallax(
        lambda time_s: (0, 2 * math.sin(time_s), 10),
        lambda time_s: (30 + east_m_s * time_s, north_m_s * time_s, 0),
        scale,
    )
    assert fix.log_range_error == pytest.approx(-math.log(scale), abs=1e-6)


def test_parallax_gives_no_fix_at_a_steady_speed_or_for_a_manoeuvre_that_the_vehicle_copies():
    assert not solve_parallax(lambda t: (t, 0, 10), lambda t: (20 + t, 0, 0), 1)
    assert not solve_parallax(
        lambda t: (t, 1.4 * math.sin(t - 0.5), 10), lambda t: (20 + t, 2 * math.sin(t), 0), 1
    )


@pytest.mark.parametrize("offset_s", [-0.05, 0, 0.03])
def test_time_offset_is_recovered_from_a_rocking_camera(offset_s):
    estimator, random = TimeOffsetEstimator(), np.random.default_rng(0)
    for time_s in np.arange(0, 15, 0.1):
        used_pitch, true_pitch = 0.15 * np.sin(
            4 * (time_s + np.array([estimator.offset_s, offset_s]))
        )
        down = 0.4 + 0.01 * time_s + used_pitch - true_pitch + random.normal(0, 0.0013)
        rate_rad_s = np.array([0, 0.6 * math.cos(4 * (time_s + estimator.offset_s)), 0])
        ray = np.array([math.cos(down), 0, -math.sin(down)])
        estimator.add_sample(time_s, np.zeros(3), ray, rate_rad_s, 20)
    assert estimator.offset_s == pytest.approx(offset_s, abs=0.008)
