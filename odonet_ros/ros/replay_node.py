"""The `replay` node: plays a bag's camera to a tracker on simulated time, and records it."""

import array
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rclpy.serialization import serialize_message
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from odonet_ros import msg
from odonet_ros.errors import InputError
from odonet_ros.io.bags.images import find_calibration_topics, read_camera_messages
from odonet_ros.io.bags.reader import Bag
from odonet_ros.io.output_paths import check_output
from odonet_ros.io.topics import IMAGE_MESSAGE_TYPES
from odonet_ros.ros.image_player import ImagePlayer
from odonet_ros.ros.node_runner import run_process
from odonet_ros.ros.parameters import declare_settings, read_settings
from odonet_ros.ros.settings import ReplaySettings
from odonet_ros.tracking.output.bag_writer import BagWriter
from odonet_ros.tracking.output.message_fields import OUTPUTS

_CLOCK_PERIOD_S = 0.02
_RESPONSE_TIMEOUT_S = 5.0


class BagReplay:
    def __init__(self, player: ImagePlayer, settings: ReplaySettings) -> None:
        bag_path, self._output_path = Path(settings.bag), Path(settings.out)
        if not settings.bag or not bag_path.exists():
            raise InputError(f"bag must be an existing path; got '{settings.bag}'")
        check_output(self._output_path, bag_path)
        if self._output_path.exists() or self._output_path.suffix != ".mcap":
            raise InputError(f"out must be a new file that ends in .mcap; got '{settings.out}'")
        self._player, self._bag, self._rate = player, Bag(bag_path), settings.rate
        image_topic = self._bag.select_topic(IMAGE_MESSAGE_TYPES, settings.topic or None, "image")
        self._image_topic = image_topic
        # Video is published decoded, so that its message package need not be installed.
        messages = read_camera_messages(self._bag, image_topic, lambda *_: None)
        first_image = next((one.content for one in messages if one.topic == image_topic), None)
        if first_image is None:
            raise InputError(f"no image in {image_topic} can be read")
        is_compressed = hasattr(first_image, "format")
        endpoint = (CompressedImage, "image/compressed") if is_compressed else (Image, "image")
        self._publishers = {image_topic: player.node.create_publisher(*endpoint, 10)}
        for topic in find_calibration_topics(self._bag, image_topic):
            self._publishers[topic] = player.node.create_publisher(CameraInfo, "camera_info", 10)
        self._clock_publisher, self._now_ns = player.node.create_publisher(Clock, "/clock", 1), 0

    def play_and_record(self) -> str:
        """Play the whole bag, and return a one-line summary."""
        player, sent_count, clock_origin, last_header = self._player, 0, None, None
        with closing(BagWriter(self._output_path)) as writer:
            for topic, (name, _) in OUTPUTS.items():
                record = partial(self._record_message, writer, topic, name)
                player.node.create_subscription(getattr(msg, name), f"tracker/{topic}", record, 100)
            player.wait_for_tracker(self._publishers[self._image_topic])
            for topic, recorded_ns, content in read_camera_messages(self._bag, self._image_topic):
                message = _copy_fields(content, self._publishers[topic].msg_type())
                self._advance_clock(recorded_ns, clock_origin)
                target_count = len(player.targets)
                self._publishers[topic].publish(message)
                if topic != self._image_topic:
                    continue
                sent_count, last_header = sent_count + 1, message.header
                # The `box` parameter refers to the first image, so that one must not be dropped.
                if not (clock_origin and self._rate):
                    self._wait_for_next_target(target_count)
                    clock_origin = recorded_ns, time.monotonic()
            player.spin(_RESPONSE_TIMEOUT_S, partial(player.has_target_for, last_header))
            player.spin(0.5)  # receive the last image's other topics
        counts = f"{len(player.targets)} of {sent_count}"
        return f"the tracker processed {counts} images; see {self._output_path}"

    def _wait_for_next_target(self, target_count: int) -> None:
        self._player.spin(_RESPONSE_TIMEOUT_S, lambda: len(self._player.targets) > target_count)

    def _advance_clock(self, end_ns: int, origin: tuple[int, float] | None) -> None:
        """Publish /clock up to `end_ns`. `origin` is (bag time in ns, monotonic time in s)."""
        while True:
            self._now_ns = end_ns
            if origin and self._rate:
                elapsed_ns = round((time.monotonic() - origin[1]) * self._rate * 1e9)
                self._now_ns = min(origin[0] + elapsed_ns, end_ns)
            self._clock_publisher.publish(Clock(clock=Time(nanoseconds=self._now_ns).to_msg()))
            if self._now_ns == end_ns:
                self._player.spin(0)
                return
            self._player.spin(min((end_ns - self._now_ns) / 1e9 / self._rate, _CLOCK_PERIOD_S))

    def _record_message(self, writer: BagWriter, topic: str, type_name: str, message: Any) -> None:
        data = serialize_message(message)
        writer.write_message(f"/tracker/{topic}", f"odonet_ros/msg/{type_name}", self._now_ns, data)


def _copy_fields(source: Any, message: Any) -> Any:
    """Fill an rclpy message from a bag's. ROS 1 messages have extra and upper-case fields."""
    values = {name.lower(): value for name, value in vars(source).items()}
    for name in message.get_fields_and_field_types():
        value, default = values[name], getattr(message, name)
        if hasattr(default, "get_fields_and_field_types"):
            _copy_fields(value, default)
        elif isinstance(default, array.array):
            setattr(message, name, array.array(default.typecode, value.tobytes()))
        else:
            setattr(message, name, np.array(value) if isinstance(default, np.ndarray) else value)
    return message


def _replay_bag() -> None:
    try:
        with closing(ImagePlayer(None, "replay", sys.argv)) as player:
            declare_settings(player.node, ReplaySettings())
            replay = BagReplay(player, read_settings(player.node, ReplaySettings))
            player.node.get_logger().info(replay.play_and_record())
    except OSError as error:
        raise InputError(str(error)) from None


def main() -> int:
    return run_process(_replay_bag)


if __name__ == "__main__":
    sys.exit(main())
