"""The tracker node's output topics."""

from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from odonet_ros import msg
from odonet_ros.io import Frame
from odonet_ros.ros.messages import create_detections_message, create_image_message
from odonet_ros.tracking import Estimate
from odonet_ros.tracking.output.message_fields import OUTPUTS, fill_message
from odonet_ros.tracking.output.overlay import draw_overlay


class TrackerPublisher:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._publishers: dict[str, Any] = {
            topic: node.create_publisher(getattr(msg, type_name), f"~/{topic}", 10)
            for topic, (type_name, _) in OUTPUTS.items()
        }
        self._publishers["overlay"] = node.create_publisher(Image, "~/overlay", 1)
        try:
            from vision_msgs.msg import Detection2DArray
        except ImportError:
            node.get_logger().info("~/detections is disabled: vision_msgs is not installed")
            return
        self._publishers["detections"] = node.create_publisher(Detection2DArray, "~/detections", 10)

    def close(self) -> None:
        for publisher in self._publishers.values():
            self._node.destroy_publisher(publisher)

    def publish_estimate(self, estimate: Estimate, header: Header) -> None:
        """Publish `~/drift_warning`, `~/motion` and `~/target`."""
        for topic, (type_name, build_fields) in OUTPUTS.items():
            message = getattr(msg, type_name)(header=header)
            self._publishers[topic].publish(fill_message(message, build_fields(estimate)))

    def publish_optional_outputs(self, estimate: Estimate, header: Header, frame: Frame) -> None:
        """Publish `~/detections` and `~/overlay`, each only if it has subscribers."""
        detections, overlay = self._publishers.get("detections"), self._publishers["overlay"]
        if detections and detections.get_subscription_count():
            detections.publish(create_detections_message(estimate, header))
        if overlay.get_subscription_count():
            overlay.publish(create_image_message(draw_overlay(frame, estimate), header))
