"""The follower's `~/events`: a log for the pilot of state changes and controls."""

from rcl_interfaces.msg import Log
from rclpy.logging import LoggingSeverity
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

EVENT_QOS = QoSProfile(depth=20, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class EventPublisher:
    def __init__(self, node: Node) -> None:
        self._node, self._publisher = node, node.create_publisher(Log, "~/events", EVENT_QOS)
        self._summary = self._warning = ""

    def report_state(self, summary: str, is_problem: bool, warning: str) -> None:
        """Call it in every control cycle. It publishes only what has changed."""
        if summary != self._summary:
            self._publish_event(summary, is_problem)
        if warning != self._warning:
            text = f"warning: {warning}" if warning else "warning cleared"
            self._publish_event(text, bool(warning))
        self._summary, self._warning = summary, warning

    def report_control(self, control: str, rejection: str = "") -> None:
        """Publish and log that `control` was accepted, or why it was not."""
        text = f"{control} rejected: {rejection}" if rejection else f"{control} accepted"
        self._node.get_logger().info(text)
        self._publish_event(text, bool(rejection))

    def _publish_event(self, text: str, is_problem: bool) -> None:
        level = LoggingSeverity.WARN if is_problem else LoggingSeverity.INFO
        stamp, name = self._node.get_clock().now().to_msg(), self._node.get_logger().name
        self._publisher.publish(Log(stamp=stamp, level=int(level), name=name, msg=text))
