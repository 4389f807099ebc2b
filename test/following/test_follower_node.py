"""The follower node as a subprocess, connected to a mock vehicle."""

import math
import signal
import time
from contextlib import closing

import pytest

pytest.importorskip("rclpy", reason="needs ROS 2; `make test` sets it up")

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from fake_vehicles import LINKS, STOP, FakeGroundStation, make_vehicle
from geometry_msgs.msg import TwistStamped
from nav_msgs.msg import Odometry
from odonet_ros.msg import Box, FollowerStatus, TrackedTarget
from processes import NodeHarness
from rcl_interfaces.msg import Log
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from sensor_msgs.msg import Image, NavSatFix
from std_srvs.srv import SetBool

from odonet_ros.io.sources import open_source
from odonet_ros.ros.event_publisher import EVENT_QOS
from odonet_ros.ros.links.twist import create_world_header
from odonet_ros.ros.messages import create_image_message
from odonet_ros.ros.settings import SimulatorSettings
from odonet_ros.simulation.world import World

# From a height of 10 m, the image's centre is 16 m ahead, beyond the stand-off.
PARAMETERS = {"mode": "follow", "standoff_m": 6, "field_of_view_deg": 80, "camera_pitch_deg": 30}
LONG_TIMEOUTS = {"timeout_s": 1.0, "resume_within_s": 30}


class FollowerNodeHarness(NodeHarness):
    """Starts the follower node, and observes its status and the setpoints that it sends."""

    def __init__(self):
        super().__init__()
        self.statuses = self.collect_messages(FollowerStatus, "follower/status")
        self.odometry = self.collect_messages(Odometry, "follower/vehicle/odometry")
        self.vehicle = None

    def start_follower(self, link, **parameters):
        self.vehicle = make_vehicle(link, self.node)
        self.periodic_tasks += [self.vehicle.receive_messages, self.vehicle.publish_state]
        return self.start_node("follower", **PARAMETERS | self.vehicle.parameters | parameters)

    def close(self):
        super().close()
        if self.vehicle:
            self.vehicle.close()

    def start_mock_tracker(self):
        """Publish a target slightly right of the centre repeatedly. Return the mutable message."""
        box = Box(x=330.0, y=220.0, width=20.0, height=40.0)
        target = TrackedTarget(id=1, state=1, box=box, image_width=640, image_height=480)
        publisher = self.node.create_publisher(TrackedTarget, "tracker/target", 1)

        def publish_target():
            target.header = create_world_header(self.node)
            publisher.publish(target)

        self.periodic_tasks.append(publish_target)
        return target

    def set_enabled(self, enabled):
        return self.call_service(SetBool, "follower/enable", data=enabled).message

    def wait_for_status(self, condition):
        self.statuses.clear()
        return self.wait_until(lambda: next(filter(condition, self.statuses), None))

    def wait_for_heading(self, heading_deg):
        def has_heading(odometry):
            attitude = odometry.pose.pose.orientation
            yaw_deg = math.degrees(2 * math.atan2(attitude.z, attitude.w))
            return abs(math.remainder(90 - yaw_deg - heading_deg, 360)) < 1

        self.wait_until(lambda: self.odometry and has_heading(self.odometry[-1]))

    def set_parameter(self, name, value):
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        service = SetParameters, "follower/set_parameters"
        return self.call_service(*service, parameters=parameters).results[0]

    def wait_for_setpoint(self, condition):
        setpoints = self.vehicle.setpoints
        setpoints.clear()
        return self.wait_until(lambda: next(filter(condition, setpoints), None))

    def wait_for_motion(self):
        return self.wait_for_setpoint(
            lambda setpoint: math.hypot(setpoint.north, setpoint.east) > 0.3
        )

    def wait_for_stop(self, reason):
        self.wait_for_status(lambda status: reason in status.holding)
        self.wait_for_setpoint(STOP.__eq__)
        self.vehicle.setpoints.clear()
        self.wait_until(lambda: len(self.vehicle.setpoints) >= 5)
        assert set(self.vehicle.setpoints) == {STOP}


@pytest.fixture
def harness():
    with closing(FollowerNodeHarness()) as harness:
        yield harness


@pytest.mark.parametrize("link", LINKS)
def test_node_flies_towards_target_at_four_headings_and_stops_on_signal(harness, link):
    follower, target = harness.start_follower(link, **LONG_TIMEOUTS), harness.start_mock_tracker()
    vehicle, vehicle.handed_over = harness.vehicle, True
    harness.wait_for_status(lambda status: not status.awaited)
    assert not vehicle.setpoints
    for heading_deg in (0, 90, 180, 270):
        harness.set_enabled(False)
        # The mock vehicle turns instantly. Until the follower has received that, a new target would
        # be located with the old heading, and setpoints for the old target may still be in transit.
        vehicle.heading_deg = heading_deg
        harness.wait_for_heading(heading_deg)
        harness.wait_until(lambda: vehicle.setpoints[-1:] in ([], [STOP]))
        target.id += 1
        harness.wait_seconds(0.4)
        harness.set_enabled(True)
        setpoint = harness.wait_for_motion()
        course_deg = math.degrees(math.atan2(setpoint.east, setpoint.north))
        assert math.remainder(course_deg - heading_deg, 360) == pytest.approx(3, abs=10)
        assert setpoint.clockwise > 0

    vehicle.setpoints.clear()
    start_s = time.monotonic()
    harness.wait_until(lambda: len(vehicle.setpoints) >= 30)
    assert 0.5 < time.monotonic() - start_s < 3  # 30 Hz; PX4 needs 2
    harness.wait_for_motion()
    follower.send_signal(signal.SIGTERM if link == "twist" else signal.SIGINT)
    harness.wait_until(lambda: follower.poll() is not None)
    harness.wait_until(lambda: vehicle.setpoints[-3:] == [STOP] * 3)
    assert follower.returncode == 0


@pytest.mark.usefixtures("tracker")  # builds the cache that the node then loads
def test_stale_images_stale_telemetry_and_killed_tracker_each_stop_vehicle(harness, flight):
    images, ground_truth = flight
    harness.start_follower("mavlink-ardupilot", **LONG_TIMEOUTS | {"timeout_s": 1.5})
    tracker = harness.start_node("tracker", box=str(ground_truth[0]), backend="cpu")
    publisher, fixed_headers = harness.node.create_publisher(Image, "image", 1), []

    def publish_image():
        header = fixed_headers[0] if fixed_headers else create_world_header(harness.node)
        publisher.publish(create_image_message(images[0], header))

    harness.periodic_tasks.append(publish_image)
    harness.wait_until(lambda: harness.targets)
    assert "GUID_TIMEOUT" in harness.wait_for_status(lambda status: status.warning).warning
    assert harness.set_enabled(True).startswith("ready")
    harness.vehicle.handed_over = True
    harness.wait_for_motion()

    fixed_headers.append(create_world_header(harness.node))
    harness.wait_for_stop("stamps stand still")
    fixed_headers.clear()
    harness.wait_for_motion()

    harness.periodic_tasks.remove(publish_image)
    harness.wait_for_stop("nothing comes from the tracker")
    harness.periodic_tasks.append(publish_image)
    harness.wait_for_motion()

    harness.periodic_tasks.remove(harness.vehicle.publish_state)
    harness.wait_for_stop("telemetry is stale")
    harness.periodic_tasks.append(harness.vehicle.publish_state)
    harness.wait_for_motion()

    tracker.kill()
    harness.wait_for_stop("nothing comes from the tracker")


def test_watchdog_and_release_work_while_simulated_time_is_paused(harness):
    harness.start_follower("twist", use_sim_time=True, resume_within_s=30)
    target, vehicle = harness.start_mock_tracker(), harness.vehicle
    vehicle.handed_over = True
    harness.wait_for_status(lambda status: not status.awaited)
    harness.set_enabled(True)
    harness.wait_for_motion()

    target.state = 9  # an invalid state
    harness.wait_for_stop("nothing comes from the tracker")
    target.state = TrackedTarget.TRACKING
    harness.wait_for_motion()

    vehicle.handed_over = False
    harness.wait_for_status(lambda status: status.state == status.RELEASED)
    vehicle.handed_over = True
    harness.wait_for_stop("the pilot took over")
    harness.set_enabled(True)
    harness.wait_for_motion()
    harness.set_enabled(False)
    harness.wait_until(lambda: vehicle.setpoints[-1] == STOP)


def test_default_node_has_no_link_and_reports_missing_topic(harness):
    commands = harness.collect_messages(TwistStamped, "follower/cmd_vel")
    reports = harness.collect_messages(DiagnosticArray, "/diagnostics")
    harness.start_node("follower")
    assert harness.wait_for_status(bool).state == FollowerStatus.DISABLED
    odometry = f"{harness.node.get_namespace()}/odometry"
    assert harness.set_enabled(True) == f"ready: no telemetry; waiting for {odometry}"
    report = harness.wait_until(
        lambda: [one for one in reports if odometry in one.status[0].message]
    )[0]
    assert report.status[0].level == DiagnosticStatus.WARN
    assert harness.wait_until(lambda: commands)[-1].twist == TwistStamped().twist
    assert harness.node.count_publishers(harness.node.resolve_topic_name("cmd_vel")) == 0

    assert not harness.set_parameter("max_distance_m", 900.0).successful


def test_pilot_controls_follower_by_rc_switch_parameters_and_mavlink(harness):
    def wait_for_event(text):
        """Each event must also reach the ground station."""
        harness.wait_until(lambda: any(event.msg.startswith(text) for event in events))
        station.wait_for_message("STATUSTEXT", lambda status: status.text.startswith(text[:50]))

    harness.start_follower("mavlink-px4", enable_channel=2, **LONG_TIMEOUTS)
    vehicle, station, events = harness.vehicle, FakeGroundStation(harness), []
    vehicle.handed_over, vehicle.rc_pulses_us = True, [1500, 1000]
    harness.start_node("ground_station", ground_station=station.address)
    harness.start_mock_tracker()
    positions = harness.collect_messages(Odometry, "follower/target/odometry")
    fixes = harness.collect_messages(NavSatFix, "follower/target/fix")

    with station.socket:
        report = station.wait_for_message("CAMERA_TRACKING_GEO_STATUS")
        position = harness.wait_until(lambda: positions)[-1].pose.pose.position
        fix = harness.wait_until(lambda: fixes)[-1]
        assert harness.statuses[-1].state == FollowerStatus.DISABLED
        assert (position.x, position.y, position.z) == pytest.approx((2.9, 16.8, -2.2), abs=0.5)
        assert (fix.latitude - 47.5) * 111_180 == pytest.approx(position.y - 1, abs=0.5)
        assert (report.lat / 1e7, report.lon / 1e7) == pytest.approx(
            (fix.latitude, fix.longitude), abs=1e-5
        )
        harness.node.create_subscription(
            Log, "follower/events", lambda event: events.append(event), EVENT_QOS
        )
        harness.wait_until(lambda: events)  # the topic's history
        assert events[0].msg.startswith("disabled")

        vehicle.rc_pulses_us = [1500, 2000]
        harness.wait_for_motion()
        wait_for_event("enable by RC switch accepted")
        for name, value in [("standoff_m", 600.0), ("standoff_m", 2), ("mode", None)]:
            result = harness.set_parameter(name, value)
            assert not result.successful
            assert name in result.reason
            wait_for_event(f"{name}={value} rejected: {result.reason}")
        harness.wait_until(lambda: station.execute_command(31014, 0.5) == 0)
        wait_for_event("max_speed_m_s=0.5 accepted")
        harness.wait_for_setpoint(lambda setpoint: math.hypot(*setpoint[:3]) == pytest.approx(0.5))
        assert station.execute_command(31011, 2) == 2  # overhead, with a forward camera
        wait_for_event("mode=overhead rejected: the target would be 90 deg below the horizon")

        vehicle.rc_pulses_us = [1500, 1000]
        harness.wait_for_stop("the RC switch is off")  # the zeros keep PX4 in Offboard
        harness.wait_until(lambda: station.execute_command(31010, 1) == 0)
        harness.wait_for_motion()
        harness.wait_until(lambda: station.execute_command(31010, 0) == 0)
        wait_for_event("released: a release was requested")


def test_px4_link_requires_vehicle_status_under_either_topic_name(harness):
    reports = harness.collect_messages(DiagnosticArray, "/diagnostics")
    harness.start_follower("px4", **LONG_TIMEOUTS)
    harness.start_mock_tracker()
    vehicle, vehicle.handed_over = harness.vehicle, True
    versioned_topic, vehicle.status_topic = vehicle.status_topic, "elsewhere"
    harness.set_enabled(True)
    harness.wait_for_status(
        lambda status: versioned_topic in status.awaited and "attitude" not in status.awaited
    )
    harness.wait_until(
        lambda: [report for report in reports if versioned_topic in report.status[0].message]
    )
    assert not vehicle.setpoints

    vehicle.status_topic = versioned_topic
    harness.wait_for_motion()
    vehicle.status_topic, vehicle.handed_over = "fmu/out/vehicle_status", False
    harness.wait_for_status(lambda status: "the pilot took over" in status.holding)
    vehicle.handed_over = True
    harness.set_enabled(True)
    harness.wait_for_motion()


def test_invalid_parameter_exits_with_one_line_error(harness, capfd):
    assert harness.start_node("follower", mode="chase").wait() == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert line.startswith("error: mode:")


@pytest.mark.usefixtures("tracker")
@pytest.mark.realtime
def test_simulated_vehicle_follows_and_stops_when_follower_is_killed(harness, tmp_path):
    def get_speed_m_s():
        velocity = odometry[-1].twist.twist.linear
        return math.hypot(velocity.x, velocity.y, velocity.z)

    world, odometry = (
        World(SimulatorSettings().seed),
        harness.collect_messages(Odometry, "odometry"),
    )
    settings = world.get_follower_settings() | LONG_TIMEOUTS | {"timeout_s": 2.0, "standoff_m": 6.0}
    follower = harness.start_node("follower", link="twist", **settings)
    harness.start_node("tracker", box=str(world.get_target_box()), backend="cpu")
    simulator = harness.start_node("simulator", video=str(tmp_path / "flight.mp4"), seconds=600)
    harness.wait_until(lambda: odometry and get_speed_m_s() > 1.2)
    follower.kill()
    harness.wait_until(lambda: get_speed_m_s() < 0.3)
    simulator.send_signal(signal.SIGINT)
    assert simulator.wait() == 0
    assert next(open_source(tmp_path / "flight.mp4").images).bgr.shape == (480, 640, 3)
    assert (tmp_path / "flight.png").stat().st_size > 10_000
