"""The mavros and px4 links with stub messages, since CI has neither message package."""

import math
import runpy
import sys
from concurrent.futures import Future
from types import ModuleType, SimpleNamespace
from unittest import mock

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2; `make test` sets it up")

from fake_vehicles import ARDUPILOT_PARAMETERS, PX4_PARAMETERS, Setpoint
from geometry_msgs.msg import Vector3
from nav_msgs.msg import Odometry
from rclpy.clock import Clock
from rclpy.parameter import Parameter

from odonet_ros.following.autopilot import timing
from odonet_ros.following.vehicle import Command, Decision, Engagement

FOLLOWING = Decision(Engagement.ACTIVE, Command((1.0, 2.0, 0.5), 0.25))
ARDUPILOT, PX4, QUADROTOR, FIXED_WING = 3, 12, 2, 1


class Message(SimpleNamespace):
    MESSAGE_VERSION = VEHICLE_TYPE_ROTARY_WING = DIST_BOTTOM_SENSOR_RANGE = FRAME_LOCAL_NED = 1
    ARMING_STATE_ARMED, NAVIGATION_STATE_OFFBOARD = 2, 14
    LANDED_STATE_ON_GROUND, LANDED_STATE_TAKEOFF = 1, 3
    Request = SimpleNamespace
    velocity = Vector3()


class StubHarness:
    def __init__(self, monkeypatch, name):
        for module_name in (f"{name}_msgs.msg", f"{name}_msgs.srv"):
            module = ModuleType(module_name)
            module.__getattr__ = lambda _: Message
            monkeypatch.setitem(sys.modules, module_name, module)
        self.time_s = 0.0
        monkeypatch.setattr(timing, "monotonic", lambda: self.time_s)
        self.callbacks, self.services, self.sent, self.telemetry = {}, {}, [], []
        node = mock.Mock(resolve_topic_name=str, get_clock=Clock, create_client=self._create_client)
        node.create_subscription = self._create_subscription
        node.create_publisher.return_value.publish = self.sent.append
        link_class = runpy.run_module(f"odonet_ros.ros.links.{name}")[f"{name.title()}Link"]
        self.link = link_class(node, self.telemetry.append, "ns")

    def publish(self, topic, **fields):
        self.callbacks[f"ns/{topic}"](Message(**fields))

    def _create_subscription(self, _, topic, callback, qos):
        self.callbacks[topic] = callback

    def _create_client(self, _, name):
        def call_async(request):
            future = Future()
            future.set_result(self.services[name](request))
            return future

        return SimpleNamespace(
            service_is_ready=lambda: name in self.services, call_async=call_async
        )


class MavrosHarness(StubHarness):
    def __init__(self, monkeypatch, autopilot, vehicle_type=QUADROTOR, **parameters):
        super().__init__(monkeypatch, "mavros")
        values = (PX4_PARAMETERS if autopilot == PX4 else ARDUPILOT_PARAMETERS) | parameters
        info = Message(vehicles=[Message(autopilot=autopilot, type=vehicle_type)])
        self.services["ns/vehicle_info_get"] = lambda _: info
        self.services["ns/param/get_parameters"] = lambda request: Message(
            values=[Parameter(n, value=values.get(n)).get_parameter_value() for n in request.names]
        )
        for self.time_s in (0, 4):
            self.link.update_readings()

    def publish_state(self, mode, system_status=4):
        self.publish("state", connected=True, armed=True, mode=mode, system_status=system_status)
        self.callbacks["ns/local_position/odom"](Odometry())
        return self.telemetry[-1]


@pytest.mark.parametrize(
    ("autopilot", "mode", "expected_count"),
    [(PX4, "POSCTL", 1), (ARDUPILOT, "AVOID_ADSB", 0), (ARDUPILOT, "AUTO", 0), (0, "POSCTL", 0)],
)
def test_mavros_primes_only_px4(monkeypatch, autopilot, mode, expected_count):
    harness = MavrosHarness(monkeypatch, autopilot)
    harness.publish_state(mode)
    harness.link.send_decision(Decision(Engagement.READY))
    assert len(harness.sent) == expected_count


@pytest.mark.parametrize(("vehicle_type", "expected"), [(QUADROTOR, True), (FIXED_WING, False)])
def test_mavros_hands_over_only_multicopters(monkeypatch, vehicle_type, expected):
    harness = MavrosHarness(monkeypatch, ARDUPILOT, vehicle_type)
    assert harness.publish_state("GUIDED").in_external_mode == expected
    assert ("multicopter" in harness.link.readings.awaited) != expected


def test_mavros_waits_for_take_off_and_reports_failsafe(monkeypatch):
    harness = MavrosHarness(monkeypatch, ARDUPILOT)
    assert not harness.publish_state("GUIDED", system_status=3).in_external_mode
    harness.publish("extended_state", landed_state=3)
    assert not harness.publish_state("GUIDED").in_external_mode
    harness.publish("extended_state", landed_state=2)
    assert harness.publish_state("GUIDED").in_external_mode
    harness.publish("statustext/recv", text="EKF Failsafe")
    assert harness.publish_state("LAND", 5).mode_exit_cause == "autopilot failsafe (EKF Failsafe)"


@pytest.mark.parametrize(("orientation", "expected_m"), [(25, 8.0), (0, None)])
def test_mavros_reports_ardupilot_heights_and_yaw_stick(monkeypatch, orientation, expected_m):
    harness = MavrosHarness(monkeypatch, ARDUPILOT, RNGFND1_TYPE=20, RNGFND1_ORIENT=orientation)
    harness.publish_state("GUIDED")
    harness.publish("rangefinder_pub", range=8.0, min_range=0.2, max_range=40.0)
    harness.publish("terrain/report", current_height=9.0, spacing=100)
    harness.publish("rc/in", channels=[1500, 1500, 1500, 1800])
    telemetry = harness.publish_state("GUIDED")
    assert (telemetry.rangefinder_height_m, telemetry.terrain_height_m) == (expected_m, 9.0)
    assert harness.link.readings.rc_pulses_us.fresh == [1500, 1500, 1500, 1800]
    assert "yaw stick" in telemetry.autopilot_constraint
    assert "GUID_TIMEOUT is 3 s" in harness.link.warning


@pytest.mark.parametrize(("clearance_m", "expected_m"), [(8.0, 8.0), (math.nan, None)])
def test_mavros_reports_px4_ground_clearance(monkeypatch, clearance_m, expected_m):
    harness = MavrosHarness(monkeypatch, PX4)
    harness.publish("altitude", bottom_clearance=clearance_m)
    assert harness.publish_state("OFFBOARD").rangefinder_height_m == expected_m


@pytest.mark.parametrize("topic", ["out/vehicle_status_v1", "out/vehicle_status"])
def test_px4_accepts_either_status_topic_and_controls_only_velocity(monkeypatch, topic):
    harness = StubHarness(monkeypatch, "px4")
    assert f"ns/{topic}" in harness.link.readings.awaited.replace(",", " ").split()
    harness.publish(topic, arming_state=2, nav_state=14, vehicle_type=1, failsafe=False)
    assert "vehicle_status" not in harness.link.readings.awaited
    harness.link.send_decision(FOLLOWING)
    mode, setpoint = map(vars, harness.sent)
    assert mode.keys() == {"timestamp", "velocity"}
    assert Setpoint(*setpoint["velocity"], setpoint["yawspeed"]) == (2, 1, -0.5, -0.25)
    uncontrolled = "position", "acceleration", "jerk", "yaw"
    assert all(np.isnan(setpoint[name]).all() for name in uncontrolled)


@pytest.mark.parametrize(("sensor_bitfield", "expected_m"), [(1, 8.0), (0, None)])
def test_px4_reports_heights_and_failsafe(monkeypatch, sensor_bitfield, expected_m):
    harness = StubHarness(monkeypatch, "px4")
    position = dict.fromkeys(["xy_valid", "z_valid", "v_xy_valid", "v_z_valid"], True)
    position |= dict.fromkeys(["timestamp", "x", "y", "vx", "vy", "vz"], 0) | {"z": -7}
    position |= {"dist_bottom_valid": True, "dist_bottom_sensor_bitfield": sensor_bitfield}
    for home_z_m, nav_state, failsafe in [(3, 14, False), (0, 18, True)]:
        status = {"arming_state": 2, "nav_state": nav_state, "failsafe": failsafe}
        harness.publish("out/vehicle_status", vehicle_type=1, **status)
        harness.publish("out/home_position", valid_lpos=True, z=home_z_m)
        harness.publish("out/vehicle_local_position", dist_bottom=8.0, **position)
        geodetic = {"lat": 47.5, "lon": 8.25, "alt_ellipsoid": 548, "eph": 2, "epv": 3}
        harness.publish("out/vehicle_global_position", timestamp=0, **geodetic)
        harness.publish("out/vehicle_attitude", timestamp=0, q=(1, 0, 0, 0))
        telemetry = harness.telemetry[-1]
        assert (telemetry.height_m, telemetry.rangefinder_height_m) == (10, expected_m)
    assert telemetry.mode_exit_cause == "autopilot failsafe"
    assert telemetry.geodetic_reference.geodetic[:3] == (47.5, 8.25, 548)


@pytest.mark.parametrize(("valid", "expected_us"), [(True, [1000, 2000, 0]), (False, [0, 0, 0])])
def test_px4_reports_auxiliary_inputs_as_rc_channels(monkeypatch, valid, expected_us):
    harness = StubHarness(monkeypatch, "px4")
    values = {f"aux{index}": math.nan for index in range(3, 7)} | {"aux1": -1, "aux2": 1}
    harness.publish("out/manual_control_setpoint", valid=valid, **values)
    assert harness.link.readings.rc_pulses_us.fresh[:3] == expected_us
