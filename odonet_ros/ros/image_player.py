"""A simulated camera that publishes images to a tracker node in another process."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import rclpy
from rclpy.executors import SingleThreadedExecutor
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from odonet_ros.errors import InputError
from odonet_ros.msg import TrackedTarget
from odonet_ros.ros.messages import create_image_message
from odonet_ros.ros.node_runner import initialise_ros
from odonet_ros.ros.transport import get_profile_environment

_START_TIMEOUT_S = 60.0
_NO_RESPONSE = f"the tracker node did not respond within {_START_TIMEOUT_S:g} s; see its log"


def build_ros_arguments(namespace: str, parameters: Mapping[str, Any]) -> list[str]:
    """Return the command-line arguments that set a node's namespace and parameters."""
    arguments = ["--ros-args", "-r", f"__ns:={namespace}"]
    for name, value in parameters.items():
        arguments += ["-p", f"{name}:={json.dumps(value)}"]
    return arguments


@contextmanager
def run_tracker_process(
    namespace: str, parameters: Mapping[str, Any]
) -> Iterator[subprocess.Popen]:
    """Start a tracker node; on exit, send it SIGINT and wait for it."""
    command = [sys.executable, "-m", "odonet_ros.ros.entry_point", "tracker"]
    with subprocess.Popen(command + build_ros_arguments(namespace, parameters)) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)


class ImagePlayer:
    """A node in its own ROS context that collects `tracker/target` messages in `targets`."""

    def __init__(
        self, namespace: str | None, name: str = "camera", ros_args: Sequence[str] = ()
    ) -> None:
        os.environ.update(get_profile_environment())
        self._context = rclpy.Context()
        initialise_ros(args=list(ros_args), context=self._context)
        self.node = rclpy.create_node(name, namespace=namespace, context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self.targets: list[TrackedTarget] = []
        self._subscription = self.node.create_subscription(
            TrackedTarget, "tracker/target", lambda target: self.targets.append(target), 100
        )

    def close(self) -> None:
        self._executor.shutdown()
        self.node.destroy_node()
        self._context.try_shutdown()

    def spin(self, timeout_s: float, until: Callable[[], Any] = lambda: False) -> bool:
        """Run callbacks until `until()` is true or `timeout_s` has passed. Return `until()`."""
        deadline_s = time.monotonic() + timeout_s
        while not until():
            self._executor.spin_once(timeout_sec=min(max(deadline_s - time.monotonic(), 0), 0.05))
            if time.monotonic() >= deadline_s:
                return bool(until())
        return True

    def wait_for_tracker(self, image_publisher: Any) -> None:
        """Block until a tracker subscribes to `image_publisher` and publishes its target."""

        def is_connected() -> bool:
            publisher_count = self.node.count_publishers(self._subscription.topic_name)
            return bool(publisher_count and image_publisher.get_subscription_count())

        if not self.spin(_START_TIMEOUT_S, is_connected):
            raise InputError(_NO_RESPONSE)
        self.spin(0.5)  # discovery may complete later on the tracker's side

    def has_target_for(self, header: Header | None) -> bool:
        """Return whether the latest target message is for the image with this header."""
        return bool(self.targets) and self.targets[-1].header == header

    def play_images(
        self, images: Iterator[np.ndarray], fps: float, qos: Any = 1
    ) -> Iterator[Header]:
        """Publish BGR images at `fps`, and yield the header of each.

        The first is repeated until the tracker responds, because the `box` parameter refers to it.
        """
        publisher = self.node.create_publisher(Image, "image", qos)
        first_bgr, header = next(images), self._create_header()
        deadline_s = time.monotonic() + _START_TIMEOUT_S
        while not self.spin(0.25, until=lambda: self.targets):
            if time.monotonic() > deadline_s:
                raise InputError(_NO_RESPONSE)
            header = self._create_header()  # the tracker warns about a repeated stamp
            publisher.publish(create_image_message(first_bgr, header))
        publish_time_s = time.monotonic()
        yield header
        for bgr in images:
            publish_time_s += 1 / fps
            self.spin(publish_time_s - time.monotonic())
            header = self._create_header()
            publisher.publish(create_image_message(bgr, header))
            yield header
        self.spin(1.0, until=lambda: self.has_target_for(header))

    def _create_header(self) -> Header:
        return Header(stamp=self.node.get_clock().now().to_msg(), frame_id="camera_optical")
