"""The tracker node's handling of camera, clock, transport and back-end faults."""

import os
import signal
import subprocess
import sys
import time
from itertools import count

import cv2
import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2; `make test` sets it up")

from diagnostic_msgs.msg import DiagnosticStatus
from odonet_ros.msg import MotionVector, TrackedTarget
from processes import TIMEOUT_S
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_srvs.srv import Trigger
from tracker_client import run_tracker, run_tracker_in_process, to_image_message

from odonet_ros.geometry import Box
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.ros.image_buffer import ImageBuffer, ReceivedImage
from odonet_ros.ros.messages import to_seconds
from odonet_ros.tracking.output.message_fields import to_box


class TrackerHarness:
    """A tracker process that several tests share, with its image publisher and its log."""

    def __init__(self, client, log):
        self.client, self.read_new_log = client, log.read
        self.camera = client.connect_publisher()
        self.motions = client.collect_messages(MotionVector, "tracker/motion")

    def start_track(self, image, box, stamp_s=None):
        self.client.call_tracker(Trigger, "stop")
        self.client.track_image(self.camera, to_image_message(image), stamp_s)
        assert self.client.select_box(box).success
        self.motions.clear()
        self.read_new_log()

    def track_images(self, images, stamps=()):
        stamps = iter(stamps)
        targets = [
            self.client.track_image(self.camera, to_image_message(bgr), next(stamps, None))
            for bgr in images
        ]
        return [to_box(target.box) for target in targets]

    def compute_max_speed(self):
        return np.abs([motion.velocity for motion in self.motions]).max()


@pytest.fixture(scope="module")
def harness(_loaded_tracker, tmp_path_factory):
    path = tmp_path_factory.mktemp("node") / "log"
    with path.open("w") as log_file, path.open() as log, run_tracker(log=log_file) as client:
        yield TrackerHarness(client, log)
    assert "Traceback" not in path.read_text()


def test_malformed_images_are_skipped_counted_and_logged_with_their_sizes(harness, flight):
    images, ground_truth = flight
    harness.start_track(images[0], ground_truth[0])
    truncated, narrow, unknown, huge = (to_image_message(images[1]) for _ in range(4))
    truncated.data = truncated.data[:345600]
    narrow.step, unknown.encoding, huge.width = 640, "hologram", 2**31
    error_count = int(harness.client.wait_for_diagnostics()[1]["errors"])
    cases = [
        (truncated, "640x360 bgr8 with step 1920 and 345600 bytes"),
        (narrow, "640x360 bgr8 with step 640 and 691200 bytes"),
        (unknown, "'hologram'"),
        (huge, "2147483648x360"),
    ]
    for index, (image, cause) in enumerate(cases, 1):
        harness.client.publish_image(harness.camera, image)
        assert harness.client.spin(TIMEOUT_S, lambda: cause in harness.read_new_log())  # noqa: B023
        assert compute_iou(harness.track_images([images[index]]), ground_truth[index]) > 0.7
    status, values = harness.client.wait_for_diagnostics()
    assert (status.level, int(values["errors"])) == (DiagnosticStatus.WARN, error_count + 4)
    assert cause in values["last_error"]


def test_resolution_change_rescales_box_without_motion_and_warns_once(harness, flight):
    images, ground_truth = flight
    large = [cv2.resize(image, (1280, 720)) for image in images[:4]]
    harness.start_track(large[0], ground_truth[0].scale_coordinates(2, 2))
    harness.track_images(large[1:])
    harness.motions.clear()
    assert compute_iou(harness.track_images(images[4:8]), ground_truth[4:8]).min() > 0.7
    assert harness.compute_max_speed() < 100  # px/s; the rescaling, as motion, would be thousands
    assert harness.read_new_log().count("from 1280x720 to 640x360") == 1


def test_uncalibrated_camera_gives_boxes_without_bearing_and_warns_once(harness, flight):
    images, ground_truth = flight
    info_publisher = harness.client.connect_publisher(CameraInfo, "camera_info")
    harness.start_track(images[0], ground_truth[0])

    def track_with_info(index, **fields):
        info_publisher.publish(CameraInfo(width=640, height=360, **fields))
        harness.client.spin(0.2)
        target = harness.client.track_image(harness.camera, to_image_message(images[index]))
        assert compute_iou(to_box(target.box), ground_truth[index]) > 0.7
        return target

    projected = track_with_info(1, p=[400.0, 0.0, 319.5, 0.0, 0.0, 400.0, 179.5, *[0.0] * 5])
    slope = (to_box(projected.box).centre[0] - 320) / 400
    assert projected.bearing.x / projected.bearing.z == pytest.approx(slope)
    for uncalibrated in (track_with_info(2), track_with_info(3)):
        assert (uncalibrated.has_bearing, uncalibrated.bearing.z) == (False, 0)
    assert harness.read_new_log().count("no bearings") == 1


def test_selected_box_is_clipped_or_rejected_with_image_size(harness, flight):
    harness.start_track(flight[0][0], flight[1][0])
    assert to_box(harness.client.select_box(Box(-20, 10, 40, 30)).box) == (0, 10, 20, 30)
    for box in (Box(700, 10, 20, 20), Box(10, 10, 0, 20)):
        response = harness.client.select_box(box)
        assert not response.success
        assert "covers no whole pixel of the 640x360 image" in response.message


def test_repeated_stamps_give_finite_motion_and_warn_once(harness, flight):
    images, ground_truth = flight
    harness.start_track(images[0], ground_truth[0], stamp_s=0)
    boxes = []
    for image, stamp_s in zip(images[1:9], [0, 0, 0, 0, 50, 50.3, 50.3, 51], strict=True):
        harness.client.spin(0.05)
        boxes += harness.track_images([image], [stamp_s])
    assert compute_iou(boxes, ground_truth[1:9]).min() > 0.7
    assert 0 < harness.compute_max_speed() < 200
    assert harness.read_new_log().count("stamps do not advance") == 1


def test_backward_time_jump_resets_motion_and_warns_once(harness, flight):
    images, ground_truth = flight
    stamps = [100 + index / 10 for index in range(6)]
    harness.start_track(images[0], ground_truth[0], stamps[0])
    boxes = harness.track_images(images[1:6] + images[:6], stamps[1:] + stamps)
    assert compute_iou(boxes, ground_truth[1:6] + ground_truth[:6]).min() > 0.7
    restarted = [motion for motion in harness.motions if to_seconds(motion.header) == stamps[0]]
    assert restarted[0].velocity.tolist() == [0, 0]
    assert harness.compute_max_speed() < 200
    assert harness.read_new_log().count("time went back") == 1


def test_node_without_images_lists_available_topics_and_does_not_affect_other_node(
    harness, flight, capfd
):
    images, ground_truth = flight
    harness.start_track(images[0], ground_truth[0])
    with run_tracker(stop_signal=signal.SIGTERM) as client:
        client.node.create_publisher(CompressedImage, "/elsewhere/compressed", 1)
        client.node.create_subscription(Image, "/unpublished", lambda _: None, 1)
        while "/elsewhere/compressed" not in (message := client.wait_for_diagnostics()[0].message):
            assert compute_iou(harness.track_images(images[:1]), ground_truth[0]) > 0.7
        assert client.call_tracker(Trigger, "stop").success
        assert not client.targets
        image_topic = client.node.resolve_topic_name("image")
    assert message.startswith(f"no images on {image_topic};")
    assert harness.camera.topic_name in message
    assert "/unpublished" not in message
    assert "overlay" not in message
    # The log line may predate the discovery of the other topics.
    assert f"no images on {image_topic}" in capfd.readouterr().err
    assert compute_iou(harness.track_images(images[1:2]), ground_truth[1]) > 0.7


CAMERA_WITHOUT_THE_PROFILE = """
import rclpy, sensor_msgs.msg as msg, array, sys, time
rclpy.init()
publisher = rclpy.create_node("driver").create_publisher(
    msg.Image, sys.argv[1], rclpy.qos.qos_profile_sensor_data)
data = array.array("B", bytes(1080 * 5760))
image = msg.Image(width=1920, height=1080, step=5760, encoding="bgr8", data=data)
while not time.sleep(0.05):
    publisher.publish(image)
"""


def test_transport_losses_are_reported_with_remedy(tracker):
    environment = {name: value for name, value in os.environ.items() if "_PROFILES_" not in name}
    with run_tracker_in_process(tracker) as client:
        topic = client.node.resolve_topic_name("image")
        command = [sys.executable, "-c", CAMERA_WITHOUT_THE_PROFILE, topic]
        with subprocess.Popen(command, env=environment) as camera:
            reports = (client.wait_for_diagnostics() for _ in range(20))
            report = next((item for item in reports if "in transport" in item[0].message), None)
            camera.kill()
    assert "fastdds-large-images.xml" in report[0].message
    assert int(report[1]["lost_in_transport"]) >= 3


def test_slow_tracker_processes_latest_image_and_counts_dropped_images(tracker, monkeypatch):
    update, sent, newer_image_counts = tracker.update, [], []

    def update_slowly(frame, stamp):
        newer_image_counts.append(sum(later > stamp + 1e-6 for later in sent))
        time.sleep(0.1)
        return update(frame, stamp)

    monkeypatch.setattr(tracker, "update", update_slowly)
    with run_tracker_in_process(tracker) as client:
        camera = client.connect_publisher()
        for index in range(1, 151):
            client.publish_image(
                camera, to_image_message(np.zeros((36, 64, 3), np.uint8)), index / 30
            )
            sent.append(index / 30)
            client.spin(1 / 30)
        _, values = client.wait_for_diagnostics()
    stamps = [to_seconds(target.header) for target in client.targets]
    # Three images arrive per update, so a result is at most two updates old.
    assert np.percentile(newer_image_counts, 90) <= 3
    assert stamps == sorted(set(stamps))
    assert np.isin(np.round(stamps, 6), np.round(sent, 6)).all()
    assert stamps[-1] == sent[-1]
    assert int(values["dropped"]) == int(values["received"]) - len(stamps) > 0


def test_backend_fault_publishes_lost_is_counted_and_recovers(tracker, flight, monkeypatch):
    (images, ground_truth), engine = flight, tracker.backend._engine
    run, faults = engine.run_step, tracker.backend.fault_count

    def return_nan(step, values):
        return {name: array * np.nan for name, array in run(step, values).items()}

    def raise_error(*_):
        raise RuntimeError("out of memory")

    with run_tracker_in_process(tracker, box=str(ground_truth[0])) as client:
        camera = client.connect_publisher()
        motions = client.collect_messages(MotionVector, "tracker/motion")
        initial = client.track_image(camera, to_image_message(images[0]))
        for index, fault in zip(count(1, 3), [return_nan, raise_error]):
            with monkeypatch.context() as patch:
                patch.setattr(engine, "run_step", fault)
                target = client.track_image(camera, to_image_message(images[index]))
                assert not client.select_box(ground_truth[index]).success
            assert (target.state, target.id) == (TrackedTarget.LOST, initial.id)
            assert (to_box(target.box), target.confidence) == ((0, 0, 0, 0), 0)
            assert compute_iou(to_box(target.expected_box), ground_truth[index]) > 0.5
            for later in (index + 1, index + 2):
                target = client.track_image(camera, to_image_message(images[later]))
                assert compute_iou(to_box(target.box), ground_truth[later]) > 0.7
        status, values = client.wait_for_diagnostics()
    assert target.id == initial.id
    assert "the back end failed: out of memory" in status.message
    assert int(values["backend_faults"]) >= faults + 4
    assert values["errors"] == "0"  # which counts invalid input
    assert np.isfinite([[*motion.velocity, *motion.covariance] for motion in motions]).all()


def test_activation_failure_is_logged_and_diagnosed(tracker, monkeypatch, capfd):
    # A stale build of the messages has the same effect.
    monkeypatch.setattr("odonet_ros.ros.target_selection.SelectTarget", object)
    with run_tracker_in_process(tracker) as client:
        status, _ = client.wait_for_diagnostics()
    assert status.level == DiagnosticStatus.ERROR
    assert status.message in capfd.readouterr().err


def test_buffer_keeps_only_latest_image_when_each_exceeds_byte_limit():
    image_buffer = ImageBuffer(max_bytes=1000)
    for stamp in (0.0, 0.1, 0.2):
        image_buffer.add_image(ReceivedImage(Image(data=bytes(2000)), stamp, 0))
    assert image_buffer.find_nearest(0).stamp == 0.2
