"""The `recorder` node: writes the camera's, tracker's and follower's topics to one MCAP file."""

import os
import sys
import threading
from pathlib import Path
from typing import Any

import cv2
from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from rcl_interfaces.msg import Log
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.serialization import serialize_message
from sensor_msgs.msg import Image

from odonet_ros.errors import InputError, summarise_error
from odonet_ros.io.encodings import to_frame
from odonet_ros.io.latest_queue import LatestQueue
from odonet_ros.ros.camera_subscriber import CameraSubscriber
from odonet_ros.ros.node_runner import (
    create_diagnostics_publisher,
    create_steady_timer,
    load_read_only_settings,
    run_node,
)
from odonet_ros.ros.polled_subscription import PolledSubscription
from odonet_ros.ros.settings import NodeSettings, RecorderSettings

try:
    from odonet_ros.recording import topics
    from odonet_ros.recording.flight_writer import FlightWriter
    from odonet_ros.recording.video_encoder import VIDEO_TYPE, VideoEncoder
except ImportError as error:
    _hint = "pip install -r requirements/eval.txt"
    raise SystemExit(
        f"error: the recorder lacks a dependency: {summarise_error(error)}; {_hint}"
    ) from None

_POLL_PERIOD_S = 0.1
_QUEUE_DEPTH = 500
_NICENESS = 10  # on busy cores, the recorder drops images and the tracker keeps its rate


class RecorderNode(Node):
    def __init__(self) -> None:
        super().__init__("recorder")
        settings = load_read_only_settings(self, RecorderSettings())
        if not settings.record:
            raise InputError("record must be the directory for recordings; got ''")
        self._writer = FlightWriter(
            Path(settings.record).expanduser(), settings.record_max_mib << 20
        )
        self._encoder = VideoEncoder(round(settings.record_mbit_s * 1e6))
        self._raw_images = LatestQueue[tuple[str, Image, int]]()
        self._skipped_image_count, self._encoder_fault, self._reported_fault = 0, "", ""
        self._encoder_thread = threading.Thread(target=self._encode_images, daemon=True)
        self._encoder_thread.start()

        camera_settings = NodeSettings(transport=settings.transport)
        self._camera = CameraSubscriber(self, camera_settings, self._on_image, decode_video=False)
        self._polled_subscriptions = self._create_subscriptions()
        self._publish_diagnostic_status = create_diagnostics_publisher(self)
        create_steady_timer(self, _POLL_PERIOD_S, self._record_waiting_messages)
        create_steady_timer(self, 1.0, self._report_status)
        self.get_logger().info(f"recording to {self._writer.path}")

    def destroy_node(self) -> None:
        self._record_waiting_messages()
        self._raw_images.close()
        self._encoder_thread.join()
        self._writer.close()
        self._report_status()
        size_mib = self._writer.size_bytes / 2**20
        self.get_logger().info(f"recorded {size_mib:.1f} MiB; run: odonet eval {self._writer.path}")
        super().destroy_node()

    def _create_subscriptions(self) -> list[PolledSubscription]:
        best_effort = QoSProfile(depth=_QUEUE_DEPTH, reliability=ReliabilityPolicy.BEST_EFFORT)
        latched = QoSProfile(depth=_QUEUE_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        reliable = QoSProfile(depth=_QUEUE_DEPTH)
        specifications = [
            (type_name, f"{node}/{topic}", latched if topic == "events" else reliable)
            for node in ("tracker", "follower")
            for topic, type_name in topics.TOPICS_BY_NODE[node].items()
        ]
        specifications += [
            ("sensor_msgs/msg/CameraInfo", self._camera.camera_info.topic, best_effort),
            ("diagnostic_msgs/msg/DiagnosticArray", "/diagnostics", best_effort),
        ]
        return [PolledSubscription(self, *specification) for specification in specifications]

    def _record_waiting_messages(self) -> None:
        messages = [
            (self._writer.get_time_ns() - age_ns, subscription.topic, subscription.type_name, data)
            for subscription in self._polled_subscriptions
            for data, age_ns in subscription.take_messages()
        ]
        for recorded_ns, topic, type_name, data in sorted(messages):
            self._writer.add_message(topic, type_name, data, recorded_ns)

    def _on_image(self, message: Any) -> None:
        """Queue a raw image for the encoder, or record a compressed one unchanged."""
        writer, topic = self._writer, self._camera.topic
        if writer.stop_reason or writer.video_stop_reason:
            return
        if isinstance(message, Image):
            item = f"{topic}/foxglove", message, writer.get_time_ns()
            self._skipped_image_count += self._raw_images.put_item(item)
        else:
            type_name = f"{type(message).__module__.partition('.')[0]}/msg/{type(message).__name__}"
            writer.add_message(topic, type_name, serialize_message(message), is_video=True)

    def _encode_images(self) -> None:
        for topic, image, recorded_ns in self._raw_images:
            try:
                for data in self._encoder.encode_frame(to_frame(image), image.header):
                    self._writer.add_message(topic, VIDEO_TYPE, data, recorded_ns, is_video=True)
                self._encoder_fault = ""
            except InputError as error:
                self._encoder_fault = str(error)

    def _describe_fault(self) -> str:
        writer = self._writer
        if writer.stop_reason:
            return f"recording has stopped: {writer.stop_reason}"
        if reason := writer.video_stop_reason or self._encoder_fault:
            return f"video is not being recorded: {reason}"
        return "the disk was too slow, so messages are missing" if writer.dropped_count else ""

    def _report_status(self) -> None:
        """Publish diagnostics. A new fault also goes to the log, and to the file for the report."""
        writer, fault = self._writer, self._describe_fault()
        if fault and fault != self._reported_fault:
            self.get_logger().warning(fault)
            stamp = self.get_clock().now().to_msg()
            event = serialize_message(Log(stamp=stamp, level=30, name="recorder", msg=fault))
            topic = f"{self.get_namespace().rstrip('/')}/recorder/events"
            writer.add_message(topic, topics.RECORDER_TOPICS["events"], event)
        self._reported_fault = fault
        counts = {
            "size_mib": writer.size_bytes >> 20,
            "skipped_images": self._skipped_image_count,
            "dropped_messages": writer.dropped_count,
        }
        level = DiagnosticStatus.WARN if fault else DiagnosticStatus.OK
        status = DiagnosticStatus(
            level=DiagnosticStatus.ERROR if writer.stop_reason else level,
            message=fault or f"recording to {writer.path}",
            values=[KeyValue(key=key, value=str(value)) for key, value in counts.items()],
        )
        self._publish_diagnostic_status(status)


def main() -> int:
    os.nice(_NICENESS)  # before the threads start, which inherit it
    cv2.setNumThreads(1)
    return run_node(RecorderNode)


if __name__ == "__main__":
    sys.exit(main())
