"""The follower node's topics for the positions of the vehicle and the target."""

from importlib import import_module
from typing import Any

from nav_msgs.msg import Odometry
from rclpy.node import Node
from rclpy.time import Time
from sensor_msgs.msg import NavSatFix
from std_msgs.msg import Header

from odonet_ros.following.vehicle import TargetState, Telemetry
from odonet_ros.ros import world_messages as messages


class WorldPublisher:
    """Each message has the stamp of its state, and is in the autopilot's local frame."""

    def __init__(self, node: Node) -> None:
        self._node = node
        # /tf is global, so the namespace distinguishes the targets of several vehicles.
        self._target_frame = f"{node.get_namespace()}/target".lstrip("/")
        self._vehicle = node.create_publisher(Odometry, "~/vehicle/odometry", 10)
        self._odometry = node.create_publisher(Odometry, "~/target/odometry", 10)
        self._fix = node.create_publisher(NavSatFix, "~/target/fix", 10)
        self._markers = self._create_optional_publisher(
            "visualization_msgs", "MarkerArray", "~/target/markers"
        )
        self._transforms = self._create_optional_publisher("tf2_msgs", "TFMessage", "/tf")

    def publish_vehicle(self, telemetry: Telemetry, frame_id: str) -> None:
        """Publish `~/vehicle/odometry`."""
        header = _create_header(telemetry.stamp, frame_id)
        self._vehicle.publish(messages.create_vehicle_odometry(telemetry, header))

    def publish_target(self, target: TargetState, frame_id: str) -> None:
        """Publish the topics under `~/target`, and the transform."""
        header, target_frame = _create_header(target.stamp, frame_id), self._target_frame
        self._odometry.publish(messages.create_target_odometry(target, header, target_frame))
        if target.geodetic:
            fix_header = Header(stamp=header.stamp, frame_id=target_frame)
            self._fix.publish(messages.create_fix_message(target.geodetic, fix_header))
        if self._transforms:
            transform = messages.create_target_transform(target, header, target_frame)
            self._transforms.publish(self._transforms.msg_type(transforms=[transform]))
        if self._markers and self._markers.get_subscription_count():
            markers = messages.create_target_markers(target, header)
            self._markers.publish(self._markers.msg_type(markers=markers))

    def _create_optional_publisher(self, package: str, type_name: str, topic: str) -> Any:
        try:
            message_type = getattr(import_module(f"{package}.msg"), type_name)
        except ImportError:
            self._node.get_logger().info(f"{topic} is disabled: {package} is not installed")
            return None
        return self._node.create_publisher(message_type, topic, 10)


def _create_header(stamp: float, frame_id: str) -> Header:
    return Header(stamp=Time(seconds=max(stamp, 0)).to_msg(), frame_id=frame_id)
