"""Streams and video topics into the tracker node, over DDS."""

import array
from contextlib import closing
from types import SimpleNamespace

import pytest

pytest.importorskip("rclpy", reason="needs ROS 2; `make test` sets it up")

from processes import NodeHarness
from rclpy.qos import QoSProfile
from rtsp_server import RtspCamera
from sensor_msgs.msg import CompressedImage, Image
from tracker_client import run_tracker_in_process
from video_files import create_numbered_images, encode_packets, get_image_index

from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.io.encodings import to_frame
from odonet_ros.ros import camera_subscriber
from odonet_ros.ros.camera_subscriber import CameraSubscriber
from odonet_ros.ros.messages import to_seconds
from odonet_ros.ros.settings import NodeSettings
from odonet_ros.tracking.output.message_fields import to_box


def test_node_tracks_an_rtsp_stream_through_an_outage_and_republishes_it(tracker, flight):
    bgr, box = flight[0][0], flight[1][0]
    with (
        closing(RtspCamera(encode_packets([bgr] * 5), fps=10)) as camera,
        run_tracker_in_process(
            tracker, source=camera.url.replace("://", "://pilot:secret@"), box=str(box)
        ) as client,
    ):
        images = client.collect_messages(Image, "image")
        client.wait_until(lambda: images and len(client.targets) > 1)
        camera.is_online = False
        message = f"no images from stream {camera.url}: "
        client.wait_until(lambda: message in client.wait_for_diagnostics()[0].message)
        camera.is_online, online_s = True, camera.send_times_s[-1]
        client.wait_until(lambda: to_seconds(client.targets[-1].header) > online_s)
    last = client.targets[-1]
    assert (last.id, last.header.frame_id) == (client.targets[0].id, "camera_optical")
    assert compute_iou(to_box(last.box), box) > 0.7
    assert abs(to_frame(images[0]).to_bgr().astype(int) - bgr).mean() < 4


def test_invalid_source_fails_the_configuration(tracker):
    with run_tracker_in_process(tracker, source="flight.mp4") as client:
        assert "source must be a URL" in client.wait_for_diagnostics()[0].message


def test_every_packet_of_a_burst_is_decoded_with_its_own_stamp():
    packets, images = encode_packets(create_numbered_images(20), "libx265", gop_size=20), []
    with closing(NodeHarness()) as harness:
        subscriber = CameraSubscriber(harness.node, NodeSettings(), images.append)
        publisher = harness.node.create_publisher(CompressedImage, "image/compressed", 30)
        harness.wait_until(publisher.get_subscription_count)
        harness.wait_seconds(0.3)
        for packet in packets:
            message = CompressedImage(format="h265", data=array.array("B", bytes(packet)))
            message.header.stamp.sec = packet.pts
            publisher.publish(message)
        harness.wait_until(lambda: len(images) == 20)
        subscriber.close()
    decoded = [(get_image_index(to_frame(one).to_bgr()), to_seconds(one.header)) for one in images]
    assert decoded == [(index, index) for index in range(20)]


def test_missing_message_package_is_named(monkeypatch):
    publisher = SimpleNamespace(
        topic_type="foxglove_msgs/msg/CompressedVideo", qos_profile=QoSProfile(depth=1)
    )
    monkeypatch.setattr(camera_subscriber, "_load_message_class", lambda _: None)
    with closing(NodeHarness()) as harness:
        monkeypatch.setattr(harness.node, "get_publishers_info_by_topic", lambda _: [publisher])
        with closing(CameraSubscriber(harness.node, NodeSettings(), print)) as subscriber:
            assert "requires the ROS package foxglove_msgs" in subscriber.describe_missing_images()
