"""Target selection by a service call, by a click in a viewer, or by a detector."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from geometry_msgs.msg import Point, PointStamped
from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.task import Future
from rclpy.validate_topic_name import validate_topic_name
from std_srvs.srv import Trigger

from odonet_ros.errors import InputError, summarise_error
from odonet_ros.geometry import Box
from odonet_ros.ros.detections import select_best_box
from odonet_ros.ros.messages import to_seconds
from odonet_ros.ros.settings import NodeSettings
from odonet_ros.ros.tracking_worker import TrackingWorker
from odonet_ros.srv import SelectTarget
from odonet_ros.tracking import Estimate
from odonet_ros.tracking.output.message_fields import Fields, box_to_fields, fill_message, to_box

# Compatible with both reliable and best-effort publishers.
_DETECTOR_QOS = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)


def load_detector_message_type(topic: str) -> type:
    """Return `Detection2DArray`, or raise `InputError` if `topic` cannot be subscribed to."""
    try:
        validate_topic_name(topic)
        from vision_msgs.msg import Detection2DArray
    except InvalidTopicNameException:
        raise InputError(f"detector must be a valid topic name; got '{topic}'") from None
    except ImportError:
        raise InputError("detector requires the ROS package vision_msgs") from None
    return Detection2DArray


class TargetSelector:
    """The services and subscriptions that select a target.

    A detector selects once at start-up and once per `~/detect`, so it never replaces a track.
    Requests run one at a time in a thread, so that the executor keeps buffering images meanwhile.
    """

    def __init__(self, node: Node, worker: TrackingWorker, settings: NodeSettings) -> None:
        self._node, self._worker, self._settings = node, worker, settings
        self._is_detector_enabled = not settings.box
        self._thread_pool = ThreadPoolExecutor(max_workers=1)
        # A suspended callback holds its group, so it must not share the camera's.
        options = {"callback_group": MutuallyExclusiveCallbackGroup()}
        inputs: list[tuple] = [(PointStamped, "~/click", self._on_stamped_click, 1)]
        for topic in (*worker.input.camera.topics, "~/overlay"):
            inputs.append((Point, f"{topic}_mouse_left", self._on_click, 1))  # rqt_image_view
        if topic := settings.detector:
            message_type = load_detector_message_type(topic)
            inputs.append((message_type, topic, self._on_detections, _DETECTOR_QOS))
        self._subscriptions = [node.create_subscription(*item, **options) for item in inputs]
        self._services = [
            node.create_service(SelectTarget, "~/select", self._on_select, **options),
            node.create_service(Trigger, "~/stop", self._on_stop, **options),
            node.create_service(Trigger, "~/detect", self._on_detect, **options),
        ]

    def close(self) -> None:
        """Wait for a running request, and discard its response."""
        self._thread_pool.shutdown()
        for service in self._services:
            service.send_response = lambda *_: None  # on a destroyed service, it would raise
            self._node.destroy_service(service)
        for subscription in self._subscriptions:
            self._node.destroy_subscription(subscription)

    async def _on_select(self, request: Any, response: Any) -> Any:
        box = to_box(request.box)
        if request.point and any(box):
            return fill_message(response, {"message": "expected a box or a point, not both"})
        result = await self._select_target(tuple(request.point) or box, to_seconds(request))
        return fill_message(response, result)

    async def _on_stop(self, _: Any, response: Any) -> Any:
        self._is_detector_enabled, response.success = False, True
        await self._run_in_thread(self._worker.stop_tracking)
        return response

    def _on_detect(self, _: Any, response: Any) -> Any:
        self._is_detector_enabled = response.success = bool(self._settings.detector)
        response.message = "" if response.success else "parameter detector is empty; set a topic"
        return response

    async def _on_click(self, point: Point) -> None:
        await self._select_target((point.x, point.y))

    async def _on_stamped_click(self, click: PointStamped) -> None:
        # A viewer may stamp the click with its own clock, which is unrelated to the camera's.
        stamp = to_seconds(click.header)
        is_buffered = self._worker.input.buffer.contains_stamp(stamp)
        await self._select_target((click.point.x, click.point.y), stamp if is_buffered else 0.0)

    async def _on_detections(self, detections: Any) -> None:
        settings = self._settings
        if not self._is_detector_enabled or not self._worker.has_image:
            return
        if box := select_best_box(detections, settings.detector_class, settings.detector_score):
            await self._select_target(box, to_seconds(detections.header))

    async def _select_target(self, target: Box | Sequence[float], stamp: float = 0.0) -> Fields:
        """Return the fields of a `SelectTarget` response."""

        def start_track() -> Estimate:
            with self._worker.input.buffer.retain_images():
                return self._worker.select_target(target, stamp)

        try:
            estimate = await self._run_in_thread(start_track)
        except Exception as error:  # a failed selection must not terminate the node
            self._worker.diagnostics.report_error(error)
            return {"message": summarise_error(error)}
        self._is_detector_enabled = False
        self._node.get_logger().info(f"selected target {estimate.target_id} at {estimate.box}")
        return {"success": True, "id": estimate.target_id, "box": box_to_fields(estimate.box)}

    async def _run_in_thread(self, function: Callable[[], Any]) -> Any:
        completion = Future(executor=self._node.executor)
        completion.add_done_callback(lambda _: None)  # scheduling this wakes the executor
        self._thread_pool.submit(function).add_done_callback(completion.set_result)
        return (await completion).result()
