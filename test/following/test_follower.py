"""The follower in open loop, with scripted telemetry and a scripted target position."""

import math
from dataclasses import replace

import numpy as np
import pytest
from follower_harness import LOST, STEP_S, FollowerHarness
from hypothesis import given, settings
from hypothesis import strategies as st

from odonet_ros.errors import InputError
from odonet_ros.following.settings import FollowerSettings
from odonet_ros.following.vehicle import Command, Engagement
from odonet_ros.geometry import Box
from odonet_ros.geometry.rotations import compute_quaternion, compute_rotation_matrix
from odonet_ros.tracking import Drift, Level, Motion, State


@pytest.mark.parametrize("heading_deg", [0, 90, 180, -90])
def test_velocity_points_at_distant_target_for_any_heading(heading_deg):
    harness, heading = FollowerHarness(), math.radians(heading_deg)
    forward = np.array([math.cos(heading), math.sin(heading), 0])
    harness.set_telemetry(attitude=compute_quaternion(0, 0.2, heading))
    harness.target_m = 20 * forward
    decision = harness.run_for(3)
    assert decision.command.velocity_m_s == pytest.approx(3 * forward, abs=1e-6)
    assert decision.range_m == pytest.approx(math.hypot(20, 10))


def test_default_mode_only_yaws_towards_target():
    harness = FollowerHarness(mode=FollowerSettings().mode)
    harness.target_m = 20, -2, 10
    command = harness.run_for(1).command
    assert command.velocity_m_s == (0, 0, 0)
    assert command.yaw_rate_rad_s == pytest.approx(-2 * math.atan(0.1))


def test_gimbal_rates_point_towards_target():
    harness = FollowerHarness(mode="look", gimbal=True, pointing_gain_hz=1)
    harness.set_telemetry(gimbal_attitude=(0, 0, 0, 1))
    harness.target_m = 20, 2, 0
    rates = harness.run_for(1).command.gimbal_rates_rad_s
    assert rates == pytest.approx((-math.atan2(10, math.hypot(20, 2)), math.atan(0.1)))


def test_bearing_replaces_field_of_view():
    harness = FollowerHarness(field_of_view_deg=0)
    harness.estimate_fields = {"bearing": (0, 0.6, 0.8)}
    assert harness.run_for(1).range_m == pytest.approx(10 / 0.6)


@pytest.mark.parametrize("range_prior", [{"target_size_m": 2}, {"start_range_m": 20}])
def test_range_above_horizon_comes_from_box_size(range_prior):
    harness = FollowerHarness(**range_prior)
    harness.target_m = 20, 0, 10
    assert harness.run_for(1).range_m == pytest.approx(20)
    for range_m in np.linspace(20, 16, 40):
        harness.target_m = range_m, 0, 10
        harness.run_for(STEP_S)
    assert harness.run_for(8).range_m == pytest.approx(16, rel=0.02)


def test_attitude_is_interpolated_at_exposure_time():
    harness = FollowerHarness(mode="look", camera_delay_s=0.2)
    boxes = []
    for step in range(20):  # yawing left at 0.5 rad/s, with images that are 4 steps old
        harness.set_telemetry(attitude=compute_quaternion(0, 0, 0.5 * STEP_S * (step - 19)))
        harness.estimate_fields = {}
        boxes.append(harness.build_estimate().box)
        harness.estimate_fields = {"box": boxes[max(step - 4, 0)]}
        decision = harness.run_for(STEP_S, images=step >= 4)
    # The camera points at the target now, and will have passed it after turn_lag_s.
    assert decision.command.yaw_rate_rad_s == pytest.approx(2 * -0.5 * 0.1, abs=0.01)


def test_target_velocity_is_fed_forward():
    harness = FollowerHarness()
    for step in range(100):  # at the stand-off, both moving east at 2 m/s
        harness.set_telemetry(position_m=(0.1 * step, 0, 10), velocity_m_s=(2, 0, 0))
        harness.target_m = 10 + 0.1 * step, 0, 0
        decision = harness.run_for(STEP_S)
    assert decision.command.velocity_m_s == pytest.approx((2, 0, 0), abs=0.02)


def test_backward_speed_is_limited():
    harness = FollowerHarness(standoff_m=40, gimbal=True)
    harness.set_telemetry(gimbal_attitude=(0, 0, 0, 1))
    assert harness.run_for(3).command.velocity_m_s == pytest.approx((-1, 0, 0))


def test_drift_warning_halves_speed():
    harness = FollowerHarness()
    harness.estimate_fields = {"state": State.UNCERTAIN, "drift": Drift(0.8, Level.WARNING)}
    assert harness.run_for(3).command.velocity_m_s == pytest.approx((1.5, 0, 0))


@pytest.mark.parametrize(
    ("changes", "telemetry", "estimate", "expected_reason"),
    [
        ({"field_of_view_deg": 0}, {}, {}, "field_of_view_deg"),
        ({"gimbal": True}, {}, {}, "no gimbal attitude"),
        ({"ground_from_deg": 90}, {}, {}, "no range"),
        ({}, {"height_m": None}, {}, "no height"),
        ({}, {"height_m": 0.1}, {}, "below min_height_m"),
        ({}, {"attitude": (0, 0, 0, 2)}, {}, "telemetry is not valid"),
        ({}, {"in_external_mode": False}, {}, "waiting for the pilot"),
        ({}, {}, {"state": State.IDLE, "target_id": 0, "box": None}, "no target is chosen"),
        ({}, {}, {"box": Box(math.nan, 0, 1, 1)}, "box is not valid"),
        ({"camera_delay_s": 0.6}, {}, {}, "images are stale"),
    ],
)
def test_unusable_input_gives_zero_command_and_reason(
    changes, telemetry, estimate, expected_reason
):
    harness = FollowerHarness(**changes)
    harness.set_telemetry(**telemetry)
    harness.estimate_fields = estimate
    decision = harness.run_for(2)
    assert expected_reason in decision.holding
    assert replace(decision.command, gimbal_rates_rad_s=None) == Command()


@pytest.mark.parametrize(
    ("inputs", "estimate", "expected_reason"),
    [
        ({"images": False}, {}, "nothing comes from the tracker"),
        ({"telemetry": False}, {}, "telemetry is stale"),
        ({}, {"stamp": 103 + 1e9}, "stamps stand still"),
        ({}, LOST, "the target is lost"),
    ],
)
def test_stale_input_stops_vehicle_within_half_a_second(inputs, estimate, expected_reason):
    harness = FollowerHarness()
    assert harness.run_for(3).command.velocity_m_s[0] == pytest.approx(3)
    harness.estimate_fields = estimate
    decision = harness.run_for(0.55 if "stamp" in estimate else 0.5, **inputs)
    assert decision.command.velocity_m_s == (0, 0, 0)
    assert expected_reason in decision.holding


def test_partial_occlusion_stops_vehicle():
    harness = FollowerHarness()
    harness.run_for(3)
    harness.estimate_fields = {"box": harness.build_estimate().box.scale_size(1, 0.3)}
    decision = harness.run_for(0.5)
    assert (decision.command.velocity_m_s, decision.range_m) == ((0, 0, 0), None)
    assert "partly covered" in decision.holding


def test_position_age_counts_towards_telemetry_timeout():
    harness = FollowerHarness()
    harness.set_telemetry(position_age_s=0.15)
    assert not harness.run_for(1).holding
    assert harness.run_for(0.3, telemetry=False).holding == "telemetry is stale"


def test_only_yaw_coasts_after_target_loss_until_timeout():
    harness = FollowerHarness()
    harness.target_m = 20, 5, 0
    harness.run_for(1)
    harness.estimate_fields = LOST
    command = harness.run_for(1).command
    assert command.velocity_m_s == (0, 0, 0)
    assert command.yaw_rate_rad_s > 0.3
    assert harness.run_for(0.6).command == Command()


@pytest.mark.parametrize(
    ("loss_duration_s", "return_position_m", "resumes"),
    [
        (4, (21, 2, 0), True),
        (5.2, (20, 0, 0), False),
        (2, (20, 12, 0), False),
        (1, (25, 0, 0), False),
    ],
)
def test_following_resumes_only_within_timeout_and_gate(
    loss_duration_s, return_position_m, resumes
):
    harness = FollowerHarness()
    harness.run_for(1)
    harness.estimate_fields = LOST
    harness.run_for(loss_duration_s)
    harness.estimate_fields, harness.target_m = {}, return_position_m
    assert any(harness.run_for(0.5).command.velocity_m_s) == resumes
    assert harness.run_for(4).engagement is (Engagement.ACTIVE if resumes else Engagement.RELEASED)


def test_continuously_visible_target_is_kept_when_prediction_is_wrong():
    harness = FollowerHarness(mode="look", resume_radius_m=0.5)
    for north_m in np.r_[np.linspace(0, 2, 20) ** 3, np.linspace(8, -2, 20)]:  # a sharp reversal
        harness.target_m = 20, north_m, 0
        decision = harness.run_for(STEP_S)
    assert not decision.holding


def test_pilot_takeover_releases_control_until_enabled_again():
    harness = FollowerHarness()
    harness.follower.set_enabled(False)
    assert harness.run_for(1).engagement is Engagement.DISABLED
    harness.follower.set_enabled(True)
    for external, engagement in [
        (False, Engagement.READY),
        (True, Engagement.ACTIVE),
        (False, Engagement.RELEASED),
        (True, Engagement.RELEASED),
    ]:
        harness.set_telemetry(in_external_mode=external)
        decision = harness.run_for(0.5)
        assert decision.engagement is engagement
        assert (decision.command != Command()) == (engagement is Engagement.ACTIVE)
    harness.follower.set_enabled(True)
    assert harness.run_for(0.5).command.velocity_m_s[0] > 0


def test_new_target_releases_control():
    harness = FollowerHarness()
    harness.run_for(1)
    harness.estimate_fields = {"target_id": 2}
    decision = harness.run_for(STEP_S)
    assert (decision.engagement, decision.command) == (Engagement.RELEASED, Command())
    assert "another target" in decision.holding


def test_target_selected_just_before_enabling_is_followed():
    harness = FollowerHarness()
    harness.follower.set_enabled(False)
    harness.run_for(1)
    harness.follower.set_enabled(True)
    harness.estimate_fields = {"target_id": 7}
    assert harness.run_for(1).command.velocity_m_s[0] > 0
    harness.estimate_fields = {"target_id": 3}
    assert harness.run_for(STEP_S).engagement is Engagement.RELEASED


def test_reused_id_after_idle_tracker_counts_as_new_target():
    harness = FollowerHarness()
    harness.run_for(1)
    harness.estimate_fields = {"state": State.IDLE, "target_id": 0, "box": None}
    harness.run_for(0.2)
    harness.estimate_fields = {}
    assert "another target" in harness.run_for(STEP_S).holding


@pytest.mark.parametrize(
    ("changes", "setting"),
    [
        ({"max_distance_m": 5}, "max_distance_m"),
        ({"standoff_m": 40, "max_backward_m_s": 0}, "max_backward_m_s"),
        ({"standoff_m": 15, "min_standoff_m": 15}, "min_standoff_m"),
    ],
)
def test_holding_names_limit_that_stops_vehicle(changes, setting):
    harness = FollowerHarness(**changes)
    for east_m in np.linspace(0, 3.5, 60):
        harness.set_telemetry(position_m=(east_m, 0, 10))
        harness.run_for(STEP_S)
    decision = harness.run_for(2)
    assert (decision.holding, decision.command.velocity_m_s) == (f"stopped by {setting}", (0, 0, 0))


def test_autopilot_constraint_is_reported_without_stopping_commands():
    harness = FollowerHarness()
    harness.set_telemetry(autopilot_constraint="stopped by the autopilot's fence")
    decision = harness.run_for(1)
    assert decision.holding == "stopped by the autopilot's fence"
    assert decision.command.velocity_m_s[0] > 0


def test_disabling_in_flight_sends_zero_commands_first():
    harness = FollowerHarness()
    harness.run_for(1)
    harness.follower.set_enabled(False)
    decision = harness.run_for(0.1)
    assert (decision.engagement, decision.command) == (Engagement.RELEASED, Command())
    assert harness.run_for(0.5).engagement is Engagement.DISABLED


@pytest.mark.parametrize(
    "changes",
    [{"standoff_m": 3}, {"height_m": 2}, {"height_m": 60}, {"min_height_m": 49}, {"mode": "chase"}],
)
def test_settings_that_contradict_limits_are_rejected(changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        FollowerSettings.from_values(changes)


def build_float_tuples(limit, count):
    """Generate floats within ±`limit`, which pass validation, or arbitrary floats."""
    return st.tuples(*[st.floats(-limit, limit)] * count) | st.tuples(*[st.floats()] * count)


ATTITUDES = st.tuples(*[st.floats(-4, 4)] * 3).map(lambda angles: compute_quaternion(*angles))
MOTIONS = st.builds(
    Motion,
    build_float_tuples(500, 2),
    st.floats(),
    st.just(()),
    build_float_tuples(9, 2),
    st.floats(),
    st.just(()),
)
PERTURBATIONS = st.one_of(
    *(
        st.tuples(st.just(name), values)
        for name, values in {
            "position_m": build_float_tuples(150, 3),
            "velocity_m_s": build_float_tuples(30, 3),
            "attitude": ATTITUDES | build_float_tuples(1, 4),
            "gimbal_attitude": ATTITUDES | build_float_tuples(1, 4) | st.none(),
            "height_m": st.floats(0, 60) | st.floats() | st.none(),
            "box": build_float_tuples(640, 4).map(lambda box: Box(*box)) | st.none(),
            "bearing": build_float_tuples(1, 3)
            | ATTITUDES.map(lambda attitude: tuple(compute_rotation_matrix(attitude)[0])),
            "motion": MOTIONS,
            "state": st.sampled_from(State),
            "image_size": st.tuples(st.integers(0, 5000), st.integers(0, 5000)),
            "image_stamp": st.floats(),
            "telemetry_stamp": st.floats(),
            "now": st.floats(-1, 1) | st.floats(),
        }.items()
    )
)


@settings(max_examples=300, deadline=None)
@given(
    mode=st.sampled_from(["look", "follow", "overhead", "orbit"]),
    gimbal=st.booleans(),
    standoff_m=st.floats(5, 60),
    changes=st.lists(PERTURBATIONS, max_size=8),
)
def test_command_stays_within_limits_for_any_input(mode, gimbal, standoff_m, changes):
    overrides = {"standoff_m": standoff_m, "target_size_m": 2, "resume_radius_m": 100}
    harness = FollowerHarness(mode=mode, gimbal=gimbal, max_acceleration_m_s2=10, **overrides)
    harness.set_telemetry(gimbal_attitude=(0, 0, 0, 1))
    previous = harness.run_for(0.3)
    follower, telemetry, estimate, now = (
        harness.follower,
        harness.telemetry,
        harness.build_estimate(),
        harness.now,
    )
    stamps = {"image_stamp": estimate.stamp, "telemetry_stamp": telemetry.stamp}
    for name, value in changes:
        if name == "now":
            now += value
        elif name in stamps:
            stamps[name] = value
        elif hasattr(telemetry, name):
            telemetry = replace(telemetry, **{name: value})
        else:
            estimate = replace(estimate, **{name: value})
        for _ in range(3):
            now, stamps = now + STEP_S, {clock: stamp + STEP_S for clock, stamp in stamps.items()}
            follower.add_telemetry(replace(telemetry, stamp=stamps["telemetry_stamp"]), now)
            follower.add_estimate(replace(estimate, stamp=stamps["image_stamp"]), now)
            decision = follower.compute_decision(now)
            command, speed = decision.command, math.hypot(*decision.command.velocity_m_s)
            assert speed <= (0 if decision.holding or mode == "look" else 3 + 1e-9)
            assert abs(command.velocity_m_s[2]) <= 1 + 1e-6
            assert abs(command.yaw_rate_rad_s) <= math.radians(45)
            assert all(abs(rate) <= math.radians(60) for rate in command.gimbal_rates_rad_s or ())
            if not previous.holding:
                assert speed <= math.hypot(*previous.command.velocity_m_s) + 10 * 0.2 + 1e-9
            if speed:
                assert_within_bounds(command.velocity_m_s, follower._state.poses.newest)
            previous = decision


def assert_within_bounds(velocity, pose):
    heading = math.atan2(pose.body[1, 0], pose.body[0, 0])
    assert velocity[0] * math.cos(heading) + velocity[1] * math.sin(heading) >= -1 - 1e-6
    assert pose.height_m >= 5
    assert velocity[2] <= 1e-6 or pose.height_m < 50
    if (distance_m := math.hypot(*pose.position_m[:2])) > 100:
        assert np.dot(velocity[:2], pose.position_m[:2]) / distance_m <= 1e-6
