"""Target selection on a past frame, through `~/select` and from a MAVLink ground station."""

import math
from contextlib import closing
from types import SimpleNamespace

import pytest

pytest.importorskip("rclpy", reason="needs ROS 2; `make test` sets it up")
pytest.importorskip("pymavlink")

from fake_vehicles import FakeGroundStation
from odonet_ros.msg import TrackedTarget
from odonet_ros.srv import SelectTarget
from processes import NodeHarness
from rclpy.time import Time
from std_srvs.srv import Trigger
from tracker_client import run_tracker_in_process, to_box_message, to_image_message

from odonet_ros.errors import InputError
from odonet_ros.following.mavlink.camera import CameraEndpoint
from odonet_ros.geometry import Box
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.ros.image_buffer import ImageBuffer, ReceivedImage
from odonet_ros.ros.messages import to_seconds
from odonet_ros.tracking.output import message_fields

ACCEPTED, DENIED, UNSUPPORTED, FAILED = 0, 2, 3, 4
POINT, RECTANGLE, STOP = 2004, 2005, 2010
TRACKING_STATUS = "CAMERA_TRACKING_IMAGE_STATUS"


@pytest.fixture
def harness():
    with closing(NodeHarness()) as node_harness:
        yield node_harness


@pytest.fixture
def station(harness):
    ground_station = FakeGroundStation(harness)
    with ground_station.socket:
        yield ground_station


@pytest.fixture
def camera(harness, station):
    """An in-process endpoint that accepts every request, and the boxes it has received."""
    endpoint, boxes = CameraEndpoint(station.address, 1, 100), []
    endpoint.image_size = 1000, 500

    def serve_requests():
        for request in endpoint.handle_messages(endpoint.port.receive_messages()):
            boxes.append(request.box)
            endpoint.acknowledge_request(request, success=True)

    harness.periodic_tasks.append(serve_requests)
    with closing(endpoint.port):
        station.wait_for_message("HEARTBEAT")
        yield endpoint, boxes


def test_camera_sends_heartbeat_and_information_required_by_qgroundcontrol(station, camera):
    heartbeat = station.wait_for_message("HEARTBEAT")
    assert (heartbeat.get_srcSystem(), heartbeat.get_srcComponent()) == (1, 100)
    assert (heartbeat.type, heartbeat.autopilot) == (30, 8)
    for request in [(521, 1), (512, 259)]:
        assert station.execute_command(*request) == ACCEPTED
        information = station.wait_for_message("CAMERA_INFORMATION")
        assert (information.flags, information.resolution_h) == (2 | 512 | 1024, 1000)
    assert station.execute_command(2500) == UNSUPPORTED


def test_image_capture_is_denied_and_reported_idle(station, camera):
    for request, result in [((2000,), DENIED), ((527, 1), ACCEPTED), ((512, 262), ACCEPTED)]:
        assert station.execute_command(*request) == result
        assert station.wait_for_message("CAMERA_CAPTURE_STATUS").image_status == 0


def test_tracking_commands_become_boxes_and_invalid_ones_are_denied(station, camera):
    station.send_command(RECTANGLE, 0, 0, 1, 1, component=101)  # for another camera
    for command in [(RECTANGLE, 0.5, 0.75, 0.25, 0.5), (POINT, 0.5, 0.5, 0.125), (POINT, 0.5, 0.5)]:
        assert station.execute_command(*command) == ACCEPTED
    for corners in [(0.5, 0.5, 0.5, 0.5), (math.nan, 0, 1, 1), (2, 2, 3, 3)]:
        assert station.execute_command(RECTANGLE, *corners) == DENIED
    assert station.execute_command(STOP) == ACCEPTED
    assert camera[1] == [(250, 250, 250, 125), (375, 125, 250, 250), (480, 230, 40, 40), None]


def test_message_interval_disables_and_enables_tracking_status(harness, station, camera):
    assert station.execute_command(511, 275, -1) == ACCEPTED
    station.messages.clear()
    harness.wait_seconds(0.5)
    assert TRACKING_STATUS not in [message.get_type() for message in station.messages]
    camera[0].box = Box(-100, 250, 350, 125)
    assert station.execute_command(511, 275, 100_000) == ACCEPTED
    status = station.wait_for_message(TRACKING_STATUS)
    assert (status.tracking_status, status.tracking_mode, status.target_data) == (1, 2, 4)
    assert parse_status_box(status, 1000, 500) == (0, 250, 250, 125)
    assert math.isnan(status.point_x)


def parse_status_box(status, width, height):
    corners = status.rec_top_x, status.rec_top_y, status.rec_bottom_x, status.rec_bottom_y
    return Box.from_corners(*corners).scale_coordinates(width, height)


def test_selection_on_past_frame_catches_up_to_current_frame(tracker, flight):
    # The image pans by 20 px per frame, so a box half a second old is far from the target.
    images = [image[:, 20 * i : 20 * i + 400] for i, image in enumerate(flight[0][:7])]
    ground_truth = [box._replace(x=box.x - 20 * i) for i, box in enumerate(flight[1][:7])]
    assert compute_iou(ground_truth[0], ground_truth[5]) == 0
    with run_tracker_in_process(tracker) as client:
        camera = client.connect_publisher()

        def track_frame(index):
            return client.track_image(camera, to_image_message(images[index]), 100 + 0.1 * index)

        def select_at(seconds):
            stamp = Time(seconds=seconds).to_msg()
            return client.call_tracker(
                SelectTarget, "select", box=to_box_message(ground_truth[0]), stamp=stamp
            )

        assert {track_frame(index).state for index in range(6)} == {TrackedTarget.IDLE}
        assert "no image of time 90.000" in select_at(90).message
        assert select_at(100).success
        assert compute_iou(message_fields.to_box(track_frame(6).box), ground_truth[6]) > 0.6


def test_node_backdates_selection_and_reports_tracked_box(harness, station):
    def publish_target():
        target.header.stamp = harness.node.get_clock().now().to_msg()
        targets.publish(target)

    def on_select(request, response):
        requests.append((request, harness.node.get_clock().now()))
        response.success = len(requests) == 1
        target.state, target.box = target.TRACKING, request.box
        return response

    def on_stop(_, response):
        target.state, response.success = target.IDLE, True
        return response

    target, requests = TrackedTarget(image_width=1000, image_height=500), []
    targets = harness.node.create_publisher(TrackedTarget, "tracker/target", 1)
    harness.node.create_service(SelectTarget, "tracker/select", on_select)
    harness.node.create_service(Trigger, "tracker/stop", on_stop)
    harness.periodic_tasks.append(publish_target)
    harness.start_node("ground_station", ground_station=station.address, video_delay_s=1.5)
    station.wait_for_message("HEARTBEAT")
    harness.wait_until(lambda: station.execute_command(RECTANGLE, 0.25, 0.5, 0.5, 0.75) == ACCEPTED)
    ((request, arrival),) = requests
    assert 1.4 < arrival.nanoseconds / 1e9 - to_seconds(request) < 4
    status = station.wait_for_message(TRACKING_STATUS, lambda status: status.tracking_status == 1)
    assert parse_status_box(status, 1000, 500) == (250, 250, 250, 125)
    assert (
        station.execute_command(POINT, 0.5, 0.5, 20 / 400) == FAILED
    )  # a tap on a 400 px wide video
    assert list(requests[-1][0].point) == [500, 250]  # for a click, the tracker finds the box

    harness.periodic_tasks.remove(
        publish_target
    )  # the box expires when the tracker stops publishing
    station.messages.clear()
    station.wait_for_message(TRACKING_STATUS, lambda status: status.tracking_status == 0)
    harness.wait_until(lambda: station.execute_command(STOP) == ACCEPTED)
    assert target.state == target.IDLE


def test_image_buffer_limits_memory_and_preserves_time_span():
    image_buffer = ImageBuffer(max_bytes=10_000)
    for index in range(300):
        image_buffer.add_image(ReceivedImage(SimpleNamespace(data=bytes(1000)), index / 30, 0))
    stored_stamps = sorted(
        {image_buffer.find_nearest(index / 30).stamp for index in range(245, 300)}
    )
    assert 8 <= len(stored_stamps) <= 10
    assert abs(image_buffer.find_nearest(9.5).stamp - 9.5) < 0.2
    with pytest.raises(InputError, match=r"no image of time 7\.000"):
        image_buffer.find_nearest(7)
    image_buffer.add_image(
        ReceivedImage(SimpleNamespace(data=b""), 1.0, 0)
    )  # time jumps back, as when a bag restarts
    with pytest.raises(InputError, match=r"only from 1\.000 to 1\.000"):
        image_buffer.find_nearest(9.9)
