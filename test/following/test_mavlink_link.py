"""The mavlink link against fake autopilots, on a simulated clock and without ROS."""

import math
from dataclasses import replace

import fake_vehicles
import numpy as np
import pytest

pytest.importorskip("pymavlink")

from fake_vehicles import STOP, MavlinkVehicle, compute_frd_to_ned

from odonet_ros.following.autopilot import timing
from odonet_ros.following.engagement import Handover
from odonet_ros.following.mavlink.autopilot_link import MavlinkLink
from odonet_ros.following.vehicle import Command, Decision, Engagement
from odonet_ros.geometry.rotations import compute_rotation_matrix

TIME_STEP_S = 0.02
FOLLOWING = Decision(Engagement.ACTIVE, Command((1.0, 0.0, 0.0)))
POINTING = Decision(Engagement.ACTIVE, Command(gimbal_rates_rad_s=(0.05, 0.1)))
RELEASED = Decision(Engagement.RELEASED)
LEVEL, YAW_LOCK, VEHICLE_FRAME, EARTH_FRAME = 4 | 8, 16, 32, 64


class LinkHarness:
    """Packets pass in memory, so that results do not depend on the scheduler."""

    def __init__(self, monkeypatch, is_px4, has_gimbal):
        self.time_s, self.telemetry, self.handover = 100.0, [], Handover()
        monkeypatch.setattr(timing, "monotonic", lambda: self.time_s)
        monkeypatch.setattr(fake_vehicles, "get_uptime_s", lambda: self.time_s - 50)
        self.vehicle = MavlinkVehicle(is_px4)
        self.vehicle.close()
        self.mav, uplink, self._downlink = self.vehicle.peer.mav, [], []
        self.vehicle.peer.write = self._downlink.append
        self.vehicle.peer.read = lambda: self.mav.parse_buffer(pop_bytes(uplink)) or []
        self.write, self.close = uplink.append, lambda: None
        monkeypatch.setattr("pymavlink.mavutil.mavlink_connection", lambda _: self)
        address = self.vehicle.peer.address
        self.link = MavlinkLink(address, 1, has_gimbal, lambda: self.time_s, self._on_telemetry)

    def recv(self, _):
        return pop_bytes(self._downlink)

    def run_for(self, duration_s, decision=None, on_step=lambda: None):
        """Return the latest telemetry."""
        for _ in range(round(duration_s / TIME_STEP_S)):
            self.time_s += TIME_STEP_S
            on_step()
            self.vehicle.publish_state()
            self.link.update_readings()
            self.link.send_decision(decision or Decision(Engagement.DISABLED))
            self.vehicle.receive_messages()
        return self.telemetry[-1]

    def collect_setpoints(self, duration_s, decision):
        self.vehicle.setpoints.clear()
        self.run_for(duration_s, decision)
        return set(self.vehicle.setpoints)

    def _on_telemetry(self, telemetry):
        self.telemetry.append(telemetry)
        self.handover.update_mode(telemetry.in_external_mode, telemetry.mode_exit_cause)


def pop_bytes(packets):
    data = b"".join(packets)
    packets.clear()
    return data


def compute_optical_axis(telemetry):
    return compute_rotation_matrix(telemetry.gimbal_attitude)[:, 0]


@pytest.fixture
def connect(monkeypatch):
    def create_harness(is_px4=False, has_gimbal=False, **autopilot_parameters):
        harness = LinkHarness(monkeypatch, is_px4, has_gimbal)
        harness.vehicle.autopilot_parameters |= autopilot_parameters
        harness.vehicle.handed_over = True
        harness.handover.set_ready()
        assert harness.run_for(0.3).in_external_mode
        return harness

    return create_harness


@pytest.mark.parametrize(("is_px4", "expected"), [(False, set()), (True, {STOP})])
def test_released_link_stops_vehicle_then_streams_only_to_px4(connect, is_px4, expected):
    harness = connect(is_px4)
    harness.run_for(0.1, FOLLOWING)
    assert harness.collect_setpoints(1.1, RELEASED) == {STOP}
    assert harness.collect_setpoints(0.5, RELEASED) == expected


def test_link_sends_nothing_when_ardupilot_returns_to_guided_after_takeover(connect):
    harness = connect()
    harness.run_for(0.1, FOLLOWING)
    harness.vehicle.handed_over = False
    harness.run_for(0.1, RELEASED)
    harness.vehicle.handed_over = True
    assert harness.collect_setpoints(0.5, RELEASED) == set()


def test_active_link_sends_zeros_to_ardupilot_only_after_its_first_command(connect):
    harness, holding = connect(), Decision(Engagement.ACTIVE, holding="the target is lost")
    assert harness.collect_setpoints(0.5, holding) == set()
    harness.run_for(0.1, FOLLOWING)
    harness.run_for(2, holding)
    assert harness.collect_setpoints(0.5, holding) == {STOP}


@pytest.mark.parametrize("landed_state", [0, 1, 3], ids=["undefined", "on ground", "take-off"])
def test_vehicle_is_not_handed_over_until_take_off_ends(connect, landed_state):
    harness = connect()
    harness.vehicle.landed_state = landed_state
    assert not harness.run_for(0.1).in_external_mode
    harness.vehicle.landed_state = 2
    assert harness.run_for(0.1).in_external_mode


@pytest.mark.parametrize(
    ("text_before", "changes", "text_after", "expected"),
    [
        ("", {}, "", "the pilot took over"),
        ("", {"armed": False}, "", "the vehicle disarmed"),
        ("", {"handed_over": True, "landed_state": 1}, "", "the vehicle landed"),
        ("", {"is_failsafe": True}, "", "autopilot failsafe"),
        ("", {"is_failsafe": True}, "EKF Failsafe", "autopilot failsafe (EKF Failsafe)"),
        ("Circle fence breached", {}, "", "autopilot failsafe (Circle fence breached)"),
        ("Radio Failsafe Cleared", {}, "", "the pilot took over"),
    ],
)
def test_release_reason_names_cause_of_mode_exit(
    connect, text_before, changes, text_after, expected
):
    harness = connect()
    harness.mav.statustext_send(2, text_before.encode())
    harness.run_for(0.1)
    vars(harness.vehicle).update({"handed_over": False} | changes)
    harness.run_for(0.2)
    harness.mav.statustext_send(2, text_after.encode())
    harness.run_for(2.5)
    harness.mav.statustext_send(2, b"Battery Failsafe")  # too late to be the cause
    harness.run_for(0.1)
    assert harness.handover.reason == f"{expected}; enable it again"


def test_take_off_during_link_outage_counts_as_height(connect):
    harness = connect()
    harness.vehicle.armed = False
    assert harness.run_for(0.1).height_m == 0
    harness.time_s += 20
    harness.mav.local_position_ned_send(70_400, 1, 2, -19, 0, 0, 0)  # before the next heartbeat
    harness.link.update_readings()
    assert harness.link.readings.height_m.fresh == pytest.approx(12)


def test_earlier_failsafe_is_not_the_cause_of_a_takeover(connect):
    harness = connect()
    harness.vehicle.is_failsafe = True
    harness.run_for(2.5)
    harness.vehicle.handed_over = False
    assert harness.run_for(0.1).mode_exit_cause == "the pilot took over"


def test_failsafe_is_reported_after_position_is_lost(connect):
    harness = connect(is_px4=True)
    harness.vehicle.streams.remove(32)
    harness.run_for(1)
    harness.vehicle.handed_over, harness.vehicle.is_failsafe = False, True
    assert harness.run_for(0.1).position_age_s > 1
    assert harness.handover.reason.startswith("autopilot failsafe")


@pytest.mark.parametrize(
    ("distance_cm", "orientation", "quality", "nose_up_deg", "expected_m"),
    [
        (1000, 25, 0, 0, 10.0),
        (1000, 25, 80, 30, 8.660),
        (1000, 25, 1, 0, None),
        (1000, 0, 0, 0, None),
        (1000, 25, 0, 60, None),
        (4000, 25, 0, 0, None),
        (0, 25, 0, 0, None),
    ],
)
def test_rangefinder_height_is_vertical_valid_and_current(
    connect, distance_cm, orientation, quality, nose_up_deg, expected_m
):
    harness = connect()
    harness.vehicle.nose_up_deg = nose_up_deg
    harness.run_for(0.1)
    harness.mav.distance_sensor_send(
        0, 20, 4000, distance_cm, 0, 0, orientation, 0, signal_quality=quality
    )
    assert harness.run_for(0.1).rangefinder_height_m == pytest.approx(expected_m, abs=1e-3)
    assert harness.run_for(0.3).rangefinder_height_m is None


@pytest.mark.parametrize(("spacing_m", "expected_m"), [(100, 12.5), (0, None)])
def test_terrain_height_requires_terrain_data(connect, spacing_m, expected_m):
    harness = connect()
    assert 136 in harness.vehicle.streams
    harness.mav.terrain_report_send(0, 0, spacing_m, 500, 12.5, 0, 0)
    assert harness.run_for(0.1).terrain_height_m == expected_m
    assert harness.run_for(1).terrain_height_m is None


def test_fence_limit_is_reported_while_it_lasts(connect):
    harness = connect()
    assert 162 in harness.vehicle.streams
    harness.mav.fence_status_send(0, 0, 0, 0, 2)
    assert "fence" in harness.run_for(0.1).autopilot_constraint
    harness.mav.fence_status_send(0, 0, 0, 0, 1)
    assert harness.run_for(0.1).autopilot_constraint == ""


@pytest.mark.parametrize(
    ("parameters", "pulses_us", "expected"),
    [
        ({}, (1500, 1800), True),
        ({}, (1800, 1520), False),
        ({}, (1500, 0), False),
        ({"GUID_OPTIONS": 4}, (1500, 1800), False),
        ({"RCMAP_YAW": 1, "RC1_TRIM": 1450, "RC1_DZ": 30}, (1500, 1450), True),
    ],
)
def test_yaw_stick_is_reported_when_it_overrides(connect, parameters, pulses_us, expected):
    harness = connect(**parameters)
    assert 65 in harness.vehicle.streams
    harness.mav.rc_channels_send(0, 8, pulses_us[0], 1500, 1500, pulses_us[1], *[1500] * 14, 255)
    assert ("yaw stick" in harness.run_for(0.1).autopilot_constraint) == expected


@pytest.mark.parametrize(("mount_type", "expected_deg"), [(1, -40), (7, -30)])
def test_ardupilot_servo_gimbal_is_relative_to_body(connect, mount_type, expected_deg):
    harness = connect(has_gimbal=True, MNT1_TYPE=mount_type)
    harness.vehicle.heading_deg, harness.vehicle.nose_up_deg = 90, -10
    harness.vehicle.gimbal = (
        LEVEL | YAW_LOCK | VEHICLE_FRAME,
        compute_frd_to_ned(0, nose_up_deg=-30),
    )
    pitch_rad = math.radians(expected_deg)
    expected = math.cos(pitch_rad), 0, math.sin(pitch_rad)
    assert compute_optical_axis(harness.run_for(0.3)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("flags", "expected_direction"),
    [
        (0, (0, -1)),
        (VEHICLE_FRAME, (0, -1)),
        (YAW_LOCK | VEHICLE_FRAME, (0, -1)),
        (YAW_LOCK, (1, 0)),
        (EARTH_FRAME, (1, 0)),
    ],
)
def test_mavlink_gimbal_yaw_frame_follows_flags(connect, flags, expected_direction):
    harness = connect(is_px4=True, has_gimbal=True)
    harness.vehicle.heading_deg, harness.vehicle.gimbal = 90, (flags, compute_frd_to_ned(90, -30))
    expected = *np.multiply(expected_direction, math.cos(math.radians(30))), -0.5
    assert compute_optical_axis(harness.run_for(0.3)) == pytest.approx(expected, abs=1e-6)
    assert harness.link.warning == ""


@pytest.mark.parametrize(
    ("component", "flags", "output_mode", "expected_warning"),
    [
        (1, LEVEL | YAW_LOCK, 2, "use a MAVLink gimbal"),
        (1, VEHICLE_FRAME, 0, "use a MAVLink gimbal"),
        (None, 0, 2, "MAV_n_FORWARD=1"),
    ],
)
def test_px4_gimbal_without_measured_attitude_is_rejected_with_remedy(
    connect, component, flags, output_mode, expected_warning
):
    harness = connect(is_px4=True, has_gimbal=True, MNT_MODE_OUT=output_mode)
    harness.vehicle.gimbal_component, harness.vehicle.gimbal = (
        component,
        (flags, compute_frd_to_ned(0)),
    )
    assert harness.run_for(1.2).gimbal_attitude is None
    assert expected_warning in harness.link.warning


@pytest.mark.parametrize("gimbal_rate_deg_s", [0, 40])
def test_slow_gimbal_status_is_aligned_with_body_attitude(connect, gimbal_rate_deg_s):
    """The body yaws at 45°/s, and the gimbal reports relative to it at 5 Hz."""
    harness = connect(is_px4=True, has_gimbal=True)
    vehicle, start_s = harness.vehicle, harness.time_s

    def advance_vehicle():
        elapsed_s = harness.time_s - start_s
        vehicle.heading_deg = 45 * elapsed_s
        vehicle.gimbal = VEHICLE_FRAME, compute_frd_to_ned((gimbal_rate_deg_s - 45) * elapsed_s)
        vehicle.gimbal_component = None if round(elapsed_s / TIME_STEP_S) % 10 else 154

    harness.run_for(1, on_step=advance_vehicle)
    for telemetry in harness.telemetry[-20:]:
        east, north, _ = compute_optical_axis(telemetry)
        expected_deg = gimbal_rate_deg_s * (telemetry.stamp - start_s)
        assert math.degrees(math.atan2(east, north)) == pytest.approx(expected_deg, abs=0.2)


@pytest.mark.parametrize("is_px4", [False, True])
@pytest.mark.parametrize("original_flags", [LEVEL, LEVEL | YAW_LOCK])
def test_gimbal_mode_is_restored_on_release(connect, is_px4, original_flags):
    harness = connect(is_px4, has_gimbal=True)
    vehicle = harness.vehicle
    vehicle.gimbal = original_flags | VEHICLE_FRAME, compute_frd_to_ned(0)
    harness.run_for(0.1, replace(POINTING, engagement=Engagement.READY))
    harness.run_for(0.1, Decision(Engagement.ACTIVE, Command(gimbal_rates_rad_s=(0.0, 0.0))))
    assert vehicle.gimbal_owner is None
    for _ in range(2):  # the second time, the status still shows the follower's own lock
        harness.run_for(0.1, POINTING)
        assert vehicle.gimbal_commands[-1].flags == LEVEL | YAW_LOCK
        vehicle.gimbal = LEVEL | YAW_LOCK | VEHICLE_FRAME, compute_frd_to_ned(0)
        harness.run_for(0.2, RELEASED)
        assert vehicle.gimbal_commands[-3:] == [("rates", 0, 0, original_flags)] * 3
        assert vehicle.gimbal_owner is None


def test_px4_gimbal_receives_rates(connect):
    harness = connect(is_px4=True, has_gimbal=True)
    harness.run_for(0.1, POINTING)
    assert harness.vehicle.gimbal_commands[-1][:3] == pytest.approx(("rates", 0.05, -0.1))


@pytest.mark.parametrize("pitch_deg", [-30, -90])
def test_ardupilot_gimbal_receives_angles_with_bounded_lead(connect, pitch_deg):
    harness = connect(has_gimbal=True)
    vehicle = harness.vehicle
    vehicle.heading_deg, vehicle.gimbal = 100, (VEHICLE_FRAME, compute_frd_to_ned(20, pitch_deg))
    harness.run_for(0.3)
    pitch_rad, yaw_rad, lead_rad = np.radians([pitch_deg, 120, 15])
    harness.run_for(1 + TIME_STEP_S, POINTING)
    expected = "angles", pitch_rad + 0.05, yaw_rad - 0.1
    assert vehicle.gimbal_commands[-1][:3] == pytest.approx(expected, abs=1e-4)
    harness.run_for(5, POINTING)  # the fake gimbal does not move, as at a limit
    expected = "angles", pitch_rad + lead_rad, yaw_rad - lead_rad
    assert vehicle.gimbal_commands[-1][:3] == pytest.approx(expected, abs=1e-4)
