"""Target selection by a point, by a viewer's click and by a detector."""

import math
import threading
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

pytest.importorskip("rclpy", reason="needs ROS 2; `make test` sets it up")

from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, PointStamped
from hypothesis import given
from hypothesis import strategies as st
from odonet_ros.msg import TrackedTarget
from odonet_ros.srv import SelectTarget
from processes import TIMEOUT_S
from std_msgs.msg import Header
from std_srvs.srv import Trigger
from tracker_client import run_tracker_in_process, to_box_message, to_image_message

from odonet_ros.errors import InputError
from odonet_ros.geometry import Box
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.ros.detections import select_best_box
from odonet_ros.ros.image_buffer import ImageBuffer, ReceivedImage
from odonet_ros.ros.messages import create_select_request
from odonet_ros.ros.target_selection import load_detector_message_type
from odonet_ros.tracking.output.message_fields import fill_message, to_box

has_vision_msgs = bool(find_spec("vision_msgs"))


def test_point_selects_on_image_with_requested_stamp(tracker, flight):
    images, ground_truth = flight
    point = list(ground_truth[0].centre)
    with run_tracker_in_process(tracker) as client:
        camera = client.connect_publisher()
        first, *_ = (client.track_image(camera, to_image_message(image)) for image in images[:10])
        response = client.call_tracker(
            SelectTarget, "select", point=point, stamp=first.header.stamp
        )
        assert compute_iou(to_box(response.box), ground_truth[0]) > 0.6
        for request, expected_message in [
            ({"point": point, "box": to_box_message(ground_truth[0])}, "not both"),
            ({"point": point[:1]}, "two numbers"),
            ({"point": [math.nan, 1.0]}, "outside the 640x360 image"),
            ({"point": point, "stamp": Time(sec=10**6)}, "no image of time"),
        ]:
            rejection = client.call_tracker(SelectTarget, "select", **request)
            assert not rejection.success
            assert expected_message in rejection.message
        target = client.track_image(camera, to_image_message(images[10]))
    assert target.id == response.id
    assert compute_iou(to_box(target.box), ground_truth[10]) > 0.6


def test_foxglove_and_rqt_clicks_select_object_at_point(tracker, flight, monkeypatch):
    boxes = [Box(x, 100, 40, 40) for x in (100, 200, 300, 400)]
    points = [Point(x=float(box.centre[0]), y=120.0) for box in boxes]
    viewer_header = Header(stamp=Time(sec=10**9))
    clicks = {
        "tracker/click": PointStamped(header=viewer_header, point=points[0]),
        "image_mouse_left": points[1],
        "image/compressed_mouse_left": points[2],
        "tracker/overlay_mouse_left": points[3],
    }
    monkeypatch.setattr(tracker, "box_at", lambda _, point: Box.from_centre(*point, 40, 40))
    start, start_boxes = tracker.start, []
    monkeypatch.setattr(tracker, "start", lambda *call: start_boxes.append(call[1]) or start(*call))
    with run_tracker_in_process(tracker) as client:
        viewers = [
            client.node.create_publisher(type(click), topic, 1) for topic, click in clicks.items()
        ]
        client.track_image(client.connect_publisher(), to_image_message(flight[0][0]))
        for viewer, click, box in zip(viewers, clicks.values(), boxes, strict=True):
            viewer.publish(click)
            assert client.spin(10, lambda: box in start_boxes)  # noqa: B023
    assert start_boxes == boxes


def get_tracker_node(client):
    return next(node for node in client.node.executor.get_nodes() if node is not client.node)


def publish_and_wait_for_reception(client, camera, image, stamp_s):
    received = get_tracker_node(client)._worker.diagnostics.received
    previous_count = received.total
    client.publish_image(camera, to_image_message(image), stamp_s)
    assert client.spin(TIMEOUT_S, lambda: received.total > previous_count)


def begin_slow_click(client, tracker, monkeypatch, box, stamp):
    """Return the response's future, and an event that lets the click find `box`, or fail."""
    started, released = threading.Event(), threading.Event()

    def find_box_slowly(*_):
        started.set()
        assert released.wait(TIMEOUT_S)
        if not box:
            raise InputError("no object was found")
        return box

    monkeypatch.setattr(tracker, "box_at", find_box_slowly)
    service = client.node.create_client(SelectTarget, "tracker/select")
    client.wait_until(service.service_is_ready)
    future = service.call_async(create_select_request([1.0, 1.0], stamp))
    assert client.spin(TIMEOUT_S, started.is_set)
    return future, released


@pytest.mark.parametrize(("stamp", "is_accepted"), [(100, True), (0, True), (100, False)])
def test_target_is_kept_through_a_click_that_outlasts_the_image_history(
    tracker, flight, monkeypatch, stamp, is_accepted
):
    # The image pans by 150 px in the 3 s that the click takes.
    images = [image[:, 30 * i : 30 * i + 400] for i, image in enumerate(flight[0][:6])]
    boxes = [box._replace(x=box.x - 30 * i) for i, box in enumerate(flight[1][:6])]
    update, stamps = tracker.update, []
    with run_tracker_in_process(tracker) as client:
        camera = client.connect_publisher()
        client.track_image(camera, to_image_message(images[0]), 100)
        if not is_accepted:
            assert client.select_box(boxes[0]).success
        monkeypatch.setattr(
            tracker, "update", lambda *call: stamps.append(call[1]) or update(*call)
        )
        box = boxes[0] if is_accepted else None
        future, released = begin_slow_click(client, tracker, monkeypatch, box, stamp)
        for index in range(1, 6):
            publish_and_wait_for_reception(client, camera, images[index], 100 + 0.6 * index)
        released.set()
        assert client.spin(TIMEOUT_S, lambda: future.done() and len(client.targets) == 2)
    assert future.result().success == is_accepted
    assert stamps == pytest.approx([100.6, 101.2, 101.8, 102.4, 103])
    assert compute_iou(to_box(client.targets[-1].box), boxes[5]) > 0.6


def test_track_is_stopped_if_it_cannot_catch_up(tracker, flight, monkeypatch):
    image, box = flight[0][0], flight[1][0]
    with run_tracker_in_process(tracker) as client:
        camera = client.connect_publisher()
        client.track_image(camera, to_image_message(image), 100)
        _, released = begin_slow_click(client, tracker, monkeypatch, box, 100)
        for stamp in (103, 103.1):
            publish_and_wait_for_reception(client, camera, image, stamp)
        released.set()
        assert client.spin(TIMEOUT_S, lambda: len(client.targets) == 2)
        assert "at most 2 s; got 3.0 s" in client.wait_for_diagnostics()[1]["last_error"]
    assert client.targets[-1].state == TrackedTarget.IDLE


def test_node_survives_deactivation_during_a_click(tracker, flight, monkeypatch):
    with run_tracker_in_process(tracker) as client:
        client.track_image(client.connect_publisher(), to_image_message(flight[0][0]))
        _, released = begin_slow_click(client, tracker, monkeypatch, None, 0)
        threading.Timer(0.2, released.set).start()
        get_tracker_node(client).trigger_deactivate()
        assert client.wait_for_diagnostics()[0].message == "not active"


@given(fps=st.integers(5, 60), click_s=st.floats(0, 10), update_s=st.floats(0.002, 0.7))
def test_replay_catches_up_at_any_speed_of_the_tracker(fps, click_s, update_s):
    image_buffer, clock = ImageBuffer(), SimpleNamespace(time_s=0, next_index=0)

    def advance_camera(duration_s):
        clock.time_s += duration_s
        while (stamp := clock.next_index / fps) <= clock.time_s:
            image_buffer.add_image(ReceivedImage(SimpleNamespace(data=b""), stamp, 0))
            clock.next_index += 1

    advance_camera(1)
    with image_buffer.retain_images():
        advance_camera(click_s)
        image_buffer.replay_stamp = 0
    stamps = [0]
    for image in image_buffer.replay_images():
        stamps.append(image.stamp)
        advance_camera(update_s)
    assert stamps[1] < 0.3
    assert clock.time_s - stamps[-1] < 2 * update_s + 0.6
    assert clock.time_s < 2 * (1 + click_s) + 10 * update_s + 1
    advance_camera(0.2)
    assert not image_buffer.contains_stamp(clock.time_s - 2.6)


def create_detection(box, *scores, theta=0.0):
    x, y = box.centre
    bbox = SimpleNamespace(
        center=SimpleNamespace(position=SimpleNamespace(x=x, y=y), theta=theta),
        size_x=box.w,
        size_y=box.h,
    )
    results = [
        SimpleNamespace(hypothesis=SimpleNamespace(class_id=name, score=score))
        for name, score in scores
    ]
    return SimpleNamespace(bbox=bbox, results=results)


def test_highest_scoring_detection_of_class_is_selected():
    car, person, rotated = Box(0, 0, 8, 4), Box(9, 9, 2, 6), Box(20, 20, 4, 2)
    array = SimpleNamespace(
        detections=[
            create_detection(car, ("truck", 0.2), ("Car", 0.7)),
            create_detection(person, ("person", 0.9)),
            create_detection(rotated, ("boat", 0.6), theta=math.pi / 2),
            create_detection(Box(0, 0, 0, 5), ("car", 1.0)),
            create_detection(Box(math.nan, 0, 5, 5), ("car", 1.0)),
            create_detection(rotated, ("car", math.nan)),
        ]
    )
    selected = [select_best_box(array, name, 0.5) for name in ("", "car", "truck")]
    assert selected == [person, car, None]
    assert select_best_box(array, "boat", 0.5) == pytest.approx((21, 19, 2, 4))
    assert select_best_box(SimpleNamespace(detections=[create_detection(car)]), "", 0.5) == car


@pytest.mark.skipif(has_vision_msgs, reason="vision_msgs is installed")
def test_detector_is_rejected_without_vision_msgs():
    with pytest.raises(InputError, match="requires the ROS package vision_msgs"):
        load_detector_message_type("/yolo/detections")


@pytest.mark.skipif(not has_vision_msgs, reason="vision_msgs is not installed")
def test_detector_selects_once_at_start_and_once_per_request(tracker, flight):
    from vision_msgs.msg import Detection2D, Detection2DArray

    images, ground_truth = flight
    with run_tracker_in_process(tracker, detector="detections") as client:
        camera = client.connect_publisher()
        detector = client.connect_publisher(Detection2DArray, "detections")

        def track_after_detection(index, box):
            header = client.track_image(camera, to_image_message(images[index])).header
            x, y = box.centre
            bbox = {"center": {"position": {"x": x, "y": y}}, "size_x": box.w, "size_y": box.h}
            detections = [fill_message(Detection2D(), {"bbox": bbox})]
            detector.publish(Detection2DArray(header=header, detections=detections))
            client.spin(0.3)
            return client.track_image(camera, to_image_message(images[index]))

        first = track_after_detection(0, ground_truth[0])
        unchanged = track_after_detection(1, Box(9.0, 9.0, 40.0, 40.0))
        assert unchanged.id == first.id
        assert compute_iou(to_box(unchanged.box), ground_truth[1]) > 0.7
        client.call_tracker(Trigger, "stop")
        assert track_after_detection(2, ground_truth[2]).state == TrackedTarget.IDLE
        assert client.call_tracker(Trigger, "detect").success
        reselected = track_after_detection(3, ground_truth[3])
    assert reselected.id == first.id + 1
    assert compute_iou(to_box(reselected.box), ground_truth[3]) > 0.7
