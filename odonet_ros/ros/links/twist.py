"""The generic link: publishes `TwistStamped` commands and subscribes to `Odometry`."""

import math
from functools import partial
from typing import Any

import numpy as np
from geometry_msgs.msg import QuaternionStamped, TwistStamped, Vector3Stamped
from nav_msgs.msg import Odometry
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import NavSatFix
from std_msgs.msg import Bool, Float64, Header

from odonet_ros.following.autopilot.link import SetpointGate
from odonet_ros.following.autopilot.telemetry import WORLD_FRAME, Fix, Readings, TelemetryCallback
from odonet_ros.following.geodesy import GeodeticPosition
from odonet_ros.following.vehicle import Command, Decision, Engagement, Quaternion
from odonet_ros.geometry.rotations import compute_norm, compute_rotation_matrix
from odonet_ros.ros.messages import to_seconds
from odonet_ros.tracking.output.message_fields import fill_message, vector_to_fields


class TwistLink:
    """Implements `Link`. With `listen_only` it publishes nothing, for a dry run on odometry."""

    warning = ""

    def __init__(
        self, node: Node, on_telemetry: TelemetryCallback, has_gimbal: bool, listen_only: bool
    ) -> None:
        self._node = node
        odometry = node.resolve_topic_name("odometry")
        self.readings = Readings(on_telemetry, mode=odometry, fix=odometry, attitude=odometry)
        self._has_height_topic = False  # until `height` is received, the ground is at z = 0
        self._was_active, self._gate = False, SetpointGate()
        self._handed_over: bool | None = None
        for message_type, topic, callback in [
            (Odometry, odometry, self._on_odometry),
            (Float64, "height", self._on_height),
            (Bool, "handed_over", self._on_handed_over),
            (QuaternionStamped, "gimbal/attitude", self._on_gimbal),
            (NavSatFix, "gps/fix", partial(put_satellite_fix, self.readings)),
        ]:
            node.create_subscription(message_type, topic, callback, qos_profile_sensor_data)
        self._twist_publisher: Any = None
        self._gimbal_publisher: Any = None
        if not listen_only:
            self._twist_publisher = node.create_publisher(TwistStamped, "cmd_vel", 1)
        if has_gimbal and not listen_only:
            self._gimbal_publisher = node.create_publisher(Vector3Stamped, "gimbal/cmd_rates", 1)

    def update_readings(self) -> None:
        """Do nothing: the subscriptions update the readings."""

    def send_decision(self, decision: Decision) -> None:
        """Publish the velocity and gimbal rates that `decision.engagement` permits."""
        handed_over, header = bool(self.readings.handed_over.last), create_world_header(self._node)
        # A publisher of `handed_over` has selected this link as the vehicle's only command source.
        command = self._gate.select_setpoint(decision, handed_over, bool(self._handed_over))
        if command and self._twist_publisher:
            self._twist_publisher.publish(build_twist_message(command, header))
        is_active = decision.engagement is Engagement.ACTIVE
        # One more message follows deactivation, so that the last rate is zero.
        if self._gimbal_publisher and (is_active or command or self._was_active):
            upwards, anticlockwise = (is_active and decision.command.gimbal_rates_rad_s) or (0, 0)
            rates = {"vector": vector_to_fields((0, -upwards, anticlockwise))}
            self._gimbal_publisher.publish(fill_message(Vector3Stamped(header=header), rates))
        self._was_active = is_active

    def _on_odometry(self, odometry: Odometry) -> None:
        # Assume a hand-over only if the topic has no publisher: a first message may be pending.
        topic = self._node.resolve_topic_name("handed_over")
        has_no_publisher = self._handed_over is None and not self._node.count_publishers(topic)
        self.readings.handed_over.set_value(self._handed_over or has_no_publisher)
        if not self._has_height_topic:
            self.readings.height_m.set_value(odometry.pose.pose.position.z)
        fix, attitude = convert_odometry(odometry)
        self.readings.frame_id = odometry.header.frame_id or WORLD_FRAME
        self.readings.fix.set_value(fix)
        self.readings.put_attitude(fix.stamp, attitude)

    def _on_height(self, height: Float64) -> None:
        self._has_height_topic = True
        self.readings.height_m.set_value(height.data)
        if 0 < height.data < math.inf:
            self.readings.rangefinder_height_m.set_value(height.data)

    def _on_handed_over(self, handed_over: Bool) -> None:
        self._handed_over = handed_over.data
        self.readings.handed_over.set_value(handed_over.data)

    def _on_gimbal(self, attitude: QuaternionStamped) -> None:
        self.readings.gimbal.set_value(_to_quaternion(attitude.quaternion))


def convert_odometry(odometry: Odometry) -> tuple[Fix, Quaternion]:
    """Return the ENU position and velocity, and the FLU-to-ENU attitude."""
    position, body_velocity = odometry.pose.pose.position, odometry.twist.twist.linear
    attitude = _to_quaternion(odometry.pose.pose.orientation)
    # The twist is in body axes. An invalid attitude gives NaN, which the follower reports.
    rotation = (
        compute_rotation_matrix(attitude)
        if compute_norm(np.array(attitude)) > 0.5
        else np.full((3, 3), np.nan)
    )
    east, north, up = (rotation @ (body_velocity.x, body_velocity.y, body_velocity.z)).tolist()
    stamp = to_seconds(odometry.header)
    return Fix(stamp, (position.x, position.y, position.z), (east, north, up)), attitude


def convert_satellite_fix(fix: NavSatFix) -> GeodeticPosition | None:
    """Return None without a valid fix. An unknown covariance becomes zero."""
    is_known = fix.position_covariance_type != fix.COVARIANCE_TYPE_UNKNOWN
    covariance_m2 = np.reshape(fix.position_covariance if is_known else np.zeros(9), (3, 3))
    position = GeodeticPosition(fix.latitude, fix.longitude, fix.altitude, covariance_m2)
    return position if fix.status.status >= fix.status.STATUS_FIX and position.is_valid else None


def put_satellite_fix(readings: Readings, fix: NavSatFix) -> None:
    """Store the vehicle's latitude and longitude in `readings`, if they are valid."""
    if position := convert_satellite_fix(fix):
        readings.put_geodetic_position(to_seconds(fix.header), position)


def create_world_header(node: Node) -> Header:
    """Return a header in `WORLD_FRAME`, stamped with the node's current time."""
    return Header(stamp=node.get_clock().now().to_msg(), frame_id=WORLD_FRAME)


def build_twist_message(command: Command, header: Header) -> TwistStamped:
    """Return the ENU velocity (m/s) and anticlockwise yaw rate (rad/s) as a twist."""
    angular_velocity = 0, 0, command.yaw_rate_rad_s
    twist = {
        "linear": vector_to_fields(command.velocity_m_s),
        "angular": vector_to_fields(angular_velocity),
    }
    return fill_message(TwistStamped(header=header), {"twist": twist})


def _to_quaternion(message: Any) -> Quaternion:
    return message.x, message.y, message.z, message.w
