"""A camera or network stream that the tracker node reads itself."""

import threading
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.time import Time
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from odonet_ros.io.live_connection import LiveAddress
from odonet_ros.io.live_source import LiveStream
from odonet_ros.io.source_types import TimedImage
from odonet_ros.io.timestamps import get_std_s
from odonet_ros.io.video_messages import DecodedImage
from odonet_ros.ros.camera_subscriber import CalibrationSubscriber
from odonet_ros.ros.messages import create_image_message
from odonet_ros.ros.settings import NodeSettings


class StreamInput:
    """Calls `on_image` from its own thread, and publishes on `image` for nodes such as the console.

    Stamps are on the node's clock.
    """

    def __init__(self, node: Node, settings: NodeSettings, on_image: Callable[[Any], None]) -> None:
        self._node, self._on_image, self._frame_id = node, on_image, settings.source_frame_id
        address = LiveAddress(settings.source)
        self._stream = LiveStream(address, settings.source_timeout_s, self._get_time_s)
        self._publisher = node.create_publisher(Image, "image", 1)
        self.topic, self.topics = address.name, [self._publisher.topic_name]
        self.camera_info = CalibrationSubscriber(node, settings, self._publisher.topic_name)
        # The thread is not joined, because FFmpeg may block until its timeout.
        self._lock, self._is_closed = threading.Lock(), False
        threading.Thread(target=self._read_stream, daemon=True).start()

    def close(self) -> None:
        self._stream.close()
        with self._lock:
            self._is_closed = True
        self._node.destroy_publisher(self._publisher)
        self.camera_info.close()

    def describe_missing_images(self) -> str:
        """Return a one-line warning that no images arrive, with the cause."""
        return f"no images from {self.topic}: {self._stream.failure or 'waiting for a keyframe'}"

    def _get_time_s(self) -> float:
        return float(self._node.get_clock().now().nanoseconds / 1e9)

    def _read_stream(self) -> None:
        for image in self._stream.read_images():
            with self._lock:
                if not self._is_closed:
                    self._forward_image(image)

    def _forward_image(self, image: TimedImage) -> None:
        header = Header(stamp=Time(seconds=image.stamp).to_msg(), frame_id=self._frame_id)
        self._on_image(DecodedImage.from_bgr(image.bgr, header, stamp_std_s=get_std_s(image.stamp)))
        if self._publisher.get_subscription_count():
            self._publisher.publish(create_image_message(image.bgr, header))
        if image.pixel_aspect_ratio != 1 and not self.camera_info.camera:
            self._node.get_logger().warning(
                f"{self.topic} has a pixel aspect ratio of {image.pixel_aspect_ratio:.3f}; publish "
                "camera_info, because field_of_view_deg assumes square pixels",
                once=True,
            )
