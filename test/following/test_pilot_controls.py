"""The RC switch, changes of settings in flight, and the orbit mode."""

import math
from itertools import islice

import numpy as np
import pytest
from follower_harness import STEP_S, FollowerHarness
from hypothesis import given
from hypothesis import strategies as st
from straight_flight import STANDOFF_M, StraightWorld, fly_with_defaults

from odonet_ros.errors import InputError
from odonet_ros.following.autopilot.rc_switch import RcSwitch
from odonet_ros.following.follower import Follower
from odonet_ros.following.settings import FollowerSettings
from odonet_ros.following.vehicle import Command, Engagement
from odonet_ros.geometry.rotations import compute_azimuth
from odonet_ros.simulation.closed_loop import simulate_flight
from odonet_ros.simulation.metrics import compute_in_frame_fraction, find_limit_violations
from odonet_ros.simulation.perception import NoisyPerception

OFF, MIDDLE, ON, NO_SIGNAL = [0, 1000], [0, 1500], [0, 2000], None


def change_settings(follower, **changes):
    settings = FollowerSettings.from_values(follower.settings.model_dump() | changes)
    follower.check_settings(settings)
    follower.set_settings(settings)


@pytest.mark.parametrize(
    ("readings", "expected_edges"),
    [
        ([OFF, ON, ON, OFF, OFF, MIDDLE, ON], [True, False, True]),
        ([ON, ON], []),
        ([OFF, MIDDLE, OFF], []),
        ([OFF, NO_SIGNAL, ON], []),
        ([OFF, [0, 65535], ON], []),
        ([OFF, [2000], ON], []),
        ([ON, NO_SIGNAL, ON], []),
        ([ON, NO_SIGNAL, OFF], [False]),
    ],
)
def test_rc_switch_reports_only_movements(readings, expected_edges):
    edges = map(RcSwitch(channel=2).detect_edge, readings)
    assert [edge for edge in edges if edge is not None] == expected_edges


@given(st.lists(st.lists(st.integers(0, 3000), max_size=18)))
def test_channel_zero_never_switches(readings):
    assert set(map(RcSwitch(channel=0).detect_edge, readings)) <= {None}


@pytest.mark.parametrize(
    ("changes", "expected_m_s"),
    [({"max_speed_m_s": 1}, 1), ({"mode": "look"}, 0), ({"standoff_m": 30}, -1)],
)
def test_change_in_flight_respects_acceleration_limit(changes, expected_m_s):
    harness = FollowerHarness(gimbal=True)
    harness.set_telemetry(gimbal_attitude=(0, 0, 0, 1))
    east_m_s = [harness.run_for(2.5).command.velocity_m_s[0]]
    change_settings(harness.follower, **changes)
    east_m_s += [harness.run_for(STEP_S).command.velocity_m_s[0] for _ in range(60)]
    assert (east_m_s[0], east_m_s[-1]) == pytest.approx((3, expected_m_s))
    assert np.abs(np.diff(east_m_s)).max() == pytest.approx(1.5 * STEP_S)


@pytest.mark.parametrize("changes", [{"mode": "overhead"}, {"standoff_m": 8}, {"height_m": 40}])
def test_geometry_outside_view_of_fixed_camera_is_rejected(changes):
    harness = FollowerHarness(standoff_m=20)
    harness.run_for(0.5)
    with pytest.raises(InputError, match="the fixed camera sees -37 to 37 deg"):
        change_settings(harness.follower, **changes)
    change_settings(harness.follower, standoff_m=15, mode="orbit")


def test_change_of_settings_does_not_undo_release():
    harness = FollowerHarness(standoff_m=15)
    harness.run_for(0.5)
    harness.follower.release_control("the RC switch is off")
    change_settings(harness.follower, mode="orbit")
    decision = harness.run_for(0.5)
    assert (decision.engagement, decision.command) == (Engagement.RELEASED, Command())
    assert decision.holding == "the RC switch is off; enable it again"


@pytest.mark.parametrize(("gap_s", "stale_estimate_count"), [(0, 1), (1.5, 0), (1.5, 1)])
def test_enabling_after_slow_selection_follows_new_target(gap_s, stale_estimate_count):
    harness = FollowerHarness()
    harness.follower.set_enabled(False)
    harness.run_for(0.5)
    harness.run_for(gap_s + STEP_S, images=False)  # the tracker is busy with the selection
    harness.follower.set_enabled(True)
    for _ in range(stale_estimate_count):
        harness.run_for(STEP_S)
    harness.estimate_fields = {"target_id": 2}
    assert harness.run_for(0.5).command.velocity_m_s[0] > 0


def test_target_of_a_tracker_that_restarts_after_enabling_is_not_followed():
    harness = FollowerHarness()
    harness.follower.set_enabled(False)
    harness.run_for(0.5)
    harness.follower.set_enabled(True)
    harness.run_for(1.5, images=False)
    harness.estimate_fields = {"target_id": 2}
    assert "another target" in harness.run_for(STEP_S).holding


@pytest.mark.parametrize(
    ("gimbal", "walker_m_s", "orbit_m_s", "expected_deg"),
    [(True, 0, 2, (130, 145)), (False, 0.8, -10, (-200, -120))],
)
def test_orbit_keeps_standoff_view_and_limits(gimbal, walker_m_s, orbit_m_s, expected_deg):
    world = StraightWorld(speed_m_s=walker_m_s, gimbal=gimbal)
    flight = list(fly_with_defaults(world, 25, mode="orbit", orbit_speed_m_s=orbit_m_s))
    azimuths_rad = np.unwrap([compute_azimuth(s.target_m - s.view.position_m) for s in flight])
    assert expected_deg[0] < math.degrees(azimuths_rad[-1] - azimuths_rad[0]) < expected_deg[1]
    assert max(abs(sample.standoff_m / STANDOFF_M - 1) for sample in flight) < 0.15
    assert not any(sample.decision.holding for sample in flight[20:])
    assert compute_in_frame_fraction(flight) == 1
    assert find_limit_violations(flight, FollowerSettings()) == []


def test_change_to_overhead_keeps_target_in_view_of_gimbal():
    world = StraightWorld(speed_m_s=0, gimbal=True)
    follower = Follower(FollowerSettings.from_values(world.get_follower_settings()))
    samples = simulate_flight(world, follower, NoisyPerception(), 16)
    flight = list(islice(samples, 20))
    change_settings(follower, mode="overhead")
    flight += samples
    assert compute_in_frame_fraction(flight) == 1
    assert flight[-1].standoff_m < 1
