"""The simulated world, the follower in closed loop, and its response to faults."""

import csv
import json
import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
from straight_flight import StraightWorld, fly_with_defaults

from odonet_ros.following.follower import Follower
from odonet_ros.following.settings import FollowerSettings
from odonet_ros.following.vehicle import Command
from odonet_ros.simulation import metrics
from odonet_ros.simulation.closed_loop import simulate_flight
from odonet_ros.simulation.monte_carlo import score_flight
from odonet_ros.simulation.multicopter import SETPOINT_TIMEOUT_S
from odonet_ros.simulation.perception import GroundTruthPerception, TrackerPerception
from odonet_ros.simulation.scenario import Scenario
from odonet_ros.simulation.world import World

CAR, WALKER, CAR_FIXED_CAMERA, WALKER_FIXED_CAMERA = range(4)
MAX_HOVER_SPEED_M_S = 0.3  # the disturbance from gusts


def create_follower(world, **overrides):
    return Follower(FollowerSettings.from_values({**world.get_follower_settings(), **overrides}))


def fly_with_ground_truth(seed, seconds, **overrides):
    world = World(seed)
    follower = create_follower(world, **overrides)
    return list(
        simulate_flight(world, follower, GroundTruthPerception(0), seconds)
    ), follower.settings


def get_speed_m_s(sample):
    return math.hypot(*sample.velocity_m_s)


def test_vehicle_lags_and_tilts_during_acceleration():
    world = World(replace(Scenario.from_seed(CAR_FIXED_CAMERA), wind_m_s=(0, 0)))
    world.advance_time(Command((2, 0, 0)), 0.3)
    assert 0.3 < world.vehicle.velocity_m_s[0] < 1
    assert world.sample_telemetry().attitude != pytest.approx(
        World(world.scenario).vehicle.attitude, 0.1
    )
    world.advance_time(Command((2, 0, 0)), 8)
    assert world.vehicle.velocity_m_s == pytest.approx((2, 0, 0), abs=0.01)


@pytest.mark.parametrize("seed", [CAR, WALKER_FIXED_CAMERA])
def test_ground_truth_box_matches_rendered_target_until_occlusion(seed):
    world = World(seed)

    def compute_red_fraction():
        x, y = np.rint(world.get_view().project_points(world.get_target_position_m())).astype(int)
        blue, green, red = cv2.split(
            world.render_image()[y - 7 : y + 3, x - 4 : x + 4].astype(float)
        )
        return np.mean((red > 2 * green) & (red > 2 * blue))

    centre = world.get_view().project_points(world.get_target_position_m())
    assert world.get_target_box().centre == pytest.approx(centre, abs=4)
    assert compute_red_fraction() > 0.15
    flight = simulate_flight(world, create_follower(world), GroundTruthPerception(0), 30)
    while not next(flight).is_occluded:
        pass
    for _ in range(20):
        next(flight)
    assert world.get_target_box() is None
    assert compute_red_fraction() == 0


@pytest.mark.parametrize("seed", range(4))
def test_follower_keeps_framing_and_standoff_with_ground_truth_boxes(seed):
    flight, settings = fly_with_ground_truth(seed, 30)
    result = score_flight(flight, Scenario.from_seed(seed), settings, GroundTruthPerception(0))
    assert result["in_frame"] >= 0.98
    assert result["right_target"]
    assert result["broken_limits"] == []
    assert result["standoff_error"] < 0.15
    assert result["pointing_rms"] < result["pid_pointing_rms"]


@pytest.mark.parametrize("seed", [1022, 1034])
def test_fixed_camera_keeps_fast_car_in_frame_when_it_stops(seed):
    scenario = replace(Scenario.from_seed(seed), rangefinder=True, telemetry_delay_s=0)
    flight, settings = fly_with_ground_truth(scenario, 15)
    assert metrics.compute_in_frame_fraction(flight) == 1
    assert metrics.ends_on_correct_target(flight)
    assert metrics.find_limit_violations(flight, settings) == []


def test_fixed_camera_without_rangefinder_ends_on_fast_car_that_stops():
    flight, settings = fly_with_ground_truth(1022, 15)
    assert metrics.ends_on_correct_target(flight)
    assert metrics.find_limit_violations(flight, settings) == []


def test_occlusion_duration_matches_scenario():
    flight, _ = fly_with_ground_truth(replace(Scenario.from_seed(CAR), cover_s=3.0), 26)
    assert metrics.compute_longest_occlusion_s(flight) == pytest.approx(3.1, abs=0.15)


def test_overhead_mode_converges_above_target():
    scenario = replace(Scenario.from_seed(WALKER), standoff_m=3.0, height_m=12.0, cover_at_s=35.0)
    flight, settings = fly_with_ground_truth(scenario, 15, mode="overhead", standoff_m=0)
    last = flight[-1]
    assert math.dist(last.target_m[:2], last.view.position_m[:2]) < 1.5
    assert last.view.rotation[2, 0] < -0.99
    assert metrics.find_limit_violations(flight, settings) == []


@pytest.mark.parametrize("seed", [CAR, CAR_FIXED_CAMERA])
def test_vehicle_stops_at_geofence(seed):
    flight, settings = fly_with_ground_truth(seed, 15, max_distance_m=30)
    assert 26 < math.dist(flight[-1].view.position_m[:2], flight[0].view.position_m[:2]) < 30
    assert metrics.find_limit_violations(flight, settings) == []
    assert "stopped by max_distance_m" in {sample.decision.holding for sample in flight}


@pytest.mark.parametrize("gain_hz", [2, 10])
def test_yaw_does_not_oscillate_at_any_pointing_gain(gain_hz):
    world = StraightWorld(speed_m_s=0)
    world.vehicle.yaw_rad += 0.3
    settings = {"mode": "look", "pointing_gain_hz": gain_hz, "max_yaw_rate_deg_s": 90}
    flight = list(fly_with_defaults(world, 10, **settings))
    assert metrics.compute_pointing_rms_deg(flight[120:], both_axes=False) < 1


def test_simulation_uses_default_gains():
    assert not [name for name in World(CAR).get_follower_settings() if "gain" in name]


def test_barometer_drift_changes_true_height_but_not_reported_height():
    world = StraightWorld(barometer_drift_m=2, wind_m_s=(0, 0))
    world.advance_time(Command(), 30)
    telemetry = world.sample_telemetry()
    assert (world.height_m, telemetry.height_m) == pytest.approx((8, 10), abs=0.1)
    assert telemetry.rangefinder_height_m is None


@pytest.mark.parametrize("body_frame", [False, True])
def test_only_body_frame_gimbal_tilts_with_vehicle(body_frame):
    world = StraightWorld(gimbal=True, body_frame_gimbal=body_frame)
    before = world.get_view().rotation
    world.advance_time(Command((3, 0, 0)), 0.1)
    assert (abs(world.get_view().rotation - before).max() > 0.02) == body_frame


def test_metrics_detect_limit_violations():
    flight, _ = fly_with_ground_truth(CAR, 5)
    strict = FollowerSettings(min_height_m=30, min_standoff_m=40, max_distance_m=5)
    expected = {"max_speed_m_s", "min_height_m", "min_standoff_m", "max_distance_m"}
    assert set(metrics.find_limit_violations(flight, strict)) >= {
        *expected,
        "max_acceleration_m_s2",
    }


@pytest.mark.parametrize("fault", ["frozen camera", "stopped tracker", "lost telemetry"])
def test_input_failure_stops_vehicle(fault, monkeypatch):
    world, perception = (
        World(replace(Scenario.from_seed(CAR), latency_s=0.2)),
        GroundTruthPerception(0),
    )
    follower, estimates = create_follower(world), []

    def perceive_with_fault(world):
        if world.time_s < 5 or fault == "lost telemetry":
            estimates.append(perception(world))
        elif fault == "stopped tracker":
            return None
        return estimates[-1]

    flight = []
    for sample in simulate_flight(world, follower, perceive_with_fault, 9):
        flight.append(sample)
        if fault == "lost telemetry" and sample.time_s >= 5:
            monkeypatch.setattr(follower, "add_telemetry", lambda *_: None)
    assert get_speed_m_s(flight[100]) > 5
    assert {sample.decision.command.velocity_m_s for sample in flight[110:]} == {(0, 0, 0)}
    assert get_speed_m_s(flight[-1]) < MAX_HOVER_SPEED_M_S


def test_frozen_image_with_new_timestamps_stops_vehicle(tracker, monkeypatch):
    world, perception = World(CAR), TrackerPerception(tracker)
    flight = []
    for sample in simulate_flight(world, create_follower(world), perception, 6):
        flight.append(sample)
        if sample.time_s >= 3:
            monkeypatch.setattr(world, "render_image", lambda: perception.image)
    assert get_speed_m_s(flight[60]) > 3
    assert {sample.decision.holding for sample in flight[71:]} == {"the picture is frozen"}
    assert get_speed_m_s(flight[-1]) < MAX_HOVER_SPEED_M_S


def test_vehicle_stops_after_setpoint_timeout():
    world = World(CAR)
    assert (
        get_speed_m_s(
            list(simulate_flight(world, create_follower(world), GroundTruthPerception(0), 5))[-1]
        )
        > 5
    )
    world.advance_time(None, SETPOINT_TIMEOUT_S - 0.1)
    assert get_speed_m_s(world.vehicle) > 5
    world.advance_time(None, 4)
    assert get_speed_m_s(world.vehicle) < MAX_HOVER_SPEED_M_S


def test_demo_writes_metrics_traces_video_and_plot(odonet, tmp_path):
    odonet("demo", "--follow", "--flights", 2, "--seed", 2, "--seconds", 2, "--out", tmp_path)
    flights = json.loads((tmp_path / "flights.json").read_text())
    assert [flight["seed"] for flight in flights] == [2, 3]
    for flight in flights:
        assert (flight["in_frame"], flight["right_target"]) == (1, True)
        assert flight["limit_violations"] == 0
        assert 0 < flight["pointing_rms"] < 3
        assert 0 < flight["pid_pointing_rms"] != flight["true_box_pid_pointing_rms"]
    with (tmp_path / "traces" / "3.csv").open() as file:
        trace = list(csv.DictReader(file))
    assert (len(trace), trace[-1]["time_s"], trace[-1]["state"]) == (20, "1.9", "tracking")
    assert cv2.VideoCapture(str(tmp_path / "demo.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 20
    assert cv2.imread(str(tmp_path / "demo.png")).shape == (500, 1100, 3)
