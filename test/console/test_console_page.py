"""The console's page in Chromium: standalone, from `odonet track`, and with the node over DDS."""

import os
import pty
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from console_browser import (  # noqa: F401
    PHONE,
    begin_drag,
    expect,
    find_free_port,
    find_tracked_box,
    has_frame,
    launch_browser,
    manage_pages,
    needs_browser,
    send_touch_gesture,
    to_screen_point,
    wait_for_frame,
)

from odonet_ros.console import frame_stream, server, web_app
from odonet_ros.console.frame_stream import FrameStream
from odonet_ros.console.initial_selection import request_initial_box
from odonet_ros.console.server import Console
from odonet_ros.errors import InputError
from odonet_ros.geometry import Box
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.io import Frame
from odonet_ros.io.source_types import TimedImage
from odonet_ros.tracking import Drift, Estimate, Level, State

pytestmark = needs_browser


def test_drag_sends_image_coordinates_and_the_stamp_of_the_frozen_frame(open_page):
    stream, selections, size = FrameStream(is_static=True), [], (3840, 2160)
    decode = partial(Frame.from_image, np.zeros(size[::-1], np.uint8))
    stream.add_frame(1798910665.25, decode)

    def reject_selection(request):
        selections.append(request)
        raise InputError("<b>no</b>")

    with closing(Console(stream, {"select": reject_selection}, "127.0.0.1:0")) as console:
        page, box = open_page(console.url), Box(1000, 600, 900, 500)
        wait_for_frame(page)
        page.evaluate("performance.now = () => 0")  # the frame stays frozen
        begin_drag(page, box, size)
        stream.add_frame(1798910666.0, decode)
        for _ in range(2):
            page.wait_for_event("response")
        page.mouse.up()
        expect(page.locator("#hint")).to_have_text("Rejected: <b>no</b>.")
    assert selections == [{"box": pytest.approx(box, abs=6), "stamp": 1798910665.25}]
    expect(page.locator("#state")).to_have_text("Offline")


def test_phone_requires_the_token_and_shows_drift_warning_and_stale_frame(open_page, monkeypatch):
    monkeypatch.setenv("ODONET_CONSOLE_TOKEN", "sixteen-letters-or-more")
    stream, box = FrameStream(), Box(100, 100, 200, 100)
    with closing(Console(stream, {"stop": lambda _: {}}, "127.0.0.1:0")) as console:
        page = open_page(console.url.partition("#")[0], **PHONE)
        expect(page.locator("#notice")).to_contain_text("with its token")
        page.goto(console.url)
        expect(page.locator("#notice")).to_contain_text("Waiting for frames")
        drift = Drift(0.6, Level.WARNING, ("rival",))
        for stamp in range(1, 600):
            stream.add_frame(stamp, partial(Frame.from_image, np.zeros((360, 640), np.uint8)))
            stream.add_estimate(Estimate(stamp, 1, State.TRACKING, box, 0.9, drift=drift))
            if find_tracked_box(page):
                break
            page.wait_for_timeout(50)
        expect(page.locator("#warning")).to_have_text("Drift warning: distractor nearby")
        expect(page.locator("#stop")).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        expect(page.locator("#notice")).to_contain_text("No new frame")
        assert find_tracked_box(page) is None


@pytest.fixture
def start_selection(monkeypatch):
    """Start `odonet track`'s selection, always on one port. Return its URL and its future box."""
    port = find_free_port()
    monkeypatch.setattr(server, "_DEFAULT_PORTS", range(port, port + 1))

    def start_thread(size=(640, 360), box_at=None):
        url, box = Future(), Future()
        images = iter([TimedImage(Frame.from_image(np.full(size[::-1], 90, np.uint8)), 0)])
        arguments = images, False, SimpleNamespace(box_at=box_at), url.set_result
        threading.Thread(
            target=lambda: box.set_result(request_initial_box(*arguments)[0]), daemon=True
        ).start()
        return url.result(30), box

    return start_thread


def select_box(page, box, size=(640, 360)):
    wait_for_frame(page)
    begin_drag(page, box, size)
    with page.expect_response("**/select"):
        page.mouse.up()
    expect(page.locator("#state")).to_have_text("Select a target")


def test_each_tab_accepts_its_own_box_and_a_restart_clears_the_other(open_page, start_selection):
    url, accepted = start_selection()
    first, second = open_page(url), open_page(url)
    select_box(first, Box(10, 20, 100, 50))
    select_box(second, Box(300, 200, 60, 80))
    assert find_tracked_box(second)
    first.click("#accept")
    assert accepted.result(30) == Box(10, 20, 100, 50)

    for state in ("Offline", "Select a target"):
        expect(second.locator("#state")).to_have_text(state)
        expect(second.locator("#accept")).to_be_disabled()
        assert find_tracked_box(second) is None
        if state == "Offline":
            _, accepted = start_selection()
    select_box(second, Box(1, 2, 30, 40))
    second.click("#accept")
    assert accepted.result(30) == Box(1, 2, 30, 40)


def test_selection_survives_a_drag_in_the_margin_and_a_rejection(open_page, start_selection):
    url, accepted = start_selection()
    page = open_page(url, viewport={"width": 500, "height": 700})
    select_box(page, Box(10, 20, 100, 50))
    drawn_box = find_tracked_box(page)
    begin_drag(page, Box(100, -90, 200, 60))
    page.mouse.up()
    assert "Rejected" not in page.inner_text("#hint")
    select_box(page, Box(100, 100, 200, 0))
    expect(page.locator("#hint")).to_contain_text("is empty")
    assert find_tracked_box(page) == drawn_box
    page.click("#accept")
    assert accepted.result(30) == Box(10, 20, 100, 50)


def test_click_during_a_selection_shows_a_busy_indicator(open_page, start_selection):
    released = threading.Event()
    url, accepted = start_selection(
        box_at=lambda _, point: released.wait(30) and Box.from_centre(*point, 20, 20)
    )
    page = open_page(url)
    wait_for_frame(page)
    for x in (100, 300):
        page.mouse.click(*to_screen_point(page, x, 100))
    expect(page.locator("#state")).to_have_text("Selecting…")
    expect(page.locator("#hint")).to_contain_text("still running")
    released.set()
    page.click("#accept")
    assert accepted.result(30) == Box(90, 90, 20, 20)


@pytest.mark.parametrize("zoom", [1, 6])
def test_phone_selects_an_11_px_target(open_page, start_selection, zoom):
    size, truck, points = (1280, 720), Box(813, 168, 11, 8), []
    url, accepted = start_selection(size, lambda _, point: points.append(point) or (0, 0, 9, 9))
    page = open_page(url, **PHONE | {"viewport": {"width": 390, "height": 844}})
    wait_for_frame(page)
    centre = np.array(to_screen_point(page, *truck.centre, size))
    half_size = centre - to_screen_point(page, truck.x, truck.y, size)
    if zoom > 1:  # about the target, which then moves with the fingers
        spread, destination = np.array([[-15, 0], [15, 0]]), centre + (-40, 100)  # noqa: RUF005
        with page.expect_request("**/view?after=0&zoomed"):
            send_touch_gesture(page, centre + spread, destination + zoom * spread, 0.5)
        expect(page.locator("#zoom")).to_contain_text("6.0×")
        centre, half_size = destination, zoom * half_size
    else:  # the same movement, but as short as a tap, is a finger that slips
        send_touch_gesture(page, [centre - half_size], [centre + half_size], 0.08)
        expect(page.locator("#accept")).to_be_enabled()
        assert points == [pytest.approx(truck.centre, abs=1)]
    with page.expect_response("**/select"):
        send_touch_gesture(page, [centre - half_size], [centre + half_size], 0.5)
    page.tap("#accept")
    assert accepted.result(30) == truck


def test_wheel_zooms_about_the_pointer_and_reset_fits_the_image(open_page, start_selection):
    url, accepted = start_selection()
    page = open_page(url)
    select_box(page, box := Box(300, 160, 40, 30))
    fitted = find_tracked_box(page)
    page.mouse.move(*fitted.centre)
    page.mouse.wheel(0, -600)
    expect(page.locator("#zoom")).to_contain_text("4.0×")
    assert compute_iou(find_tracked_box(page), fitted.scale_size(4, 4)) > 0.9
    page.click("#zoom")
    assert find_tracked_box(page) == fitted
    page.click("#accept")
    assert accepted.result(30) == box


def test_hidden_page_stays_open_without_requesting_frames(open_page, monkeypatch):
    monkeypatch.setattr(web_app, "_HEARTBEAT_PERIOD_S", 0.1)
    clock = SimpleNamespace(offset_s=0, time_ns=time.time_ns)
    clock.monotonic = lambda: time.monotonic() + clock.offset_s
    monkeypatch.setattr(frame_stream, "time", clock)
    stream = FrameStream()

    def set_hidden(is_hidden):  # a headless page is never hidden
        page.evaluate(
            """(value) => {
                Object.defineProperty(document, "hidden", { value, configurable: true });
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            is_hidden,
        )

    with closing(Console(stream, {}, "127.0.0.1:0")) as console:
        page = open_page(console.url)
        with page.expect_request("**/heartbeat"):
            set_hidden(True)
        clock.offset_s += 17
        for _ in range(3):
            page.wait_for_event("response")
        assert (stream.has_open_pages, stream.has_viewers) == (True, False)
        set_hidden(False)
        expect(page.locator("#notice")).to_contain_text("Waiting for frames")
        page.close()
        time.sleep(0.5)  # for a request in transit
        clock.offset_s += 11
        assert not stream.has_open_pages


@pytest.mark.usefixtures("tracker")  # builds the cache that the command then loads
def test_track_without_box_serves_the_page_and_prints_the_selected_box(
    open_page, odonet, sequence, flight, tmp_path
):
    ground_truth, (controller, terminal) = flight[1], pty.openpty()
    command = [sys.executable, "-m", "odonet_ros.cli", "track", sequence, "--out", "boxes.txt"]
    with (
        subprocess.Popen(command, stdin=terminal, stderr=terminal, cwd=tmp_path) as process,
        os.fdopen(controller, errors="replace") as lines,
    ):
        os.close(terminal)

        def wait_for_output(pattern):
            return next(filter(None, map(partial(re.search, pattern), lines)))[1]

        try:
            page = open_page(wait_for_output(r"select the target at (\S+)"))
            wait_for_frame(page)
            expect(page.locator("#accept")).to_be_disabled()
            page.mouse.click(*to_screen_point(page, *ground_truth[0].centre))
            page.click("#accept")
            expect(page.locator("#state")).to_have_text("Selected")
            box = wait_for_output(r"--box ([\d,]+)")
            assert wait_for_output(r"(\d+) frames") == "20"
            assert process.wait() == 0
        finally:
            process.kill()
    boxes = (tmp_path / "boxes.txt").read_text()
    assert compute_iou(Box.parse_xywh(boxes.split()[-1]), ground_truth[-1]) > 0.6
    assert odonet("track", sequence, "--box", box)[1] == boxes


def test_target_selected_in_the_browser_is_tracked_by_the_node(open_page, tracker, flight):
    pytest.importorskip("rclpy", reason="needs ROS 2; `make test` sets it up")
    from processes import NodeHarness
    from rclpy.time import Time
    from sensor_msgs.msg import Image
    from std_msgs.msg import Header

    from odonet_ros.ros.messages import create_image_message
    from odonet_ros.tracking.output.message_fields import to_box

    (images, ground_truth), stamp_counter, index = flight, count(1), 0
    address = f"127.0.0.1:{find_free_port()}"

    def publish_image():
        header = Header(stamp=Time(seconds=next(stamp_counter) / 10).to_msg(), frame_id=str(index))
        camera.publish(create_image_message(images[index], header))
        harness.spin(0.1)

    def get_latest_target(target_id):
        last = harness.targets[-1]
        return (last.id, last.header.frame_id) == (target_id, str(index)) and last

    def has_state(label):
        return page.inner_text("#state") == label

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(address.split(":")[1]))) == 0

    with closing(NodeHarness()) as harness:
        node = harness.start_node("tracker", backend="cpu", threads=1)
        console = harness.start_node("console", console_address=address)
        camera = harness.node.create_publisher(Image, "image", 1)
        harness.periodic_tasks.append(publish_image)
        harness.wait_until(lambda: harness.targets and is_listening())
        assert camera.get_subscription_count() == 1  # the console has no viewer yet

        page = open_page(f"http://{address}/", **PHONE)
        harness.wait_until(lambda: has_state("No target") and has_frame(page))
        page.touchscreen.tap(*to_screen_point(page, *ground_truth[0].centre))
        harness.wait_until(lambda: has_state("Tracking"))
        for index in range(0, 12, 2):
            assert (
                compute_iou(
                    to_box(harness.wait_until(lambda: get_latest_target(1)).box),
                    ground_truth[index],
                )
                > 0.6
            )
        corners = to_screen_point(page, *ground_truth[index][:2]) + to_screen_point(
            page, *ground_truth[index].corners[2:]
        )
        harness.wait_until(
            lambda: compute_iou(find_tracked_box(page) or [0] * 4, Box.from_corners(*corners)) > 0.6
        )

        page.tap("#stop")
        harness.wait_until(lambda: has_state("No target"))
        begin_drag(page, ground_truth[index])
        page.mouse.up()
        assert (
            compute_iou(
                to_box(harness.wait_until(lambda: get_latest_target(2)).box), ground_truth[index]
            )
            > 0.6
        )

        node.send_signal(signal.SIGINT)
        harness.wait_until(lambda: has_state("No response") and has_frame(page))
        assert find_tracked_box(page) is None
    assert console.returncode == 0
