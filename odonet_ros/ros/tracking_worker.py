"""The thread that turns camera images into the tracker's messages while the node is active."""

import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node

from odonet_ros.errors import InputError
from odonet_ros.geometry import Box
from odonet_ros.io import Frame
from odonet_ros.io.encodings import StreamConverter, to_frame
from odonet_ros.io.latest_queue import LatestQueue
from odonet_ros.io.timestamps import TimestampCorrector
from odonet_ros.io.video_messages import DecodedImage
from odonet_ros.ros.camera_subscriber import CameraSubscriber
from odonet_ros.ros.diagnostics import TrackerDiagnostics
from odonet_ros.ros.heap import release_free_memory
from odonet_ros.ros.image_buffer import ImageBuffer, ReceivedImage
from odonet_ros.ros.messages import to_seconds
from odonet_ros.ros.settings import NodeSettings
from odonet_ros.ros.stream_input import StreamInput
from odonet_ros.ros.target_ids import TargetIdCounter
from odonet_ros.ros.tracker_publisher import TrackerPublisher
from odonet_ros.ros.tracking_session import TrackingSession
from odonet_ros.tracking import Estimate, Tracker

_IMAGES_PER_HEAP_TRIM = 15  # the image buffer cycles through free pages, which makes them resident


class ImageInput:
    """Stamps, buffers and enqueues the camera's images, in the thread that receives them."""

    def __init__(self, node: Node, settings: NodeSettings, diagnostics: TrackerDiagnostics) -> None:
        self.buffer, self.queue = ImageBuffer(), LatestQueue[ReceivedImage]()
        self._stamps, self._diagnostics = TimestampCorrector(), diagnostics
        self.camera: StreamInput | CameraSubscriber
        if settings.source:
            self.camera = StreamInput(node, settings, self._on_image)
        else:
            on_lost, on_error = diagnostics.lost_in_transport.add_events, diagnostics.report_error
            self.camera = CameraSubscriber(node, settings, self._on_image, on_lost, on_error)

    def _on_image(self, message: Any) -> None:
        received_s = time.monotonic()
        std_s = message.stamp_std_s if isinstance(message, DecodedImage) else 0.0
        stamp = self._stamps.correct_stamp(to_seconds(message.header), received_s, std_s)
        image = ReceivedImage(message, stamp, received_s)
        self.buffer.add_image(image)
        self._diagnostics.received.add_events()
        if self.queue.put_item(image):
            self._diagnostics.image_counts["dropped"] += 1


class TrackingWorker:
    """Tracks on the latest image in its own thread, so that the executor is never blocked."""

    def __init__(
        self, node: Node, tracker: Tracker, settings: NodeSettings, target_ids: TargetIdCounter
    ) -> None:
        self.diagnostics = TrackerDiagnostics(node)
        self._logger = node.get_logger()
        self._session = TrackingSession(tracker, settings.box, target_ids, self.diagnostics)
        self._session_lock = threading.Lock()
        self._last_processed: tuple[ReceivedImage, Frame] | None = None
        self._publisher = TrackerPublisher(node)
        self.input = ImageInput(node, settings, self.diagnostics)
        self._thread = threading.Thread(target=self._process_queue, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self.input.camera.close()
        self.input.queue.close()
        self._thread.join()
        self._session.stop_track()
        self._publisher.close()

    @property
    def has_image(self) -> bool:
        return self._last_processed is not None

    def select_target(self, target: Box | Sequence[float], stamp: float = 0.0) -> Estimate:
        """Start on a box or an (x, y) point in pixels of the image at `stamp`; 0 is the latest."""
        with self._session_lock:
            if self._last_processed is None:
                raise InputError(f"no image has been received on {self.input.camera.topic} yet")
            image, frame = self._last_processed
            if self.input.buffer.replay_stamp is None:  # the current track survives a rejection
                self.input.buffer.replay_stamp = image.stamp
            # Compare with the header, because `image.stamp` may have been corrected.
            is_past = stamp not in (0, to_seconds(image.message.header))
            if is_past:
                image = self.input.buffer.find_nearest(stamp)
                frame = to_frame(image.message)
            box = target if isinstance(target, Box) else self._session.tracker.box_at(frame, target)
            visible_box = box.require_inside(frame.width, frame.height)
            estimate = self._session.start_track(frame, visible_box, image.stamp)
            self.input.buffer.replay_stamp = image.stamp
            return estimate

    def stop_tracking(self) -> None:
        with self._session_lock:
            self._session.stop_track()

    def build_status(self) -> DiagnosticStatus:
        tracker, backend = self._session.tracker, self._session.backend
        values = {"backend": backend.description, "backend_faults": backend.fault_count}
        return self.diagnostics.build_status(self.input.camera, tracker.backend_warning, values)

    def _process_queue(self) -> None:
        converter = StreamConverter()
        for index, image in enumerate(self.input.queue):
            try:
                self._process_image(image, converter.convert_message(image.message))
            except Exception as error:  # a bad image must not terminate the thread
                self.diagnostics.report_error(error)
            if index % _IMAGES_PER_HEAP_TRIM == 0:
                release_free_memory()

    def _process_image(self, image: ReceivedImage, frame: Frame) -> None:
        session, header = self._session, image.message.header
        # Publishing under the lock keeps an old target's box from following a new selection.
        with self._session_lock:
            if self.input.buffer.replay_stamp is not None:
                session.catch_up(self.input.buffer)
                if not self.input.buffer.is_latest(image):
                    self.diagnostics.image_counts["dropped"] += 1
                    return
            run_count = session.backend.run_count
            self._last_processed = image, frame
            session.tracker.camera = self.input.camera.camera_info.camera
            estimate = session.process_frame(frame, image.stamp)
            estimate = replace(estimate, latency_ms=(time.monotonic() - image.received_s) * 1000)
            self.diagnostics.record_estimate(estimate, session.backend.run_count > run_count)
            self._publisher.publish_estimate(estimate, header)
        self._publisher.publish_optional_outputs(estimate, header, frame)
        if estimate.box and session.tracker.camera and not estimate.bearing:
            size = f"{frame.width}x{frame.height}"
            text = (
                f"no bearings: camera_info does not match this {size} image, or this region of it"
            )
            self._logger.warning(text, once=True)
