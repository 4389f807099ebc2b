"""Conversions between ROS messages and the tracker's types."""

import array
from collections.abc import Sequence
from typing import Any

import numpy as np
from rclpy.time import Time
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from odonet_ros.geometry import Box
from odonet_ros.io.timestamps import get_stamp_ns
from odonet_ros.srv import SelectTarget
from odonet_ros.tracking import Estimate
from odonet_ros.tracking.output.message_fields import box_to_fields, fill_message


def to_seconds(header: Header) -> float:
    """Return the `stamp` field of a header, or of any message that has one, in seconds."""
    return get_stamp_ns(header) / 1e9


def create_image_message(bgr: np.ndarray, header: Header) -> Image:
    """Copy a (height, width, 3) uint8 array into a `bgr8` message."""
    height, width = bgr.shape[:2]
    image = Image(header=header, width=width, height=height, encoding="bgr8", step=3 * width)
    image.data = array.array("B", bgr.tobytes())  # rclpy validates any other type byte by byte
    return image


def create_select_request(target: Box | Sequence[float], stamp: float) -> SelectTarget.Request:
    """Select a box or an (x, y) point, in pixels of the image at `stamp` seconds."""
    fields = {"box": box_to_fields(target)} if isinstance(target, Box) else {"point": target}
    return fill_message(SelectTarget.Request(stamp=Time(seconds=stamp).to_msg()), fields)


def create_detections_message(estimate: Estimate, header: Header) -> Any:
    """Return a `Detection2DArray` with one detection, or none if the target was not measured."""
    from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

    detections = Detection2DArray(header=header)
    if box := estimate.box:
        result = ObjectHypothesisWithPose()
        result.hypothesis.class_id, result.hypothesis.score = "target", estimate.confidence
        detection = Detection2D(header=header, id=str(estimate.target_id), results=[result])
        detection.bbox.center.position.x, detection.bbox.center.position.y = box.centre
        detection.bbox.size_x, detection.bbox.size_y = float(box.w), float(box.h)
        detections.detections = [detection]
    return detections
