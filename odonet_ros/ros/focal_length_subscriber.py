"""The focal length of each image, from the camera's `camera_info`."""

from collections import deque

from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo

from odonet_ros.errors import InputError
from odonet_ros.geometry.camera import Camera
from odonet_ros.io.topics import get_camera_info_topic, is_rectified
from odonet_ros.ros.messages import to_seconds

_MAX_MESSAGE_COUNT = 120  # 2 s at 60 Hz


class FocalLengthSubscriber:
    """Subscribes to the `camera_info` beside `image`, unless `camera_info` is remapped itself."""

    def __init__(self, node: Node) -> None:
        image_topic, topic = map(node.resolve_topic_name, ("image", "camera_info"))
        if topic == node.resolve_topic_name("camera_info", only_expand=True):
            topic = get_camera_info_topic(image_topic)
        self._is_rectified = is_rectified(image_topic)
        self._messages: deque[CameraInfo] = deque(maxlen=_MAX_MESSAGE_COUNT)
        node.create_subscription(CameraInfo, topic, self._on_info, qos_profile_sensor_data)

    def get_focal_lengths(self, stamp: float) -> tuple[float, float] | None:
        """Return fx in image widths and fy in image heights at `stamp` seconds, if calibrated."""
        earlier = (info for info in reversed(self._messages) if to_seconds(info.header) <= stamp)
        if not (info := next(earlier, None)):
            return None
        try:
            camera = Camera.from_info(info, self._is_rectified)
        except InputError:  # the tracker reports it
            return None
        focal_widths, focal_heights = (camera.focal_px / camera.size).tolist()
        return focal_widths, focal_heights

    def _on_info(self, info: CameraInfo) -> None:
        self._messages.append(info)
