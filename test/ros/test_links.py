"""Each link over its real transport, in this process, against a fake vehicle."""

import os
import pty
import time
from contextlib import closing
from itertools import count

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2; `make test` sets it up")

from fake_vehicles import HEIGHT_M, LINKS, STOP, Setpoint, make_vehicle
from geometry_msgs.msg import Vector3Stamped
from std_msgs.msg import Bool

from odonet_ros.errors import InputError
from odonet_ros.following.vehicle import Command, Decision, Engagement
from odonet_ros.geometry.rotations import compute_rotation_matrix
from odonet_ros.ros.image_player import ImagePlayer
from odonet_ros.ros.links.factory import open_link
from odonet_ros.ros.settings import LinkSettings

TIMEOUT_S = 30
MOVING = Command((1.0, 2.0, 0.5), 0.25)
MOVING_IN_NED = Setpoint(north=2, east=1, down=-0.5, clockwise=-0.25)
namespace_ids = count(1)


class RosLinkHarness(ImagePlayer):
    def __init__(self):
        super().__init__(f"/links_{next(namespace_ids)}")
        self.telemetry, self.vehicle, self.link = [], None, None

    def connect_vehicle(self, name, has_gimbal=False):
        self.vehicle = make_vehicle(name, self.node)
        settings = LinkSettings.from_values(self.vehicle.parameters)
        self.link = open_link(self.node, settings, has_gimbal, self.telemetry.append)
        return self.vehicle

    def close(self):
        if self.vehicle:
            self.vehicle.close()
        if hasattr(self.link, "port"):
            self.link.port.close()
        super().close()

    def exchange_messages(self, decision=None):
        self.vehicle.publish_state()
        self.spin(0.01)
        self.link.update_readings()
        if decision:
            self.link.send_decision(decision)
        self.spin(0.01)
        self.vehicle.receive_messages()

    def wait_until(self, condition, decision=None):
        deadline = time.monotonic() + TIMEOUT_S
        while not condition():
            assert time.monotonic() < deadline, self.link.readings.awaited
            self.exchange_messages(decision)

    def wait_for_telemetry(self):
        """Return telemetry that reflects the vehicle's current state."""
        self.telemetry.clear()
        self.wait_until(lambda: len(self.telemetry) > 8 and self.telemetry[-1].height_m == HEIGHT_M)
        self.wait_until(lambda: not self.link.readings.awaited)
        self.exchange_messages()
        return self.telemetry[-1]

    def collect_setpoints(self, engagement):
        """Return the distinct setpoints that the vehicle receives in state `engagement`."""
        self.wait_for_telemetry()
        self.vehicle.setpoints.clear()
        for _ in range(5):
            self.exchange_messages(Decision(engagement, MOVING))
        self.wait_for_telemetry()
        return set(self.vehicle.setpoints)


@pytest.fixture
def harness():
    with closing(RosLinkHarness()) as link_harness:
        yield link_harness


@pytest.mark.parametrize("name", LINKS)
def test_telemetry_is_east_north_up_at_four_headings(harness, name):
    vehicle = harness.connect_vehicle(name)
    vehicle.north_m_s = 0.5
    for heading_deg, expected_forward_axis in [
        (0, (0, 1, 0)),
        (90, (1, 0, 0)),
        (180, (0, -1, 0)),
        (270, (-1, 0, 0)),
    ]:
        vehicle.heading_deg = heading_deg
        telemetry = harness.wait_for_telemetry()
        assert compute_rotation_matrix(telemetry.attitude)[:, 0] == pytest.approx(
            expected_forward_axis, abs=1e-6
        )
        assert compute_rotation_matrix(telemetry.attitude)[2, 2] == pytest.approx(1)
        assert telemetry.velocity_m_s == pytest.approx((0, 0.5, 0), abs=1e-6)
        assert telemetry.position_m == pytest.approx((2, 1, 7), abs=0.5)
        assert telemetry.stamp == pytest.approx(time.time(), abs=5)


@pytest.mark.parametrize("name", LINKS)
def test_telemetry_relates_local_position_to_wgs84(harness, name):
    harness.connect_vehicle(name)
    local_m, geodetic = harness.wait_for_telemetry().geodetic_reference
    assert local_m == pytest.approx((2, 1, 7))
    assert geodetic[:3] == pytest.approx((47.5, 8.25, 548))
    assert geodetic.covariance_m2 == pytest.approx(np.diag([4, 4, 9]))


@pytest.mark.parametrize("name", LINKS)
def test_link_sends_only_setpoints_permitted_by_engagement_state(harness, name):
    vehicle = harness.connect_vehicle(name)
    assert not harness.wait_for_telemetry().in_external_mode
    assert (
        harness.collect_setpoints(Engagement.DISABLED)
        == harness.collect_setpoints(Engagement.RELEASED)
        == set()
    )
    assert harness.collect_setpoints(Engagement.READY) == (
        {STOP} if vehicle.needs_priming else set()
    )

    vehicle.handed_over = True
    assert harness.wait_for_telemetry().in_external_mode
    assert harness.collect_setpoints(Engagement.ACTIVE) == {MOVING_IN_NED}
    harness.link.send_decision(Decision(Engagement.ACTIVE, MOVING))
    harness.link.send_decision(Decision(Engagement.RELEASED))
    harness.wait_until(lambda: vehicle.setpoints[-1:] == [STOP])
    assert harness.collect_setpoints(Engagement.DISABLED) == set()

    vehicle.armed = False
    harness.wait_until(lambda: not harness.telemetry[-1].in_external_mode)


def test_px4_receives_heartbeats_but_no_setpoints_before_offboard(harness):
    vehicle = harness.connect_vehicle("px4")
    assert harness.collect_setpoints(Engagement.DISABLED) == set()
    assert vehicle.heartbeat_count == 0
    assert harness.collect_setpoints(Engagement.READY) == set()
    assert vehicle.heartbeat_count == 5


@pytest.mark.parametrize("name", ["mavlink-px4", "mavros", "px4"])
def test_px4_setpoints_control_only_velocity_and_yaw_rate(harness, name):
    vehicle = harness.connect_vehicle(name)
    vehicle.handed_over = True
    assert harness.collect_setpoints(Engagement.ACTIVE) == {MOVING_IN_NED}
    assert vehicle.controlled_fields == {"velocity", "yaw rate"}


@pytest.mark.parametrize("name", LINKS[1:])
def test_link_reports_rangefinder_and_failsafe_and_ignores_home_change(harness, name):
    vehicle = harness.connect_vehicle(name)
    vehicle.handed_over = True
    harness.wait_until(lambda: harness.wait_for_telemetry().in_external_mode)
    assert harness.wait_for_telemetry().rangefinder_height_m is None
    vehicle.rangefinder_m, vehicle.home_height_m = 7.5, 3.0
    harness.wait_until(lambda: harness.wait_for_telemetry().rangefinder_height_m == 7.5)
    assert harness.telemetry[-1].height_m == HEIGHT_M
    vehicle.handed_over, vehicle.is_failsafe = False, True
    harness.wait_until(lambda: not harness.telemetry[-1].in_external_mode)
    assert harness.telemetry[-1].mode_exit_cause == "autopilot failsafe"


def test_twist_link_reports_height_topic_as_measured_height(harness):
    harness.connect_vehicle("twist")
    harness.wait_until(lambda: harness.wait_for_telemetry().rangefinder_height_m == HEIGHT_M)


def test_invalid_px4_position_is_reported_as_awaited(harness):
    vehicle = harness.connect_vehicle("px4")
    harness.wait_for_telemetry()
    vehicle.position_is_valid = False
    harness.wait_until(lambda: "vehicle_local_position" in harness.link.readings.awaited)


@pytest.mark.parametrize(
    ("name", "expected_text"),
    [("mavlink-ardupilot", "GUID_TIMEOUT is 3 s"), ("mavros", "COM_OF_LOSS_T is 4 s")],
)
def test_long_autopilot_timeout_causes_warning(harness, name, expected_text):
    harness.connect_vehicle(name)
    harness.wait_until(lambda: harness.link.warning)
    assert expected_text in harness.link.warning


def test_default_px4_timeout_causes_no_warning(harness):
    harness.connect_vehicle("mavlink-px4")
    harness.wait_for_telemetry()
    assert harness.link.warning == ""


def test_mavros_sends_no_setpoints_to_ardupilot_while_ready(harness):
    vehicle = harness.connect_vehicle("mavros")
    vehicle.modes = "AVOID_ADSB", "GUIDED"
    harness.wait_until(lambda: not harness.link.readings.awaited)
    assert harness.collect_setpoints(Engagement.READY) == set()
    vehicle.handed_over = True
    assert harness.wait_for_telemetry().in_external_mode
    assert harness.collect_setpoints(Engagement.READY) == set()


@pytest.mark.parametrize("traffic", ["another vehicle", "an aeroplane", "noise"])
def test_mavlink_link_ignores_other_vehicles_and_noise(harness, traffic):
    vehicle = harness.connect_vehicle("mavlink-ardupilot")
    vehicle.streams = {31, 32, 33, 245}
    harness.link.update_readings()
    assert harness.spin(TIMEOUT_S, until=vehicle.peer.read)
    if traffic == "noise":
        vehicle.peer.write(np.random.default_rng(0).bytes(2000))
    else:
        vehicle.peer.mav.srcSystem, vehicle.mav_type = (1, 1) if "plane" in traffic else (2, 2)
        for _ in range(10):
            harness.exchange_messages()
    harness.link.update_readings()
    assert not harness.telemetry
    assert "HEARTBEAT of multicopter 1" in harness.link.readings.awaited
    vehicle.peer.mav.srcSystem, vehicle.mav_type = 1, 2
    assert harness.wait_for_telemetry().height_m == HEIGHT_M


def test_twist_link_commands_gimbal_and_stops_it_on_pilot_takeover(harness):
    vehicle, rates = harness.connect_vehicle("twist", has_gimbal=True), []
    harness.node.create_subscription(
        Vector3Stamped, "gimbal/cmd_rates", lambda message: rates.append(message), 9
    )
    vehicle.handed_over, gimbal_command = True, Command(gimbal_rates_rad_s=(0.25, 0.5))
    assert harness.wait_for_telemetry().gimbal_attitude == pytest.approx((0, 0.6, 0, 0.8))
    harness.wait_until(lambda: rates, Decision(Engagement.ACTIVE, gimbal_command))
    assert (rates[-1].vector.y, rates[-1].vector.z) == (-0.25, 0.5)
    vehicle.handed_over = False
    harness.wait_for_telemetry()
    harness.wait_until(
        lambda: rates[-1].vector == Vector3Stamped().vector, Decision(Engagement.RELEASED)
    )


def test_twist_link_waits_for_handed_over_message_if_publisher_exists(harness):
    vehicle = harness.connect_vehicle("twist")
    vehicle.handed_over = None
    assert harness.wait_for_telemetry().in_external_mode
    harness.node.create_publisher(Bool, "handed_over", 1)
    harness.wait_until(lambda: not harness.telemetry[-1].in_external_mode)


def test_mavros_sends_nothing_before_mode_is_received(harness):
    vehicle = harness.connect_vehicle("mavros")
    for _ in range(20):
        harness.link.send_decision(Decision(Engagement.READY))
        harness.spin(0.01)
    assert not vehicle.setpoints


@pytest.mark.parametrize(
    ("settings", "has_gimbal", "expected_text"),
    [
        ({"link": "mavlink", "address": "flight.tlog"}, False, "MAVLink address must be"),
        ({"link": "px4", "link_namespace": "no good"}, False, "link_namespace"),
        ({"link": "mavros"}, True, "gimbal=true requires link"),
    ],
)
def test_invalid_link_settings_are_rejected(harness, settings, has_gimbal, expected_text):
    with pytest.raises(InputError, match=expected_text):
        open_link(
            harness.node, LinkSettings.from_values(settings), has_gimbal, harness.telemetry.append
        )


def test_missing_or_disconnected_serial_port_is_reported(harness):
    pytest.importorskip("serial")
    from pymavlink.dialects.v20 import common

    from odonet_ros.following.mavlink.port import Port

    absent = Port("/dev/pts/none,921600", 1, 191, 18)
    assert absent.receive_messages() == []
    assert "cannot use /dev/pts/none" in absent.fault

    autopilot, device = pty.openpty()
    with closing(Port(f"{os.ttyname(device)},921600", 1, 191, 18)) as port:
        port.receive_messages()
        (heartbeat,) = common.MAVLink(None).parse_buffer(os.read(autopilot, 100))
        assert (heartbeat.get_srcSystem(), heartbeat.get_srcComponent()) == (1, 191)
        os.close(device)
        os.close(autopilot)
        assert harness.spin(TIMEOUT_S, until=lambda: port.receive_messages() or port.fault)
        assert "cannot use" in port.fault
