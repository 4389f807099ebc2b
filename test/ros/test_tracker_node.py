"""The installed tracker node in another process, over DDS."""

import array
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2; `make test` sets it up")

from bag_files import write_bag
from diagnostic_msgs.msg import DiagnosticStatus
from odonet_ros.msg import TrackedTarget
from rcl_interfaces.srv import DescribeParameters, SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_srvs.srv import Trigger
from tracker_client import run_tracker, to_image_message

from odonet_ros import msg
from odonet_ros.geometry import Box
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.io.bags.reader import Bag
from odonet_ros.io.encodings import to_frame
from odonet_ros.io.sources import open_source
from odonet_ros.ros.messages import to_seconds
from odonet_ros.tracking import Tracker
from odonet_ros.tracking.output.message_fields import to_box, to_estimate
from odonet_ros.tracking.timing import STAGES

pytestmark = pytest.mark.usefixtures("tracker")  # builds the cache that each node then loads


def test_node_publishes_tracker_boxes_with_bearings_and_overlay(flight):
    (images, ground_truth), tracker = flight, Tracker(backend="cpu")
    estimates = [tracker.start(images[0], ground_truth[0], 0)]
    estimates += [tracker.update(images[index], index / 10) for index in range(1, 6)]
    expected = [estimate.box for estimate in estimates]
    config = Path(__file__).parents[2] / "config" / "tracker.yaml"
    arguments = ["-r", "image:=cam/image_raw", "-p", "backend:=cpu"]
    arguments += ["-p", f"box:={list(ground_truth[0])}"]
    with run_tracker("--params-file", config, *arguments) as client:
        overlays = client.collect_messages(Image, "tracker/overlay")
        motions = client.collect_messages(msg.MotionVector, "tracker/motion")
        warnings = client.collect_messages(msg.DriftWarning, "tracker/drift_warning")
        matrix = [400.0, 0, 319.5, 0, 400, 179.5, 0, 0, 1]
        info = CameraInfo(width=640, height=360, k=list(map(float, matrix)))
        client.connect_publisher(CameraInfo, "cam/camera_info").publish(info)
        camera = client.connect_publisher(topic="cam/image_raw")
        targets = [client.track_image(camera, to_image_message(image)) for image in images[:6]]
        status, values = client.wait_for_diagnostics()
    assert [to_box(target.box) for target in targets] == expected
    last, (x, y) = targets[-1], expected[-1].centre
    assert (last.id, last.state, last.has_bearing) == (1, TrackedTarget.TRACKING, True)
    slopes = last.bearing.x / last.bearing.z, last.bearing.y / last.bearing.z
    assert slopes == pytest.approx(((x - 320) / 400, (y - 180) / 400))
    assert overlays[-1].header == motions[-1].header == warnings[-1].header == last.header
    received = to_estimate(last, warnings[-1], motions[-1])
    assert received.motion == estimates[-1].motion
    assert received.drift.risk == pytest.approx(estimates[-1].drift.risk)
    assert motions[-1].angular_rate.y == pytest.approx(
        received.motion.velocity_px_s[0] / 400, rel=0.1
    )
    edge = to_frame(overlays[-1]).to_bgr()[round(y), round(expected[-1].x)]
    assert edge.tolist() == [80, 230, 80]
    assert (values["processed"], values["dropped"], values["state"]) == ("6", "0", "tracking")
    stage_total_ms = sum(float(values[f"{stage}_mean_ms"]) for stage in STAGES)
    assert 0 < float(values["network_mean_ms"]) <= stage_total_ms
    assert "ONNX Runtime" in values["backend"]
    assert status.level != DiagnosticStatus.ERROR


@pytest.mark.parametrize("image_topic", ["image", "image/compressed"])
def test_select_and_stop_with_compressed_best_effort_camera(flight, image_topic):
    images, ground_truth = flight
    jpegs = [
        CompressedImage(
            format="jpeg", data=array.array("B", cv2.imencode(".jpg", image)[1].tobytes())
        )
        for image in images[:4]
    ]
    with run_tracker("-r", f"image:={image_topic}") as client:
        early_response = client.select_box(ground_truth[0])
        assert not early_response.success
        assert "no image has been received" in early_response.message
        camera = client.connect_publisher(
            CompressedImage, "image/compressed", qos_profile_sensor_data
        )
        assert client.track_image(camera, jpegs[0]).state == TrackedTarget.IDLE

        assert client.select_box(ground_truth[0]).id == 1
        outside_response = client.select_box(Box(900, 0, 9, 9))
        assert not outside_response.success
        assert "640x360" in outside_response.message
        target = client.track_image(camera, jpegs[1])
        assert (target.id, target.has_bearing) == (1, False)
        assert compute_iou(to_box(target.box), ground_truth[1]) > 0.7

        assert client.call_tracker(Trigger, "stop").success
        assert client.track_image(camera, jpegs[2]).state == TrackedTarget.IDLE


def test_node_can_be_reconfigured_after_invalid_model(flight):
    def set_model(name):
        parameter = Parameter("model", value=name).to_parameter_msg()
        response = client.call_tracker(SetParameters, "set_parameters", parameters=[parameter])
        return response.results[0]

    images, ground_truth = flight
    with run_tracker(model="none", box=str(ground_truth[0]), lost_below=0) as client:
        status, _ = client.wait_for_diagnostics()
        assert status.level == DiagnosticStatus.ERROR
        assert "no model 'none'" in status.message

        assert set_model("odonet-s").successful
        assert client.request_transition("CONFIGURE")
        assert client.request_transition("ACTIVATE")
        assert not set_model("other").successful
        (descriptor,) = client.call_tracker(
            DescribeParameters, "describe_parameters", names=["lost_below"]
        ).descriptors
        assert descriptor.floating_point_range[0].to_value == 1
        assert "lost" in descriptor.description
        client.spin(2)
        assert "/image" in client.wait_for_diagnostics()[0].message

        camera = client.connect_publisher()
        target = client.track_image(camera, to_image_message(images[0]))
        assert target.state == TrackedTarget.TRACKING
        assert client.request_transition("DEACTIVATE")
        assert client.request_transition("ACTIVATE")
        target = client.track_image(client.connect_publisher(), to_image_message(images[1]))
        assert target.state == TrackedTarget.IDLE


@pytest.mark.skipif(not find_spec("vision_msgs"), reason="vision_msgs is not installed")
def test_detection_contains_box_centre(flight):
    from vision_msgs.msg import Detection2DArray

    with run_tracker(box=[10, 20, 30, 40]) as client:
        received = client.collect_messages(Detection2DArray, "tracker/detections")
        client.track_image(client.connect_publisher(), to_image_message(flight[0][0]))
        assert client.spin(10, until=lambda: received)
    (detection,) = received[0].detections
    centre = detection.bbox.center.position
    assert (detection.id, centre.x, centre.y, detection.bbox.size_x) == ("1", 25, 40, 30)


@pytest.mark.skipif(not find_spec("cv_bridge"), reason="cv_bridge is not installed")
def test_decoder_matches_cv_bridge():
    from cv_bridge import CvBridge

    data = array.array("B", np.random.default_rng(0).bytes(64 * 48))
    for encoding in ("mono16", "rgb16", "bayer_rggb8", "bayer_grbg8", "bayer_bggr16", "yuv422"):
        frame = to_frame(image := Image(width=8, height=64, step=48, encoding=encoding, data=data))
        np.testing.assert_allclose(frame.to_bgr(), CvBridge().imgmsg_to_cv2(image, "bgr8"), atol=1)


def run_replay(bag, box, rate):
    """Return the path of the recording of the node's output."""
    output_path = bag.parent / "recording.mcap"
    with run_tracker(box=str(box), use_sim_time=True) as client:
        replay = client.start_node("replay", bag=str(bag), out=str(output_path), rate=rate)
        assert replay.wait() == 0
    return output_path


def test_timed_replay_matches_tracker_on_processed_images(flight, tmp_path):
    tracker = Tracker()
    bag, box = write_bag(tmp_path, "mcap", flight[0][:10]), Box.parse_xywh(str(flight[1][0]))
    messages = list(Bag(run_replay(bag, box, rate=0.5)).read_messages(["/tracker/target"]))
    boxes = {to_seconds(content.header): to_box(content.box) for _, _, content in messages}
    images = list(open_source(bag).images)
    first, *later = (image for image in images if image.stamp in boxes)
    assert (first.stamp, later[-1].stamp) == (images[0].stamp, images[-1].stamp)
    estimates = [tracker.start(first.frame, box, first.stamp)]
    estimates += [tracker.update(image.frame, image.stamp) for image in later]
    assert list(boxes.values()) == [estimate.box for estimate in estimates]


def test_replay_recording_matches_offline_evaluation(odonet, flight, tmp_path):
    bag = write_bag(tmp_path, "ros1", flight[0])
    (labels_path := tmp_path / "labels.txt").write_text("".join(f"{box}\n" for box in flight[1]))
    output_path = run_replay(bag, flight[1][0], rate=0)
    trackers = ["--tracker", "odonet", "--tracker", f"live:recording={output_path}"]
    assert odonet("eval", bag, "--groundtruth", labels_path, *trackers, "--out", tmp_path)[0] == 0
    offline, live = ((tmp_path / name / "flight.txt").read_text() for name in ("odonet", "live"))
    assert live == offline
    assert "nan" not in live


@pytest.mark.parametrize(
    "name", ["console", "follower", "ground_station", "replay", "simulator", "tracker"]
)
def test_sigint_during_imports_exits_without_output(name, tmp_path):
    for library in ("numpy", "cv2", "rclpy"):
        (tmp_path / f"{library}.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    command = sys.executable, Path(__file__).parents[2] / "scripts" / name
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.realtime
def test_demo_tracks_target_and_writes_video(odonet, tmp_path):
    status, _, errors = odonet(
        "demo", "--seconds", 3, "--fps", 10, "--video", tmp_path / "demo.mp4"
    )
    assert status == 0
    assert "on the target in 100%" in errors
    assert next(open_source(tmp_path / "demo.mp4").images).bgr.shape == (720, 1280, 3)
