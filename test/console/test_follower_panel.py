"""The console's follower panel, with the real follower node and a mock tracker and vehicle."""

import json
import math
import signal
import threading
import time
from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2; `make test` sets it up")

from console_browser import PHONE, expect, launch_browser, manage_pages, needs_browser  # noqa: F401
from fake_vehicles import STOP, make_vehicle
from odonet_ros.msg import Box, TrackedTarget
from processes import TIMEOUT_S, NodeHarness
from sensor_msgs.msg import Image

from odonet_ros.ros.console_node import TrackerConsole
from odonet_ros.ros.links.twist import create_world_header
from odonet_ros.ros.messages import create_image_message
from odonet_ros.ros.settings import ConsoleSettings

pytestmark = pytest.mark.realtime
PARAMETERS = {
    "field_of_view_deg": 80,
    "camera_pitch_deg": 30,
    "timeout_s": 2,
    "resume_within_s": 30,
}


class PanelHarness(NodeHarness):
    """Spins in a thread, so that a test can block on the browser or on a request."""

    def __init__(self):
        super().__init__()
        box = Box(x=82.0, y=55.0, width=5.0, height=10.0)
        self.target = TrackedTarget(id=1, state=1, box=box, image_width=160, image_height=120)
        self._target_publisher = self.node.create_publisher(TrackedTarget, "tracker/target", 1)
        self._image_publisher = self.node.create_publisher(Image, "image", 1)
        self.vehicle = make_vehicle("twist", self.node)
        self.periodic_tasks += [
            self.vehicle.receive_messages,
            self.vehicle.publish_state,
            self._publish_target,
        ]
        self.follower = self.start_node("follower", **PARAMETERS | self.vehicle.parameters)
        self.console = TrackerConsole(self.node, ConsoleSettings(console_address="127.0.0.1:0"))
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._spin_until_closed)
        self._thread.start()

    def close(self):
        self._closed.set()
        self._thread.join()
        self.console.close()
        super().close()

    def send_request(self, path, body=None, authorisation="Bearer"):
        """Return the HTTP status and the response's JSON."""
        with closing(HTTPConnection("127.0.0.1", self.console.server.port)) as connection:
            method, text = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, path, text, {"Authorization": authorisation})
            response = connection.getresponse()
            return response.status, json.load(response)

    def wait_for_status(self, condition):
        """Poll as a page does, until the panel's status satisfies `condition`."""
        deadline_s = time.monotonic() + TIMEOUT_S
        while not condition(status := self.send_request("/follower")[1]):
            assert time.monotonic() < deadline_s, status
            self.console.stream.poll_frame(0)
            time.sleep(0.05)
        return status

    def _spin_until_closed(self):
        while not self._closed.is_set():
            for task in self.periodic_tasks:
                task()
            self.spin(0.06)

    def _publish_target(self):
        header = self.target.header = create_world_header(self.node)
        self._image_publisher.publish(create_image_message(np.zeros((120, 160, 3), "u1"), header))
        self._target_publisher.publish(self.target)


@pytest.fixture
def harness():
    with closing(PanelHarness()) as harness:
        harness.wait_for_status(lambda s: s["values"] and harness.console.stream.fresh_estimate)
        yield harness


def test_late_unauthorised_or_invalid_control_has_no_effect(harness):
    def send_control(path, age_s=0, **fields):
        seen_s = harness.send_request("/follower")[1]["time_s"] - age_s
        code, response = harness.send_request(path, {"seen_s": seen_s, "target_id": 1} | fields)
        assert code == 400
        return response["error"]

    initial = harness.send_request("/follower")[1]
    for path in ("/enable", "/release", "/configure"):
        assert harness.send_request(path, {}, authorisation="")[0] == 403
    assert harness.send_request("/follower", authorisation="")[0] == 403
    assert "at most 3 s old" in send_control("/enable", age_s=4)
    assert "at most 3 s old" in send_control("/configure", age_s=-60, values={"mode": "follow"})
    assert "target_id must be 1; got 2" in send_control("/enable", target_id=2)
    for values, expected_message in [
        ({}, "values must be some of"),
        ({"min_height_m": 1}, "got ['min_height_m']"),
        ({"max_speed_m_s": math.nan}, "finite"),
        ({"max_speed_m_s": True}, "valid number"),
        ({"max_speed_m_s": 26}, "out of range"),
        ({"mode": "land"}, "'orbit'"),
        ({"mode": "follow", "standoff_m": 2}, "min_standoff_m = 5"),
    ]:
        assert expected_message in send_control("/configure", values=values)

    seen_s = harness.send_request("/follower")[1]["time_s"]
    assert harness.send_request("/release", {})[0] == 200  # it overtakes the request to enable
    assert "has changed" in send_control("/enable", seen_s=seen_s)
    harness.target.state = TrackedTarget.LOST
    harness.wait_for_status(lambda _: not harness.console.stream.fresh_estimate.box)
    assert "requires a visible target" in send_control("/enable")
    final = harness.wait_for_status(lambda status: status["time_s"] > seen_s + 1.5)
    assert (final["state"], final["values"]) == ("disabled", initial["values"])
    assert not harness.vehicle.setpoints


@needs_browser
def test_phone_configures_enables_releases_and_resumes(harness, open_page):
    def confirm_control():
        page.wait_for_timeout(450)
        page.tap("#confirm")

    def wait_for_setpoint(condition):
        setpoints = harness.vehicle.setpoints
        setpoints.clear()
        harness.wait_for_status(lambda _: any(map(condition, list(setpoints))))

    page = open_page(harness.console.server.url, **PHONE)
    state, question = page.locator("#follower-state"), page.locator("#question")
    expect(state).to_have_text("Disabled")
    expect(page.locator("[name=mode] option")).to_have_text(["look", "follow", "overhead", "orbit"])
    page.select_option("[name=mode]", "follow")
    page.fill("[name=standoff_m]", "2")
    page.tap("#apply")
    confirm_control()
    expect(page.locator("#control-error")).to_contain_text("min_standoff_m = 5")
    page.fill("[name=standoff_m]", "6")
    page.tap("#apply")
    expect(question).to_have_text("Mode look → follow · Stand-off as at hand-over → 6 m")
    confirm_control()
    expect(page.locator("#events li").first).to_contain_text("standoff_m=6")

    page.tap("#enable")
    harness.target.id = 2
    expect(page.locator("#control-error")).to_contain_text("the target changed")
    expect(page.locator("#enable")).to_be_enabled()
    page.evaluate("for (const id of ['enable', 'confirm']) document.getElementById(id).click()")
    expect(question).to_contain_text("Mode follow · Speed limit 3 m/s · Stand-off 6 m")
    expect(question).to_be_visible()  # a double tap does not confirm
    assert not harness.vehicle.setpoints
    harness.vehicle.handed_over = True
    for label in ("Enable", "Resume"):
        expect(page.locator("#enable")).to_have_text(label)
        if label == "Resume":
            page.tap("#enable")
        confirm_control()
        expect(page.locator("#reason")).to_have_text("following")
        wait_for_setpoint(lambda setpoint: math.hypot(setpoint.north, setpoint.east) > 0.3)
        expect(page.locator("#release")).to_be_in_viewport(ratio=1)
        page.tap("#release")
        expect(state).to_have_text("Released")
        wait_for_setpoint(STOP.__eq__)
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    harness.follower.send_signal(signal.SIGKILL)
    expect(state).to_have_text("No response")
    expect(page.locator("#enable")).to_be_disabled()
    expect(page.locator("[name=mode]")).to_be_disabled()
