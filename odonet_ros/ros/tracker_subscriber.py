"""A subscription to a tracker node that joins its three topics into estimates."""

from collections.abc import Callable
from dataclasses import replace

from rclpy.node import Node

from odonet_ros.msg import DriftWarning, MotionVector, TrackedTarget
from odonet_ros.ros.messages import to_seconds
from odonet_ros.tracking import Estimate
from odonet_ros.tracking.output.message_fields import to_estimate


class TrackerSubscriber:
    """DDS does not order messages across topics, so a target may wait for its motion message."""

    def __init__(self, node: Node, on_estimate: Callable[[Estimate], None]) -> None:
        self._node, self._on_estimate = node, on_estimate
        self._warning = DriftWarning()
        self._motion: MotionVector | None = None
        self._pending_target: TrackedTarget | None = None
        self._subscriptions = [
            node.create_subscription(DriftWarning, "tracker/drift_warning", self._on_warning, 1),
            node.create_subscription(MotionVector, "tracker/motion", self._on_motion, 1),
            node.create_subscription(TrackedTarget, "tracker/target", self._on_target, 1),
        ]

    def close(self) -> None:
        for subscription in self._subscriptions:
            self._node.destroy_subscription(subscription)

    def _on_warning(self, warning: DriftWarning) -> None:
        self._warning = warning

    def _on_motion(self, motion: MotionVector) -> None:
        self._motion = motion
        self._join_messages()

    def _on_target(self, target: TrackedTarget) -> None:
        self._pending_target = target
        self._join_messages()

    def _join_messages(self) -> None:
        target, motion = self._pending_target, self._motion
        if not target or (motion and motion.header != target.header):
            return
        self._pending_target = None
        # A warning that is one image late is harmless, because the target's state reflects it too.
        warning = self._warning if self._warning.id == target.id else None
        try:
            estimate = to_estimate(target, warning, motion)
        except IndexError:
            text = "ignored a tracker message with an unknown state or warning level"
            self._node.get_logger().error(text, throttle_duration_sec=5)
        else:
            self._on_estimate(replace(estimate, stamp=to_seconds(target.header)))
