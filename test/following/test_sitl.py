"""The follower on ArduCopter firmware. Set ODONET_ARDUPILOT_SITL to a SITL binary to run it.

With `-s`, each test prints its measurements. Distances are the simulator's ground truth.
"""

import math
import os
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest

pytest.importorskip("pymavlink")

from sitl_autopilot import (
    GUIDED,
    HOME_ALTITUDE_M,
    HOME_LATITUDE_DEG,
    HOME_LONGITUDE_DEG,
    LOITER,
    ArduCopter,
    build_gimbal_parameters,
    convert_to_local,
    mav,
)
from sitl_flight import CAMERA_PITCH_DEG, HEIGHT_M, STANDOFF_M, Flight, SyntheticCamera, Walker

from odonet_ros.following.autopilot import timing
from odonet_ros.following.settings import SIMULATION_PROFILE
from odonet_ros.following.vehicle import Engagement
from odonet_ros.simulation.metrics import score_position

BINARY = os.environ.get("ODONET_ARDUPILOT_SITL", "")
pytestmark = pytest.mark.skipif(not BINARY, reason="ODONET_ARDUPILOT_SITL names no Copter binary")

FOLLOW_DURATION_S = 50  # 72 m of walking, within the default max_distance_m
SERVO_GIMBAL, BRUSHLESS_GIMBAL = 1, 7
STATIONARY = 0.0, 0.0


@pytest.fixture
def start_flight(tmp_path, monkeypatch):
    """Return a function that boots a vehicle, with the follower running from the start."""
    with ExitStack() as stack:

        def start(parameters=None, mount_type=None, **settings):
            gimbal_parameters = build_gimbal_parameters(mount_type) if mount_type else {}
            directory = Path(mkdtemp(dir=tmp_path))
            autopilot = ArduCopter(BINARY, directory, gimbal_parameters | (parameters or {}))
            stack.enter_context(closing(autopilot)).start_streams()
            monkeypatch.setattr(timing, "monotonic", lambda: autopilot.time_s)
            flight = Flight(autopilot, gimbal=bool(mount_type), **settings)
            stack.enter_context(closing(flight.link.port))
            return flight

        yield start


def assert_standoff_is_kept(flight, records):
    """Check every control cycle from the hand-over on, with no settling time."""
    standoffs_m = np.array([record.standoff_m for record in records])
    errors = [
        record.decision.range_m / np.linalg.norm(record.to_target_m) - 1
        for record in records
        if record.decision.range_m
    ]
    print(
        f"\nstand-off {standoffs_m.min():.1f} to {standoffs_m.max():.1f} m,"
        f" final {standoffs_m[-1]:.1f} m; range error up to {np.abs(errors).max():.0%};"
        f" longest cycle {np.diff([record.ground_truth.time_s for record in records]).max():.2f} s"
    )
    assert records[-1].decision.engagement is Engagement.ACTIVE, records[-1].decision.holding
    assert standoffs_m.min() >= flight.follower.settings.min_standoff_m
    assert np.abs(standoffs_m / STANDOFF_M - 1).max() <= 0.15


def compute_heading_deg(rotation):
    return math.degrees(math.atan2(rotation[0, 0], rotation[1, 0]))


def compute_rotation_deg(records, name):
    """Return the clockwise yaw of `body` or `camera_mount` over `records`."""
    headings_deg = [compute_heading_deg(getattr(record.ground_truth, name)) for record in records]
    return np.unwrap(headings_deg, period=360)[-1] - headings_deg[0]


@pytest.mark.parametrize("slope", [0.0, 0.08, -0.08])
def test_standoff_on_slope(start_flight, slope):
    flight = start_flight()
    flight.take_off()
    flight.start_following(Walker(northward_slope=slope))
    assert_standoff_is_kept(flight, flight.run_for(FOLLOW_DURATION_S))


@pytest.mark.parametrize("drift_m", [2.0, -2.0])
def test_standoff_after_barometer_drift_before_arming(start_flight, drift_m):
    flight = start_flight()
    flight.wait_for_position()
    flight.autopilot.set_parameter("SIM_BARO_DRIFT", drift_m / 20)
    flight.run_for(20)
    flight.autopilot.set_parameter("SIM_BARO_DRIFT", 0)
    flight.run_for(5)
    flight.take_off()
    flight.start_following(Walker())
    assert_standoff_is_kept(flight, flight.run_for(FOLLOW_DURATION_S))


@pytest.mark.parametrize("drift_m", [2.0, -2.0])
def test_standoff_during_barometer_drift_in_flight(start_flight, drift_m):
    flight = start_flight()
    flight.take_off()
    flight.start_following(Walker())
    flight.autopilot.set_parameter("SIM_BARO_DRIFT", drift_m / 30)
    records = flight.run_for(30)
    flight.autopilot.set_parameter("SIM_BARO_DRIFT", 0)
    assert_standoff_is_kept(flight, records + flight.run_for(FOLLOW_DURATION_S - 30))


def test_standoff_with_distant_ekf_origin_and_home_moved_in_flight(start_flight):
    flight = start_flight()
    autopilot = flight.autopilot
    latitude, longitude = round(HOME_LATITUDE_DEG * 1e7), round(HOME_LONGITUDE_DEG * 1e7)

    def set_origin():
        altitude_mm = (HOME_ALTITUDE_M - 40) * 1000
        autopilot.mav.set_gps_global_origin_send(1, latitude + 10_000, longitude, altitude_mm)

    flight.run_until(lambda: "GPS_GLOBAL_ORIGIN" in autopilot.messages, retry=set_origin)
    assert autopilot.messages["GPS_GLOBAL_ORIGIN"].altitude == (HOME_ALTITUDE_M - 40) * 1000
    flight.take_off()
    flight.start_following(Walker())
    records = flight.run_for(15)
    home = latitude, longitude, autopilot.messages["HOME_POSITION"].altitude / 1000 + 3
    autopilot.mav.command_int_send(1, 1, 0, mav.MAV_CMD_DO_SET_HOME, 0, 0, 0, 0, 0, 0, *home)
    records += flight.run_for(15)
    assert autopilot.messages["HOME_POSITION"].altitude / 1000 == pytest.approx(home[2], abs=0.1)
    errors_m = [record.telemetry.height_m - record.ground_truth.position_m[2] for record in records]
    assert np.abs(errors_m).max() < 0.5
    assert_standoff_is_kept(flight, records)


@pytest.mark.parametrize("mount_type", [SERVO_GIMBAL, BRUSHLESS_GIMBAL])
def test_standoff_with_gimbal(start_flight, mount_type):
    flight = start_flight(mount_type=mount_type)
    flight.take_off()
    walker = Walker()
    flight.start_following(walker)
    walker.start_s += 10
    hover = flight.run_for(12)
    assert np.ptp([record.standoff_m for record in hover]) < 1.5
    assert_standoff_is_kept(flight, hover + flight.run_for(FOLLOW_DURATION_S - 2))


def score_geodetic_position(record):
    """Score the reported latitude and longitude, and the height relative to the vehicle."""
    target = record.decision.target
    offset_m = convert_to_local(*target.geodetic[:3]) - record.ground_truth.position_m
    offset_m[2], covariance_m2 = target.offset_m[2], target.geodetic.covariance_m2
    reported = replace(target, offset_m=offset_m, position_covariance_m2=covariance_m2)
    return score_position(reported, record.to_target_m)


def measure_positions(start_flight, has_unknown_geometry):
    """Return the median error and the ellipse's coverage over eight flights of 30 s."""
    scores = []
    for seed in range(8):
        flight, random = start_flight(), np.random.default_rng(seed)
        slope, drift_m, height_m = random.uniform((-0.1, -2, 1.55), (0.1, 2, 1.9))
        walker = Walker(northward_slope=slope)
        if has_unknown_geometry:
            walker.size_m = *walker.size_m[:2], height_m
            flight.camera = SyntheticCamera(CAMERA_PITCH_DEG, random.uniform(-1.5, 1.5, 3))
        flight.take_off()
        flight.start_following(walker)
        flight.autopilot.set_parameter("SIM_BARO_DRIFT", drift_m / 30)
        records = [record for record in flight.run_for(30) if record.decision.target]
        assert len(records) > 300
        scores.append(np.array(list(map(score_geodetic_position, records))))
        print(f"\nslope {slope:+.0%}, drift {drift_m:+.1f} m: {np.median(scores[-1][:, 0]):.1%}")
    errors, is_covered = np.concatenate(scores).T
    print(f"all: median error {np.median(errors):.1%}, {is_covered.mean():.1%} in the ellipse")
    return np.median(errors), is_covered.mean()


def test_geodetic_position_is_accurate_with_slope_and_drift(start_flight):
    median_error, coverage = measure_positions(start_flight, has_unknown_geometry=False)
    assert median_error <= 0.05
    assert coverage >= 0.9


def test_ellipse_covers_unknown_target_height_and_mounting_error(start_flight):
    _, coverage = measure_positions(start_flight, has_unknown_geometry=True)
    assert coverage >= 0.9


def test_rangefinder_and_terrain_heights_match_ground_truth(start_flight):
    flight = start_flight({"RNGFND1_TYPE": 100, "RNGFND1_MAX": 40, "TERRAIN_ENABLE": 1})
    flight.autopilot.send_command(
        mav.MAV_CMD_SET_MESSAGE_INTERVAL, mav.MAVLINK_MSG_ID_TERRAIN_REQUEST, 500_000
    )
    flight.take_off()
    flight.start_following(Walker())
    records = flight.run_for(20)
    for name in ("rangefinder_height_m", "terrain_height_m"):
        errors_m = [getattr(r.telemetry, name) - r.ground_truth.position_m[2] for r in records]
        assert np.abs(errors_m).max() < 0.5, name
    assert_standoff_is_kept(flight, records)


@pytest.mark.parametrize("settings", [{}, SIMULATION_PROFILE], ids=["default", "simulation"])
def test_pointing_settles_without_oscillation(start_flight, settings):
    flight = start_flight(mode="look", **settings)
    flight.take_off()
    flight.start_following(Walker(origin_m=(10.0, 17.0), velocity_m_s=STATIONARY))
    flight.run_for(5)
    error_deg = np.abs([record.pointing_error_deg for record in flight.run_for(5)]).max()
    print(f"\npointing error up to {error_deg:.2f}° from 5 s after a step of 30°")
    assert error_deg < 1


def test_follower_leaves_guided_take_off_and_go_to_undisturbed(start_flight):
    flight = start_flight()
    autopilot, flight.walker = flight.autopilot, Walker()
    flight.follower.set_enabled(True)
    flight.take_off()
    assert flight.decision.engagement is Engagement.ACTIVE
    autopilot.set_mode(LOITER)
    flight.run_for(1)
    assert flight.decision.holding.startswith("the pilot took over")
    autopilot.set_mode(GUIDED)
    position_only = 0b1111_1111_1000
    autopilot.mav.set_position_target_local_ned_send(
        0, 1, 1, mav.MAV_FRAME_LOCAL_OFFSET_NED, position_only, 0, 30, *[0] * 9
    )
    start_m, end_m = (
        record.ground_truth.position_m
        for record in (flight.run_for(0.01)[0], flight.run_for(20)[-1])
    )
    print(f"\ngo-to of 30 m moved {end_m[0] - start_m[0]:.1f} m")
    assert end_m[0] - start_m[0] == pytest.approx(30, abs=1)
    assert end_m[2] == pytest.approx(HEIGHT_M, abs=1.5)


@pytest.mark.parametrize(
    ("parameters", "settings", "expected"),
    [
        ({"FENCE_ENABLE": 1, "FENCE_RADIUS": 30}, {}, "autopilot's fence"),
        ({}, {"max_distance_m": 30}, "max_distance_m"),
    ],
    ids=["autopilot", "follower"],
)
def test_stop_at_fence_is_explained(start_flight, parameters, settings, expected):
    flight = start_flight(parameters, **settings)
    flight.take_off()
    flight.start_following(Walker())
    assert not any(expected in record.decision.holding for record in flight.run_for(12))
    flight.run_for(14)
    records = flight.run_for(4)
    assert 26 < records[-1].ground_truth.position_m[1] < 30
    assert all(expected in record.decision.holding for record in records)


def test_gimbal_turns_with_vehicle_after_takeover(start_flight):
    flight = start_flight(mount_type=BRUSHLESS_GIMBAL)
    flight.take_off()
    flight.start_following(Walker(velocity_m_s=(1.5, 0.0)))
    flight.run_for(6)
    flight.autopilot.set_mode(LOITER)
    flight.run_for(2)
    flight.autopilot.set_sticks(yaw_us=1600)
    records = flight.run_for(2)
    flight.autopilot.set_sticks()
    records += flight.run_for(2)
    body_deg, camera_deg = (
        compute_rotation_deg(records, name) for name in ("body", "camera_mount")
    )
    print(f"\nvehicle turned {body_deg:.0f}°, camera {camera_deg:.0f}°")
    assert body_deg > 45
    assert camera_deg == pytest.approx(body_deg, abs=2)


def test_gimbal_stops_when_follower_dies(start_flight):
    flight = start_flight(mount_type=BRUSHLESS_GIMBAL, mode="look")
    flight.take_off()
    flight.start_following(Walker(origin_m=(-10.0, 20.0), velocity_m_s=(4.5, 0.0)))
    flight.run_for(3)
    assert compute_rotation_deg(flight.run_for(1), "camera_mount") > 10
    flight.is_follower_alive = False
    rotation_deg = compute_rotation_deg(flight.run_for(4), "camera_mount")
    print(f"\ncamera turned {rotation_deg:.1f}° after the last command")
    assert abs(rotation_deg) < 2


def test_ekf_failsafe_is_named_as_release_cause(start_flight):
    flight = start_flight()
    flight.take_off()
    flight.start_following(Walker(velocity_m_s=STATIONARY))
    flight.autopilot.set_parameter("SIM_GPS1_ENABLE", 0)
    flight.run_until(lambda: flight.decision.engagement is Engagement.RELEASED)
    flight.run_for(1)
    print(f"\n{flight.decision.holding}")
    assert flight.decision.holding.startswith("autopilot failsafe (EKF Failsafe")


@pytest.mark.parametrize("guided_options", [0, 4])
def test_yaw_stick_is_reported_only_if_it_overrides(start_flight, guided_options):
    flight = start_flight({"GUID_OPTIONS": guided_options}, mode="look")
    flight.take_off()
    flight.start_following(Walker(velocity_m_s=STATIONARY))
    flight.autopilot.set_sticks(yaw_us=1560)
    records = flight.run_for(1)
    is_overridden = compute_rotation_deg(records, "body") > 5
    assert is_overridden == (guided_options == 0)
    assert ("yaw stick" in flight.decision.holding) == is_overridden
    flight.autopilot.set_sticks()
    assert flight.run_for(3)[-1].decision.holding == ""
