"""The target's position in the world: when it is reported, under zoom, and in WGS 84."""

import math
from dataclasses import replace

import numpy as np
import pytest
from follower_harness import LOST, STEP_S, FollowerHarness
from hypothesis import given
from hypothesis import strategies as st

from odonet_ros.following.geodesy import GeodeticPosition, GeodeticReference, build_covariance
from odonet_ros.following.vehicle import Engagement
from odonet_ros.geometry import Box

EQUATOR = GeodeticPosition(0.0, 30.0, 110.0, build_covariance(2, 3))
METRES_PER_DEGREE_AT_EQUATOR = 111_319.49, 110_574.28  # east, north


def test_disabled_follower_reports_target_in_autopilot_frame_and_wgs84():
    harness = FollowerHarness()
    harness.follower.set_enabled(False)
    reference = GeodeticReference((0, 0, 10), EQUATOR)
    harness.set_telemetry(frame_offset_m=(1, 2, 3), geodetic_reference=reference)
    for step in range(100):
        harness.target_m = 20, step * STEP_S, 0
        decision = harness.run_for(STEP_S)
    target = decision.target
    assert decision.engagement is Engagement.DISABLED
    assert target.position_m == pytest.approx((19, 2.95, -3), abs=0.3)
    assert target.velocity_m_s == pytest.approx((0, 1, 0), abs=0.1)
    offset_deg = target.geodetic.longitude_deg - 30, target.geodetic.latitude_deg
    offset_m = np.multiply(offset_deg, METRES_PER_DEGREE_AT_EQUATOR)
    assert offset_m == pytest.approx(target.offset_m[:2], abs=0.01)
    assert target.geodetic.altitude_m == pytest.approx(100, abs=0.2)
    vehicle_m2 = target.geodetic.covariance_m2 - target.position_covariance_m2
    assert vehicle_m2 == pytest.approx(np.diag([4, 4, 9]))


@pytest.mark.parametrize(
    ("duration_s", "inputs", "estimate"),
    [(STEP_S, {}, LOST), (0.5, {"images": False}, {}), (0.5, {"telemetry": False}, {})],
)
def test_lost_or_stale_target_is_not_reported(duration_s, inputs, estimate):
    harness = FollowerHarness()
    assert harness.run_for(0.5).target
    harness.estimate_fields = estimate
    assert harness.run_for(duration_s, **inputs).target is None


@pytest.mark.parametrize("zooms", [[3] * 40, np.geomspace(1, 4, 40), [0.5] * 40])
def test_zoom_changes_neither_range_nor_velocity(zooms):
    harness = FollowerHarness(field_of_view_deg=0, start_range_m=20)  # only the size gives a range
    harness.target_m = 20, 0, 10
    for zoom in [1] * 20 + list(zooms):
        harness.run_for(STEP_S, images=False)
        box = Box.from_centre(320, 240, 32 * zoom, 32 * zoom)
        estimate = replace(harness.build_estimate(), box=box, bearing=(0, 0, 1))
        harness.follower.add_estimate(estimate, harness.now, (zoom / 2, zoom * 2 / 3))
        decision = harness.follower.compute_decision(harness.now)
        assert decision.range_m == pytest.approx(20, abs=0.01)
        assert decision.target.velocity_m_s == pytest.approx((0, 0, 0), abs=0.01)


def test_vertical_binning_does_not_change_the_range():
    harness = FollowerHarness(field_of_view_deg=0, start_range_m=20)
    harness.target_m = 20, 0, 10
    for binning in [1] * 20 + [2] * 40:
        harness.run_for(STEP_S, images=False)
        box, size = Box.from_centre(320, 240 / binning, 32, 32 / binning), (640, 480 // binning)
        estimate = replace(harness.build_estimate(), box=box, bearing=(0, 0, 1), image_size=size)
        harness.follower.add_estimate(estimate, harness.now, (1 / 2, 2 / 3))
        assert harness.follower.compute_decision(harness.now).range_m == pytest.approx(20, abs=0.01)


@given(st.floats(-90, 90), st.floats(-180, 180), st.floats(-500, 500), st.floats(-500, 500))
def test_offset_is_great_circle_distance_anywhere_on_earth(latitude, longitude, east_m, north_m):
    origin = GeodeticPosition(latitude, longitude, math.nan, np.eye(3))
    position = GeodeticReference((0, 0, 0), origin).convert_position(
        np.array([east_m, north_m, 0]), np.eye(3)
    )
    points = [
        np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
        for lat, lon in np.radians([origin[:2], position[:2]])
    ]
    expected_m = pytest.approx(math.hypot(east_m, north_m), rel=0.01, abs=0.2)
    assert 6_371_000 * math.dist(*points) == expected_m
    assert abs(position.longitude_deg) <= 180
    assert math.isnan(position.altitude_m)


@pytest.mark.parametrize(
    "changes",
    [
        {"longitude_deg": 0},
        {"latitude_deg": 91},
        {"latitude_deg": math.nan},
        {"covariance_m2": build_covariance(math.nan, 1)},
        {"covariance_m2": -np.eye(3)},
    ],
)
def test_unset_or_corrupt_satellite_position_is_invalid(changes):
    assert EQUATOR.is_valid
    assert not EQUATOR._replace(**changes).is_valid
