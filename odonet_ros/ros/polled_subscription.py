"""A subscription that is read in batches, which costs far less CPU than a callback per message."""

import time
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.qos import QoSProfile

_MAX_AGE_NS = 60 * 10**9  # an older reception time is missing, or precedes a step of the clock


class _UnscheduledGroup(ReentrantCallbackGroup):
    """The executor neither waits for this group's subscriptions nor takes their messages."""

    def can_execute(self, entity: Any) -> bool:
        return False


class PolledSubscription:
    def __init__(self, node: Node, type_name: str, topic: str, qos: QoSProfile) -> None:
        module_name, _, class_name = type_name.replace("/", ".").rpartition(".")
        self._message_class = getattr(import_module(module_name), class_name)
        self._subscription = node.create_subscription(
            self._message_class, topic, lambda _: None, qos, callback_group=_UnscheduledGroup()
        )
        self.type_name, self.topic = type_name, self._subscription.topic_name

    def take_messages(self) -> Iterator[tuple[bytes, int]]:
        """Yield each waiting message in CDR, with the nanoseconds since it was received."""
        with self._subscription.handle:
            while taken := self._subscription.handle.take_message(self._message_class, True):
                age_ns = time.time_ns() - taken[1]["received_timestamp"]
                yield taken[0], age_ns if 0 <= age_ns < _MAX_AGE_NS else 0
