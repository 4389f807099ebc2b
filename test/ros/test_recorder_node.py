"""The recorder as a process, with a camera and the other nodes' topics over DDS."""

import signal
import subprocess
import sys
import time
from contextlib import closing

import cv2
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from odonet_ros.msg import FollowerStatus
from processes import TIMEOUT_S, NodeHarness
from rcl_interfaces.msg import Log
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header

from odonet_ros.io.bags.reader import Bag
from odonet_ros.io.sources import open_source
from odonet_ros.recording.flight_log import FlightLog
from odonet_ros.ros.image_player import build_ros_arguments
from odonet_ros.ros.messages import create_image_message


@pytest.fixture
def harness():
    with closing(NodeHarness()) as harness:
        yield harness


@pytest.fixture
def recorder(harness, tmp_path):
    arguments = build_ros_arguments(harness.node.get_namespace(), {"record": str(tmp_path)})
    command = [sys.executable, "-m", "odonet_ros.ros.entry_point", "recorder", *arguments]
    with subprocess.Popen(command) as process:
        yield process
        process.kill()


def wait_for_recorder(harness, *publishers):
    diagnostics = harness.collect_messages(DiagnosticArray, "/diagnostics")
    harness.wait_until(lambda: all(each.get_subscription_count() for each in publishers))
    diagnostics.clear()
    harness.wait_until(lambda: diagnostics)


@pytest.mark.realtime
def test_killed_recorder_loses_under_two_seconds(harness, recorder, flight, tmp_path):
    node, bgr = harness.node, flight[0][0]
    images = node.create_publisher(Image, "image", 1)
    calibrations = node.create_publisher(CameraInfo, "camera_info", qos_profile_sensor_data)
    statuses = node.create_publisher(FollowerStatus, "follower/status", 10)
    latched = QoSProfile(depth=5, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    node.create_publisher(Log, "follower/events", latched).publish(Log(msg="before the recorder"))
    wait_for_recorder(harness, images, calibrations, statuses)

    def publish_messages():
        header = Header(stamp=node.get_clock().now().to_msg())
        k = [400.0, 0.0, 320.0, 0.0, 400.0, 180.0, 0.0, 0.0, 1.0]
        calibrations.publish(CameraInfo(width=640, height=360, k=k))
        images.publish(create_image_message(bgr, header))
        statuses.publish(FollowerStatus(header=header))

    harness.periodic_tasks.append(publish_messages)
    harness.wait_seconds(3)
    recorder.kill()
    killed_s = time.time()
    recorder.wait()
    *_, image = open_source(tmp_path).images
    log = FlightLog.from_bag(Bag(tmp_path))
    assert killed_s - 2 < min(image.stamp, log.follower[-1].time_s) < killed_s
    assert image.camera
    assert abs(image.bgr - bgr.astype(int)).mean() < 4
    assert [event.text for event in log.events] == ["before the recorder"]


def test_compressed_images_are_unchanged_and_file_is_indexed(harness, recorder, flight, tmp_path):
    publisher = harness.node.create_publisher(CompressedImage, "image/compressed", 10)
    wait_for_recorder(harness, publisher)
    jpegs = [cv2.imencode(".jpg", bgr)[1].tobytes() for bgr in flight[0][:5]]
    for jpeg in jpegs:
        publisher.publish(CompressedImage(format="jpeg", data=jpeg))
    wait_for_recorder(harness)
    harness.wait_seconds(0.3)
    recorder.send_signal(signal.SIGINT)
    assert recorder.wait(TIMEOUT_S) == 0
    bag = Bag(tmp_path)
    messages = bag.read_messages([publisher.topic_name])
    assert [message.content.data.tobytes() for message in messages] == jpegs
    assert bag.files[0].read_bytes().endswith(b"\x89MCAP0\r\n")
