"""A camera subscription that adapts to the publisher's message type and reliability."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from rclpy.node import Node, SubscriptionEventCallbacks  # its own module differs by distribution
from rclpy.qos import QoSProfile, ReliabilityPolicy, qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import Header

from odonet_ros.errors import InputError
from odonet_ros.geometry.camera import Camera
from odonet_ros.io.topics import (
    IMAGE_MESSAGE_TYPES,
    RAW_IMAGE_TYPE,
    TRANSPORT_MESSAGE_TYPES,
    get_camera_info_topic,
    is_rectified,
    split_transport,
)
from odonet_ros.io.video_messages import MessageDecoder
from odonet_ros.ros.node_runner import create_steady_timer
from odonet_ros.ros.settings import NodeSettings

_DISCOVERY_PERIOD_S = 0.1
_MAX_SUGGESTED_TOPICS = 10
_PACKET_QUEUE_DEPTH = 60  # a dropped video packet would corrupt every frame up to a keyframe


class _Endpoint(NamedTuple):
    message_type: str
    topic: str
    is_reliable: bool = True


class CalibrationSubscriber:
    """Subscribes to the `camera_info` of `image_topic`."""

    def __init__(self, node: Node, settings: NodeSettings, image_topic: str) -> None:
        self.camera: Camera | None = None
        self._node = node
        self._is_rectified = settings.lens == "rectified" or (
            settings.lens == "auto" and is_rectified(image_topic)
        )
        self.topic = _resolve_topic(node, "camera_info", get_camera_info_topic(image_topic))
        self._subscription = node.create_subscription(
            CameraInfo, self.topic, self._on_camera_info, qos_profile_sensor_data
        )

    def close(self) -> None:
        self._node.destroy_subscription(self._subscription)

    def _on_camera_info(self, info: CameraInfo) -> None:
        try:
            self.camera = Camera.from_info(info, self._is_rectified)
        except InputError as error:
            self.camera = None
            self._node.get_logger().warning(f"no bearings: {error}", once=True)


class CameraSubscriber:
    """Subscribes to `image` and `camera_info`, and resubscribes when the publisher changes.

    A reliable subscriber receives nothing from a best-effort publisher, and a best-effort one
    loses most of the large images that a reliable one would receive. `on_image` gets an `Image`
    or a `CompressedImage`, or a `DecodedImage` for each frame of a video topic.
    """

    def __init__(
        self,
        node: Node,
        settings: NodeSettings,
        on_image: Callable[[Any], None],
        on_images_lost: Callable[[int], None] = lambda _: None,
        on_error: Callable[[InputError], None] = lambda _: None,
        decode_video: bool = True,
    ) -> None:
        self._node, self._on_image, self._decode_video = node, on_image, decode_video
        self._on_images_lost, self._on_error = on_images_lost, on_error
        base_topic, transport = split_transport(node.resolve_topic_name("image"))
        self._candidates = _list_candidates(node, base_topic, transport, settings.transport)
        self.topics = sorted({base_topic, *(candidate.topic for candidate in self._candidates)})
        """Every topic on which this camera may publish images."""

        # Subscribe before a publisher is discovered, so that a bag's first image is received.
        self._image_subscription: Any = None
        self._subscribe_to_images(self._find_publisher() or self._candidates[0])
        self.camera_info = CalibrationSubscriber(node, settings, base_topic)
        self._timer = create_steady_timer(node, _DISCOVERY_PERIOD_S, self._update_subscription)

    @property
    def topic(self) -> str:
        """The image topic that is currently subscribed."""
        return self._endpoint.topic

    def close(self) -> None:
        self._node.destroy_timer(self._timer)
        self._unsubscribe_from_images()
        self.camera_info.close()

    def describe_missing_images(self) -> str:
        """Return a one-line warning that no images arrive, with the likely remedy."""
        symptom = f"no images on {self.topic}"
        if not self._image_subscription:
            package = self._endpoint.message_type.partition("/")[0]
            return (
                f"{symptom}: its type {self._endpoint.message_type} requires the ROS package "
                f"{package}; install and source it, and restart the node"
            )
        if self._is_waiting_for_keyframe:
            return f"{symptom}: its packets give no frame; check that they include keyframes"
        if self._find_publisher():
            return f"{symptom}, although it has a publisher; check that the camera is running"
        topics = sorted(
            topic
            for topic, types in self._node.get_topic_names_and_types()
            if set(types) & set(IMAGE_MESSAGE_TYPES) and self._node.count_publishers(topic)
            if not topic.endswith("/overlay")  # a tracker's output
        )
        if not topics:
            return f"{symptom}, nor on any other topic; check the camera's driver and ROS_DOMAIN_ID"
        return f"{symptom}; set image:= to one of {', '.join(topics[:_MAX_SUGGESTED_TOPICS])}"

    def _find_publisher(self) -> _Endpoint | None:
        for message_type, topic, _ in self._candidates:
            reliabilities = {
                publisher.qos_profile.reliability
                for publisher in self._node.get_publishers_info_by_topic(topic)
                if publisher.topic_type == message_type
            }
            if reliabilities:
                return _Endpoint(message_type, topic, reliabilities == {ReliabilityPolicy.RELIABLE})
        return None

    def _update_subscription(self) -> None:
        endpoint = self._find_publisher()
        if endpoint and endpoint != self._endpoint:
            self._unsubscribe_from_images()
            self._subscribe_to_images(endpoint)

    def _unsubscribe_from_images(self) -> None:
        if self._image_subscription:
            self._node.destroy_subscription(self._image_subscription)
        self._image_subscription = None

    def _subscribe_to_images(self, endpoint: _Endpoint) -> None:
        self._endpoint, self._decoder = endpoint, MessageDecoder()
        self._is_waiting_for_keyframe = False
        message_type, topic, is_reliable = endpoint
        if not (message_class := _load_message_class(message_type)):
            return
        policy = ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT
        self._node.get_logger().info(
            f"subscribed to {topic} ({message_class.__name__}, {policy.name.lower()})"
        )
        depth = 1 if message_type == RAW_IMAGE_TYPE else _PACKET_QUEUE_DEPTH
        qos = QoSProfile(depth=depth, reliability=policy)
        events = SubscriptionEventCallbacks(
            message_lost=lambda event: self._on_images_lost(event.total_count_change)
        )
        callback = self._on_message if self._decode_video else self._on_image
        self._image_subscription = self._node.create_subscription(
            message_class, topic, callback, qos, event_callbacks=events
        )

    def _on_message(self, message: Any) -> None:
        try:
            images = self._decoder.decode_message(message)
        except InputError as error:
            images = []
            self._on_error(error)
        self._is_waiting_for_keyframe = not images
        for image in images:
            if not isinstance(image.header, Header):
                image.header = Header(**vars(image.header))
            self._on_image(image)


def _list_candidates(node: Node, base_topic: str, suffix: str, transport: str) -> list[_Endpoint]:
    """Return the endpoints in order of preference. A `suffix` of the topic selects its own."""
    candidates = [] if suffix or transport == "compressed" else [(RAW_IMAGE_TYPE, base_topic)]
    for name, message_type in TRANSPORT_MESSAGE_TYPES.items():
        if suffix:  # drivers publish any of the types under any of the suffixes
            candidates.append((message_type, f"{base_topic}/{suffix}"))
        elif transport != "raw":
            topic = _resolve_topic(node, f"image/{name}", f"{base_topic}/{name}")
            candidates += [(message_type, topic), (message_type, base_topic)]
    if suffix:
        candidates.sort(key=lambda candidate: candidate[0] != TRANSPORT_MESSAGE_TYPES[suffix])
    return [_Endpoint(*candidate) for candidate in candidates]


def _resolve_topic(node: Node, name: str, default: str) -> str:
    """As in image_transport, related topics derive from `image` unless they are remapped."""
    resolved: str = node.resolve_topic_name(name)
    is_remapped = resolved != node.resolve_topic_name(name, only_expand=True)
    return resolved if is_remapped else default


@cache
def _load_message_class(message_type: str) -> Any:
    """Return None if the type's package is not installed. DDS cannot subscribe without it."""
    module_name, _, class_name = message_type.replace("/", ".").rpartition(".")
    with suppress(ImportError, AttributeError):  # old foxglove_msgs has no `CompressedVideo`
        return getattr(import_module(module_name), class_name)
    return None
