"""Fixtures and functions that operate the console's page in Chromium."""

import shutil
import socket
import time

import numpy as np
import pytest

from odonet_ros.geometry import Box

playwright = pytest.importorskip("playwright.sync_api", reason="needs requirements/dev.txt")
expect = playwright.expect
expect.set_options(timeout=30_000)
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
needs_browser = pytest.mark.skipif(not CHROMIUM, reason="needs a browser: apt install chromium")

PHONE = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module", name="browser")
def launch_browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(name="open_page")
def manage_pages(browser):
    pages, errors = [], []

    def create_page(url, **device):
        pages.append(
            page := browser.new_page(**{"viewport": {"width": 900, "height": 600}} | device)
        )
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        return page

    yield create_page
    for page in pages:
        page.close()
    assert not errors


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as unused_socket:
        return unused_socket.getsockname()[1]


def to_screen_point(page, x, y, size=(640, 360)):
    area = Box(*map(page.locator("#frame").bounding_box().get, ("x", "y", "width", "height")))
    scale = min(area.w / size[0], area.h / size[1])
    return (np.array(area.centre) + (np.array([x, y]) - np.array(size) / 2) * scale).tolist()


def begin_drag(page, box, size=(640, 360)):
    page.mouse.move(*to_screen_point(page, *box.corners[2:], size))
    page.mouse.down()
    page.mouse.move(*to_screen_point(page, box.x, box.y, size))


def send_touch_gesture(page, start_points, end_points, duration_s):
    """Move one finger for each point, in CSS pixels. The events' timestamps span `duration_s`."""
    session, start_s = page.context.new_cdp_session(page), time.time()
    for event_type, points, offset_s in [
        ("touchStart", start_points, 0),
        ("touchMove", end_points, duration_s),
        ("touchEnd", [], duration_s),
    ]:
        touches = [{"id": i, "x": float(x), "y": float(y)} for i, (x, y) in enumerate(points)]
        event = {"type": event_type, "touchPoints": touches, "timestamp": start_s + offset_s}
        session.send("Input.dispatchTouchEvent", event)


def has_frame(page):
    return page.locator("#notice").is_hidden() and page.inner_text("#state") != "Connecting"


def wait_for_frame(page):
    expect(page.locator("#state")).not_to_have_text("Connecting")
    expect(page.locator("#notice")).to_be_hidden()


def find_tracked_box(page):
    """Return the bounds of the canvas pixels in the tracking colour, in CSS pixels, or None."""
    left, top, right, bottom = page.evaluate("""() => {
        const canvas = document.querySelector("canvas"), bounds = [1e9, 1e9, 0, 0];
        const {data, width} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        for (let i = 0; i < data.length / 4; i++) {
            if (data[4 * i] != 0x3f || data[4 * i + 1] != 0xdc) continue;
            const x = i % width, y = Math.floor(i / width) + canvas.getBoundingClientRect().top;
            bounds.splice(0, 4, Math.min(bounds[0], x), Math.min(bounds[1], y), Math.max(bounds[2], x), y);
        }
        return bounds;
    }""")  # noqa: E501
    return Box.from_corners(left, top, right, bottom) if right else None
