"""The markers and the transform of a target, and the focal length of each image."""

import math
from contextlib import closing
from unittest import mock

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2; `make test` sets it up")

from processes import NodeHarness
from rclpy.time import Time
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import Header

from odonet_ros.following.vehicle import TargetState
from odonet_ros.ros.focal_length_subscriber import FocalLengthSubscriber
from odonet_ros.ros.world_messages import create_target_markers, create_target_transform
from odonet_ros.ros.world_publisher import WorldPublisher

POSITION_M, HEADER = np.array([1.0, 2, 3]), Header(frame_id="map")
TARGET = TargetState(
    0, 1, POSITION_M, POSITION_M, np.array([-2.0, 0, 0]), np.diag([1.0, 4, 9]), np.eye(3), None
)


def test_markers_show_95_percent_ellipse_and_velocity_and_expire():
    pytest.importorskip("visualization_msgs")
    markers = {marker.ns: marker for marker in create_target_markers(TARGET, HEADER)}
    ellipse, arrow = markers["ellipse"], markers["velocity"]
    assert (ellipse.scale.x, ellipse.scale.y) == pytest.approx((4 * 2.448, 2 * 2.448), abs=0.01)
    assert abs(ellipse.pose.orientation.z) == pytest.approx(math.sqrt(0.5))  # north to south
    assert (arrow.scale.x, abs(arrow.pose.orientation.z)) == pytest.approx((2, 1))  # westwards
    assert all(marker.lifetime.nanosec for marker in markers.values())


def test_transform_is_translation_to_target():
    message = create_target_transform(TARGET, HEADER, "uav/target")
    translation = message.transform.translation
    assert (message.header.frame_id, message.child_frame_id) == ("map", "uav/target")
    assert (translation.x, translation.y, translation.z, message.transform.rotation.w) == (
        1,
        2,
        3,
        1,
    )


@pytest.mark.parametrize(
    ("package", "type_name", "topic", "field", "expected_count"),
    [
        ("visualization_msgs", "MarkerArray", "~/target/markers", "markers", 3),
        ("tf2_msgs", "TFMessage", "/tf", "transforms", 1),
    ],
)
def test_optional_topics_are_published(package, type_name, topic, field, expected_count):
    message_type = getattr(pytest.importorskip(f"{package}.msg"), type_name)
    with closing(NodeHarness()) as harness:
        publisher = WorldPublisher(harness.node)
        messages = harness.collect_messages(message_type, topic)
        harness.periodic_tasks.append(lambda: publisher.publish_target(TARGET, "odom"))
        items = getattr(harness.wait_until(lambda: messages)[0], field)
    assert [item.header.frame_id for item in items] == ["odom"] * expected_count


def test_focal_length_is_that_of_camera_info_at_image_stamp():
    node = mock.Mock()
    node.resolve_topic_name = lambda name, **_: {"image": "/camera/image_raw"}.get(name, name)
    subscriber = FocalLengthSubscriber(node)
    _, topic, on_info, _ = node.create_subscription.call_args.args
    assert topic == "/camera/camera_info"
    for stamp, focal_px in [(1, 320.0), (2, 640.0), (3, 0.0)]:
        info = CameraInfo(header=Header(stamp=Time(seconds=stamp).to_msg()), width=640, height=480)
        info.k = np.array([focal_px, 0, 320, 0, focal_px, 240, 0, 0, 1])
        on_info(info)
    short, long = (0.5, 320 / 480), (1, 640 / 480)
    actual = list(map(subscriber.get_focal_lengths, (0.5, 1, 1.5, 2, 3)))
    assert actual == [None, short, short, long, None]
