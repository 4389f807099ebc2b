"""The console's frame stream and HTTP server, without a browser."""

import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from functools import partial
from http.client import HTTPConnection
from itertools import count
from types import SimpleNamespace
from unittest.mock import Mock
from urllib.parse import urlsplit

import cv2
import numpy as np
import pytest

from odonet_ros.console import frame_stream as stream_module
from odonet_ros.console import web_app
from odonet_ros.console.authorisation import TOKEN_VARIABLE, resolve_token
from odonet_ros.console.frame_stream import FrameStream
from odonet_ros.console.initial_selection import request_initial_box
from odonet_ros.console.selection_request import SelectionRequest
from odonet_ros.console.server import Console
from odonet_ros.errors import BackendError, InputError
from odonet_ros.geometry import Box
from odonet_ros.io import Frame
from odonet_ros.io.source_types import TimedImage
from odonet_ros.tracking import Estimate, State

TOKEN = "sixteen-letters-or-more"
CLICK_BODY = json.dumps({"stamp": 1, "point": [5, 5]})


def create_grey_decoder(level, size=(36, 64)):
    return lambda: Frame.from_image(np.full(size, level, np.uint8))


def create_estimate(stamp):
    return Estimate(stamp, 1, State.TRACKING, Box(stamp, 2, 3, 4))


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now, time_ns = 100.0, time.time_ns

        def monotonic(self):
            return self.now

    monkeypatch.setattr(stream_module, "time", Clock())
    return stream_module.time


@pytest.fixture
def selections():
    return []


@pytest.fixture
def start_console(selections):
    def select_target(request):
        selections.append(SelectionRequest.from_values(request))
        return {}

    def start_server(address="127.0.0.1:0", **actions):
        stream = FrameStream(is_static=True)
        stream.add_frame(1, create_grey_decoder(50))
        return stack.enter_context(
            closing(Console(stream, {"select": select_target, **actions}, address))
        )

    with ExitStack() as stack:
        yield start_server


def send_request(console, path, body=None, **headers):
    """Send a request as the page does. `headers` override its headers; None omits one."""
    headers = {"Authorization": f"Bearer {urlsplit(console.url).fragment}", **headers}
    with closing(HTTPConnection("127.0.0.1", urlsplit(console.url).port, timeout=30)) as connection:
        sent = {name: value for name, value in headers.items() if value is not None}
        connection.request("GET" if body is None else "POST", path, body, sent)
        response = connection.getresponse()
        response.body = response.read()
    return response


@pytest.mark.parametrize("estimate_first", [False, True])
def test_estimate_is_paired_with_its_frame_in_either_arrival_order(clock, estimate_first):
    stream = FrameStream()
    stream.add_frame(1, create_grey_decoder(10))
    stream.add_estimate(create_estimate(1))
    if estimate_first:
        stream.add_estimate(create_estimate(2))
    stream.add_frame(2, create_grey_decoder(20))
    stream.add_frame(3, create_grey_decoder(30))
    if not estimate_first:
        stream.add_estimate(create_estimate(2))
    status, jpeg = stream.poll_frame(0)
    assert (status["frame"]["stamp"], status["frame"]["estimate"]["box"]) == (2, [2, 2, 3, 4])
    assert cv2.imdecode(np.frombuffer(jpeg, np.uint8), 0).mean() == 20


def test_stale_estimate_is_never_drawn(clock):
    stream = FrameStream()
    stream.add_frame(1, create_grey_decoder(10))
    stream.add_estimate(create_estimate(1))
    clock.now += 2
    stream.add_estimate(create_estimate(9))  # estimates continue, but frames have stopped
    frame = stream.poll_frame(0)[0]["frame"]
    assert (frame["stale"], frame["age_s"], frame["estimate"]) == (True, 2, None)
    clock.now += 2
    stream.add_frame(9, create_grey_decoder(20))  # frames resume, but estimates have stopped
    status = stream.poll_frame(0)[0]
    assert (status["estimate"], status["rate_hz"], status["frame"]["estimate"]) == (None,) * 3
    assert (status["frame"]["stamp"], status["frame"]["stale"]) == (9, False)


def test_rate_is_measured_from_estimates(clock):
    stream = FrameStream()
    for stamp in range(30):
        clock.now += 0.125
        stream.add_estimate(create_estimate(stamp))
    assert stream.poll_frame(0)[0]["rate_hz"] == 8


def test_repeated_stamp_selects_the_latest_image():
    stream = FrameStream()
    for _ in range(2):
        stream.add_frame(7, create_grey_decoder(10))
    assert stream.poll_frame(0)[0]["frame"]["stamp"] == 0


def test_only_requested_frames_are_decoded_once_and_downscaled(clock):
    stream, decoded = FrameStream(), []
    for stamp in range(1, 100):
        stream.add_frame(
            stamp, lambda: decoded.append(1) or create_grey_decoder(9, (2160, 3840))(), 25 * 2**20
        )
    assert (decoded, stream.has_viewers, len(stream._pending)) == ([], False, 3)
    (status, jpeg), _ = stream.poll_frame(0), stream.poll_frame(0)
    assert (decoded, stream.has_viewers, status["frame"]["width"]) == ([1], True, 3840)
    assert cv2.imdecode(np.frombuffer(jpeg, np.uint8), 0).shape == (720, 1280)
    assert stream.poll_frame(status["frame"]["id"])[1] == b""
    clock.now += 11
    assert not stream.has_viewers


def test_zoomed_viewer_gets_the_full_resolution():
    stream = FrameStream()
    stream.add_frame(1, create_grey_decoder(9, (1080, 1920)))
    jpegs = [stream.poll_frame(0, is_zoomed)[1] for is_zoomed in (False, True, False)]
    widths = [cv2.imdecode(np.frombuffer(jpeg, np.uint8), 0).shape[1] for jpeg in jpegs]
    assert widths == [1280, 1920, 1280]


def test_encoding_for_a_viewer_does_not_block_the_producer():
    stream, decoding, added = FrameStream(), threading.Event(), threading.Event()
    stream.add_frame(1, lambda: decoding.set() or (added.wait(30) and create_grey_decoder(1)()))
    viewer = threading.Thread(target=stream.poll_frame, args=[0])
    viewer.start()
    decoding.wait()
    stream.add_frame(2, create_grey_decoder(2))
    assert viewer.is_alive()
    added.set()
    viewer.join()


def test_undecodable_frame_is_reported_in_the_status():
    stream = FrameStream()
    stream.add_frame(1, lambda: Frame.from_image(np.zeros((2, 2))))
    status, jpeg = stream.poll_frame(0)
    assert ("8-bit" in status["frame"]["error"], jpeg) == (True, b"")


def test_cross_origin_and_dns_rebinding_requests_are_forbidden(start_console, selections):
    console = start_console()
    forbidden_headers = [
        {"Authorization": None},  # a form, an <img> or a plain fetch
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Host": "["},
    ]
    for headers in forbidden_headers:
        assert send_request(console, "/view?after=0", **headers).status == 403
        assert send_request(console, "/select", CLICK_BODY, **headers).status == 403
    assert not selections
    assert "frame-ancestors 'none'" in send_request(console, "/").headers["Content-Security-Policy"]
    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert send_request(console, "/select", CLICK_BODY, **tunnel).status == 200
    assert selections == [SelectionRequest(stamp=1, point=(5, 5))]


def test_non_loopback_address_always_has_a_token(monkeypatch):
    assert [resolve_token(host) for host in ("127.0.0.1", "localhost", "::1")] == [""] * 3
    tokens = {resolve_token(host) for host in ("0.0.0.0", "::", "192.0.2.7", "drone")}
    assert [len(token) for token in tokens] == [22] * 4
    monkeypatch.setenv(TOKEN_VARIABLE, "1234")
    with pytest.raises(InputError, match="16 to 128"):
        resolve_token("0.0.0.0")


def test_token_is_required_except_for_static_files(start_console, selections, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    console = start_console()
    for invalid in (None, "Bearer", f"Bearer {TOKEN[:-1]}", "Bearer é", f"Basic {TOKEN}"):
        for path in ("/view?after=0", "/heartbeat"):
            assert send_request(console, path, Authorization=invalid).status == 403
        assert send_request(console, "/select", CLICK_BODY, Authorization=invalid).status == 403
    assert not selections
    assert send_request(console, "/", Authorization=None).status == 200
    assert send_request(console, "/view?after=0", Host="drone:8770").body.startswith(b"\xff\xd8")


def test_invalid_request_gets_an_error_and_has_no_effect(start_console, selections):
    console = start_console()
    bodies = ["", "[" * 1000, b"\xff", "[]", '{"stamp": 1}', '{"stamp": -1, "point": [1, 2]}']
    bodies += ['{"stamp": 1, "point": [NaN, 2]}', '{"stamp": 1, "box": [1, 2, 3]}']
    bodies += ['{"stamp": 1, "box": [1, 2, 3, 4], "point": [1, 2]}']
    responses = [send_request(console, "/select", body) for body in bodies]
    responses += [
        send_request(console, "/select", "", **{"Content-Length": n}) for n in ("-1", "99999999")
    ]
    assert {response.status for response in responses} == {400}
    assert all(json.loads(response.body)["error"] for response in responses)
    unknown_paths = "/server.py", "/missing.js", "/view?after=x"
    assert {send_request(console, path).status for path in unknown_paths} == {404}
    assert (send_request(console, "/stop", "{}").status, selections) == (404, [])


def test_concurrent_selection_is_rejected_and_does_not_block_stop(start_console):
    started, released = threading.Event(), threading.Event()
    console = start_console(
        select=lambda _: started.set() or {"released": released.wait(30)}, stop=lambda _: {}
    )
    first = threading.Thread(target=send_request, args=[console, "/select", CLICK_BODY])
    first.start()
    started.wait()
    assert (
        send_request(console, "/select", CLICK_BODY).status,
        send_request(console, "/stop", "{}").status,
    ) == (409, 200)
    released.set()
    first.join()


def test_connections_are_limited_and_stalled_ones_time_out(start_console, monkeypatch):
    monkeypatch.setattr(web_app, "_MAX_CONNECTIONS", 2)
    monkeypatch.setattr(web_app, "_CONNECTION_TIMEOUT_S", 1.0)
    console = start_console()
    with ExitStack() as stack:
        address = "127.0.0.1", console.port
        stalled = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(2)]
        with pytest.raises(ConnectionError):
            send_request(console, "/")
        assert [connection.recv(1) for connection in stalled] == [b"", b""]
    status, deadline = None, time.monotonic() + 30
    while status is None and time.monotonic() < deadline:
        with suppress(ConnectionError):  # a slot is freed just after its connection is closed
            status = send_request(console, "/").status
    assert status == 200


def test_slow_request_times_out_although_it_keeps_sending(start_console, monkeypatch):
    monkeypatch.setattr(web_app, "_CONNECTION_TIMEOUT_S", 0.5)

    def send_header_slowly(connection):
        connection.sendall(b"GET / HTTP/1.1\r\nName: ")
        for _ in range(300):
            connection.sendall(b"x")
            time.sleep(0.1)

    address = "127.0.0.1", start_console().port
    with socket.create_connection(address, 30) as connection, pytest.raises(ConnectionError):
        send_header_slowly(connection)


def test_close_releases_the_port_and_completes_a_running_action(start_console):
    console = start_console(stop=lambda _: console.close() or {"done": True})
    assert json.loads(send_request(console, "/stop", "{}").body) == {"done": True}
    assert start_console(f"127.0.0.1:{console.port}").port == console.port


def test_back_end_failure_is_a_server_error_with_its_message(start_console):
    console = start_console(select=Mock(side_effect=BackendError("out of memory")))
    for _ in range(2):  # the failed action is no longer marked as running
        response = send_request(console, "/select", CLICK_BODY)
        assert (response.status, json.loads(response.body)) == (500, {"error": "out of memory"})


def test_tornado_is_not_imported_until_a_console_starts():
    code = "import sys, odonet_ros.cli.track; sys.exit('tornado' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_second_console_takes_the_next_port_unless_one_is_specified(start_console):
    first, second = start_console("127.0.0.1"), start_console("127.0.0.1")
    assert 8770 <= first.port < second.port
    with pytest.raises(InputError, match=r"cannot listen on .*in use"):
        start_console(urlsplit(first.url).netloc)


@pytest.mark.parametrize("address", ["", "8770", ":8770", "localhost:99999", "http://localhost"])
def test_invalid_address_is_rejected(start_console, address):
    with pytest.raises(InputError, match="HOST or HOST:PORT"):
        start_console(address)


def test_live_source_is_tracked_from_the_selected_frame():
    console, statuses = SimpleNamespace(), []

    def generate_images():
        for index in count():
            if index == 40:
                for stamp in (0, 8.5):  # the first is no longer buffered
                    selection = json.dumps({"stamp": stamp, "box": [-3, 2.4, 13.2, 8.4]})
                    statuses.append(send_request(console, "/select", selection).status)
            yield TimedImage(create_grey_decoder(index)(), index / 4)

    box, images = request_initial_box(
        generate_images(), True, None, partial(setattr, console, "url")
    )
    assert (statuses, box) == ([400, 200], Box(0, 2, 10, 9))
    assert [next(images).stamp for _ in range(9)] == [index / 4 for index in range(34, 43)]


def test_live_source_that_ends_before_selection_raises():
    with pytest.raises(InputError, match="ended before"):
        request_initial_box(iter([TimedImage(create_grey_decoder(1)(), 0)]), True, None, print)


def test_track_without_box_or_terminal_prints_one_error(odonet, sequence):
    status, output, errors = odonet("track", sequence)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert "give --box" in errors


@pytest.mark.usefixtures("tracker")
def test_demo_continues_while_a_hidden_page_is_open(monkeypatch, tmp_path):
    pytest.importorskip("rclpy", reason="needs ROS 2; `make test` sets it up")
    from odonet_ros.ros.demo import run_demo

    console, sent = SimpleNamespace(), []
    monkeypatch.setattr(web_app, "_HEARTBEAT_PERIOD_S", 0)

    def on_progress(tally):
        sent.append(tally.sent)
        assert send_request(console, "/heartbeat").status == 200
        if tally.sent == 6:
            monkeypatch.setattr(stream_module, "_VIEWER_TIMEOUT_S", 0)

    tracker, on_url = {"model": "odonet-s", "backend": "cpu"}, partial(setattr, console, "url")
    summary = run_demo(tmp_path / "demo.mp4", 0.6, 5, 0, tracker, on_progress, on_url)
    assert (sent[-1], "of 3 images" in summary) == (6, True)
