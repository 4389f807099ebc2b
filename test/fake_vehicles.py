"""A hovering multicopter behind each link, implemented from the protocol specifications only.

Each publishes its state in its protocol's axes, and records the setpoints it receives in NED.
"""

import math
import socket
import struct
import time
from typing import NamedTuple

import numpy as np

HEIGHT_M = 10.0
GROUND_BELOW_ORIGIN_M = 3.0
LATITUDE_DEG, LONGITUDE_DEG, ALTITUDE_M, GEOID_HEIGHT_M = 47.5, 8.25, 500.0, 48.0
BOOT_TIME_S = time.monotonic() - 1000


class Setpoint(NamedTuple):
    north: float
    east: float
    down: float
    clockwise: float


class GimbalCommand(NamedTuple):
    quantity: str
    up: float
    clockwise: float
    flags: int


STOP = Setpoint(0, 0, 0, 0)
PX4_PARAMETERS = {"COM_OF_LOSS_T": 1.0, "MNT_MODE_OUT": 2}
ARDUPILOT_PARAMETERS = {
    "GUID_TIMEOUT": 3.0,
    "GUID_OPTIONS": 0,
    "MNT1_TYPE": 7,
    "RCMAP_YAW": 4,
    "RC4_TRIM": 1500,
    "RC4_DZ": 20,
}


def compute_frd_to_ned(heading_deg, nose_up_deg=0.0):
    """Return the attitude as a quaternion (w, x, y, z)."""
    yaw, pitch = math.radians(heading_deg) / 2, math.radians(nose_up_deg) / 2
    cy, sy, cp, sp = math.cos(yaw), math.sin(yaw), math.cos(pitch), math.sin(pitch)
    return [cy * cp, -sy * sp, cy * sp, sy * cp]


def get_uptime_s():
    return time.monotonic() - BOOT_TIME_S


class Vehicle:
    needs_priming = False

    def __init__(self):
        self.heading_deg, self.north_m_s = 0.0, 0.0
        self.armed, self.handed_over = True, False
        self.is_failsafe = False
        self.rangefinder_m = None
        self.home_height_m = 0.0
        """Height of the home position above the take-off point."""
        self.setpoints = []
        self.controlled_fields = set()
        """The fields that any setpoint so far has enabled."""

    def close(self):
        pass

    def record_type_mask(self, target):
        """A set bit means that the field is ignored."""
        bits = {"position": 7, "velocity": 56, "acceleration": 448, "yaw": 1024, "yaw rate": 2048}
        self.controlled_fields |= {name for name, mask in bits.items() if ~target.type_mask & mask}
        assert (target.coordinate_frame, target.type_mask) == (1, 1479)


class MavlinkPeer:
    """A MAVLink 2 endpoint on loopback UDP. It replies to the sender of the latest packet."""

    def __init__(self, system, component):
        from pymavlink.dialects.v20 import common

        self.socket = socket.socket(type=socket.SOCK_DGRAM)
        self.socket.bind(("127.0.0.1", 0))
        self.socket.setblocking(False)
        self.address = f"udpout:127.0.0.1:{self.socket.getsockname()[1]}"
        self.mav, self.remote_address = common.MAVLink(self, system, component), None

    def write(self, packet):
        if self.remote_address:
            self.socket.sendto(packet, self.remote_address)

    def read(self):
        messages = []
        try:
            while True:
                packet, self.remote_address = self.socket.recvfrom(4096)
                messages += self.mav.parse_buffer(packet)
        except BlockingIOError:
            return messages


class FakeGroundStation(MavlinkPeer):
    def __init__(self, harness):
        super().__init__(system=255, component=190)
        self._harness, self.messages = harness, []
        harness.periodic_tasks.append(lambda: self.messages.extend(self.read()))

    def wait_for_message(self, message_type, condition=bool):
        def find_message():
            candidates = (
                message for message in self.messages if message.get_type() == message_type
            )
            return next(filter(condition, candidates), None)

        return self._harness.wait_until(find_message)

    def send_command(self, command, *parameters, component=100):
        self.messages.clear()
        self.mav.command_long_send(1, component, command, 0, *(*parameters, *[0] * 7)[:7])

    def execute_command(self, command, *parameters):
        """Send a command, and return the result in its acknowledgement."""
        self.send_command(command, *parameters)
        ack = self.wait_for_message("COMMAND_ACK")
        assert (ack.command, ack.target_system, ack.target_component) == (command, 255, 190)
        return ack.result


class MavlinkVehicle(Vehicle):
    """Like a real autopilot, it streams only requested messages and enforces gimbal ownership."""

    def __init__(self, is_px4, system=1):
        super().__init__()
        self.is_px4 = self.needs_priming = is_px4
        self.peer, self.system, self.mav_type = MavlinkPeer(system, 1), system, 2
        self.parameters = {"link": "mavlink", "address": self.peer.address}
        self.autopilot_parameters = dict(PX4_PARAMETERS if is_px4 else ARDUPILOT_PARAMETERS)
        self.landed_state, self.nose_up_deg = 2, 0.0
        self.rc_pulses_us = None
        self.streams, self.gimbal_streams = set(), set()
        self.gimbal_owner, self.gimbal_commands = None, []
        self.gimbal, self.gimbal_component = (
            (4 | 8 | 32, compute_frd_to_ned(0)),
            154 if is_px4 else 1,
        )

    def close(self):
        self.peer.socket.close()

    def receive_messages(self):
        for message in self.peer.read():
            if message.get_type() != "HEARTBEAT":
                assert message.target_system == self.system
                if message.target_component == 1:
                    getattr(self, f"_on_{message.get_type().lower()}")(message)
                else:
                    assert (message.target_component, message.command) == (154, 511)
                    self.gimbal_streams.add(message.param1)

    def publish_state(self):
        mav, time_ms = self.peer.mav, round(get_uptime_s() * 1000)
        modes = (3 << 16, 6 << 16) if self.is_px4 else (5, 4)  # Position, Offboard; Loiter, Guided
        flags, status = 1 | 128 * self.armed, 5 if self.is_failsafe else 4
        if 245 in self.streams:
            mav.extended_sys_state_send(0, self.landed_state)
        mav.heartbeat_send(
            self.mav_type, 12 if self.is_px4 else 3, flags, modes[self.handed_over], status
        )
        if self.gimbal_component:
            self._report_gimbal(time_ms)
        position = round(LATITUDE_DEG * 1e7), round(LONGITUDE_DEG * 1e7), round(ALTITUDE_M * 1000)
        if 33 in self.streams:
            height_mm = round((HEIGHT_M - self.home_height_m) * 1000)
            mav.global_position_int_send(time_ms, *position, height_mm, 0, 0, 0, 0)
        if 24 in self.streams:
            ellipsoid_mm = round((ALTITUDE_M + GEOID_HEIGHT_M) * 1000)
            mav.gps_raw_int_send(0, 3, *position, 0, 0, 0, 0, 10, ellipsoid_mm, 2000, 3000)
        if 65 in self.streams and self.rc_pulses_us:
            pulses_us = self.rc_pulses_us
            mav.rc_channels_send(time_ms, len(pulses_us), *(pulses_us + [0] * 18)[:18], 255)
        if 132 in self.streams and self.rangefinder_m:
            mav.distance_sensor_send(
                time_ms, 20, 4000, round(self.rangefinder_m * 100), 0, 0, 25, 0
            )
        if 32 in self.streams:
            down_m = GROUND_BELOW_ORIGIN_M - HEIGHT_M
            mav.local_position_ned_send(time_ms, 1, 2, down_m, self.north_m_s, 0, 0)
        if 31 in self.streams:
            attitude = compute_frd_to_ned(self.heading_deg, self.nose_up_deg)
            mav.attitude_quaternion_send(time_ms, *attitude, 0, 0, 0)

    def _report_gimbal(self, time_ms):
        """The autopilot reports as component 1. A MAVLink gimbal reports for itself."""
        mav, is_device = self.peer.mav, self.gimbal_component != 1
        mav.srcComponent = self.gimbal_component
        if is_device:
            mav.heartbeat_send(26, 8, 0, 0, 4)
        if 285 in (self.gimbal_streams if is_device else self.streams):
            mav.gimbal_device_attitude_status_send(0, 0, time_ms, *self.gimbal, 0, 0, 0, 0)
        mav.srcComponent = 1

    def _on_set_position_target_local_ned(self, target):
        self.record_type_mask(target)
        self.setpoints.append(Setpoint(target.vx, target.vy, target.vz, target.yaw_rate))

    def _on_param_request_read(self, request):
        value = self.autopilot_parameters[request.param_id]
        value_type = 6 if isinstance(value, int) else 9
        if self.is_px4 and value_type == 6:  # PX4 copies an integer's bytes; ArduPilot casts it
            (value,) = struct.unpack("<f", struct.pack("<i", value))
        self.peer.mav.param_value_send(request.param_id.encode(), value, value_type, 1, 0)

    def _on_command_long(self, command):
        assert command.command in (511, 1001), "the link must never arm, take off or change mode"
        if command.command == 511:
            self.streams.add(command.param1)
        else:
            self.gimbal_owner = None if command.param1 == -3 else (command.param1, command.param2)
        self.peer.mav.command_ack_send(command.command, 0)

    def _on_gimbal_manager_set_attitude(self, command):
        assert all(map(math.isnan, command.q)), "ArduPilot drops rates that come with an attitude"
        rates = command.angular_velocity_y, command.angular_velocity_z
        self._record_gimbal_command(command, GimbalCommand("rates", *rates, command.flags))

    def _on_gimbal_manager_set_pitchyaw(self, command):
        assert np.isnan([command.pitch_rate, command.yaw_rate]).all()
        angles = GimbalCommand("angles", command.pitch, command.yaw, command.flags)
        self._record_gimbal_command(command, angles)

    def _record_gimbal_command(self, message, command):
        if self.gimbal_owner == (message.get_srcSystem(), message.get_srcComponent()):
            self.gimbal_commands.append(command)


class RosVehicle(Vehicle):
    def __init__(self, node):
        super().__init__()
        self.node, self._publishers = node, {}

    def receive_messages(self):
        """Do nothing: the subscriptions receive the messages."""

    def publish(self, topic, message, latched=False):
        from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

        if topic not in self._publishers:
            durability = DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE
            qos = QoSProfile(
                depth=1, reliability=ReliabilityPolicy.BEST_EFFORT, durability=durability
            )
            self._publishers[topic] = self.node.create_publisher(type(message), topic, qos)
        self._publishers[topic].publish(message)

    def build_odometry(self):
        from nav_msgs.msg import Odometry

        odometry, yaw = Odometry(), math.radians(90 - self.heading_deg)
        odometry.header.stamp = self.node.get_clock().now().to_msg()
        pose, velocity = odometry.pose.pose, odometry.twist.twist.linear
        pose.position.x, pose.position.y = 2.0, 1.0
        pose.position.z = HEIGHT_M - GROUND_BELOW_ORIGIN_M
        pose.orientation.z, pose.orientation.w = math.sin(yaw / 2), math.cos(yaw / 2)
        velocity.x, velocity.y = self.north_m_s * math.sin(yaw), self.north_m_s * math.cos(yaw)
        return odometry

    def build_satellite_fix(self):
        from sensor_msgs.msg import NavSatFix

        fix = NavSatFix(latitude=LATITUDE_DEG, longitude=LONGITUDE_DEG, position_covariance_type=2)
        fix.header.stamp, fix.status.status = self.node.get_clock().now().to_msg(), 0
        fix.altitude = ALTITUDE_M + GEOID_HEIGHT_M
        fix.position_covariance = np.diag([4.0, 4, 9]).ravel()
        return fix

    def record_enu_setpoint(self, velocity, anticlockwise):
        self.setpoints.append(Setpoint(velocity.y, velocity.x, -velocity.z, -anticlockwise))


class TwistVehicle(RosVehicle):
    def __init__(self, node):
        from geometry_msgs.msg import TwistStamped

        super().__init__(node)
        self.parameters = {"link": "twist"}
        node.create_subscription(TwistStamped, "cmd_vel", self._on_twist, 100)

    def publish_state(self):
        from geometry_msgs.msg import Quaternion, QuaternionStamped
        from std_msgs.msg import Bool, Float64

        if self.handed_over is not None:
            self.publish("handed_over", Bool(data=self.handed_over and self.armed))
        self.publish("gimbal/attitude", QuaternionStamped(quaternion=Quaternion(y=0.6, w=0.8)))
        self.publish("height", Float64(data=HEIGHT_M))
        self.publish("odometry", self.build_odometry())
        self.publish("gps/fix", self.build_satellite_fix())

    def _on_twist(self, message):
        assert message.header.frame_id == "map"
        assert message.twist.angular.x == message.twist.angular.y == 0
        self.record_enu_setpoint(message.twist.linear, message.twist.angular.z)


class MavrosVehicle(RosVehicle):
    needs_priming = True

    def __init__(self, node):
        from mavros_msgs.msg import PositionTarget
        from mavros_msgs.srv import VehicleInfoGet
        from rcl_interfaces.srv import GetParameters

        super().__init__(node)
        self.parameters, self.modes = {"link": "mavros"}, ("POSCTL", "OFFBOARD")
        node.create_subscription(PositionTarget, "mavros/setpoint_raw/local", self._on_target, 100)
        node.create_service(GetParameters, "mavros/param/get_parameters", self._on_get_parameters)
        node.create_service(VehicleInfoGet, "mavros/vehicle_info_get", self._on_vehicle_info)

    def publish_state(self):
        from mavros_msgs.msg import Altitude, State
        from std_msgs.msg import Float64

        state = State(connected=True, armed=self.armed, mode=self.modes[self.handed_over])
        state.system_status = 5 if self.is_failsafe else 4
        self.publish("mavros/state", state, latched=True)
        self.publish("mavros/altitude", Altitude(bottom_clearance=self.rangefinder_m or math.nan))
        self.publish("mavros/global_position/rel_alt", Float64(data=HEIGHT_M - self.home_height_m))
        self.publish("mavros/local_position/odom", self.build_odometry())
        self.publish("mavros/global_position/global", self.build_satellite_fix())

    def _on_target(self, target):
        self.record_type_mask(target)
        self.record_enu_setpoint(target.velocity, target.yaw_rate)

    def _on_vehicle_info(self, _, response):
        from mavros_msgs.msg import VehicleInfo

        autopilot = 12 if "OFFBOARD" in self.modes else 3
        response.success, response.vehicles = True, [VehicleInfo(autopilot=autopilot, type=2)]
        return response

    def _on_get_parameters(self, request, response):
        from rclpy.parameter import Parameter

        values = (Parameter(name, value={"COM_OF_LOSS_T": 4.0}.get(name)) for name in request.names)
        response.values = [value.get_parameter_value() for value in values]
        return response


class Px4Vehicle(RosVehicle):
    def __init__(self, node):
        from px4_msgs import msg

        super().__init__(node)
        self.msg, self.parameters, self.heartbeat_count = msg, {"link": "px4"}, 0
        self.status_topic = self.get_topic_name(msg.VehicleStatus, "vehicle_status")
        self.position_is_valid = True
        subscribe = node.create_subscription
        subscribe(msg.OffboardControlMode, "fmu/in/offboard_control_mode", self._on_mode, 100)
        subscribe(msg.TrajectorySetpoint, "fmu/in/trajectory_setpoint", self._on_setpoint, 100)

    @staticmethod
    def get_topic_name(message_type, name):
        version = getattr(message_type, "MESSAGE_VERSION", 0)
        return f"fmu/out/{name}_v{version}" if version else f"fmu/out/{name}"

    def publish_state(self):
        msg, time_us = self.msg, round(get_uptime_s() * 1e6)
        status = msg.VehicleStatus(
            arming_state=1 + self.armed,
            nav_state=14 if self.handed_over else 2,
            vehicle_type=msg.VehicleStatus.VEHICLE_TYPE_ROTARY_WING,
            failsafe=self.is_failsafe,
        )
        self.publish(self.status_topic, status, latched=True)
        position = msg.VehicleLocalPosition(
            timestamp=time_us, x=1.0, y=2.0, z=GROUND_BELOW_ORIGIN_M - HEIGHT_M, vx=self.north_m_s
        )
        position.z_valid = position.v_xy_valid = position.v_z_valid = True
        position.xy_valid = self.position_is_valid
        if self.rangefinder_m:
            position.dist_bottom, position.dist_bottom_valid = self.rangefinder_m, True
            position.dist_bottom_sensor_bitfield = 1
        home_z_m = GROUND_BELOW_ORIGIN_M - self.home_height_m
        reports = {
            "home_position": msg.HomePosition(z=home_z_m, valid_lpos=True),
            "vehicle_local_position": position,
            "vehicle_global_position": msg.VehicleGlobalPosition(
                timestamp=time_us,
                lat=LATITUDE_DEG,
                lon=LONGITUDE_DEG,
                alt_ellipsoid=ALTITUDE_M + GEOID_HEIGHT_M,
                lat_lon_valid=True,
                eph=2.0,
                epv=3.0,
            ),
            "vehicle_attitude": msg.VehicleAttitude(
                timestamp=time_us, q=compute_frd_to_ned(self.heading_deg)
            ),
        }
        for name, message in reports.items():
            self.publish(self.get_topic_name(type(message), name), message, latched=True)

    def _on_mode(self, mode):
        fields = mode.get_fields_and_field_types()
        self.controlled_fields |= {name for name in fields if getattr(mode, name) is True}
        self.heartbeat_count += 1

    def _on_setpoint(self, setpoint):
        names = "position", "velocity", "acceleration", "jerk", "yaw"
        fields = {name: getattr(setpoint, name) for name in names} | {"yaw rate": setpoint.yawspeed}
        self.controlled_fields |= {
            name for name, value in fields.items() if not np.isnan(value).all()
        }
        self.setpoints.append(Setpoint(*setpoint.velocity.tolist(), setpoint.yawspeed))


def make_vehicle(name, node):
    import pytest

    if name.startswith("mavlink"):
        pytest.importorskip("pymavlink")
        return MavlinkVehicle(is_px4=name == "mavlink-px4")
    if name != "twist":
        pytest.importorskip(f"{name}_msgs")
    return {"twist": TwistVehicle, "mavros": MavrosVehicle, "px4": Px4Vehicle}[name](node)


LINKS = ["twist", "mavlink-px4", "mavlink-ardupilot", "mavros", "px4"]
