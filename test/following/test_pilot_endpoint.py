"""Status texts, position reports and commands, as MAVLink packets."""

import json
import math
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("pymavlink")

from odonet_ros.errors import InputError
from odonet_ros.following.autopilot import timing
from odonet_ros.following.geodesy import GeodeticPosition
from odonet_ros.following.mavlink.pilot import PilotEndpoint, parse_control
from odonet_ros.following.mavlink.port import Port, mav


class EndpointHarness:
    """The port is never opened."""

    def __init__(self, has_adsb_marker=False):
        self.port, self.time_s = Port("udpout:127.0.0.1:9", 1, 100, mav.MAV_TYPE_CAMERA), 0.0
        self.endpoint = PilotEndpoint(self.port, has_adsb_marker)

    def use_clock(self):
        return mock.patch.object(timing, "monotonic", side_effect=lambda: self.time_s)

    def collect_messages(self, duration_s):
        packets = []
        self.port.write = packets.append
        with self.use_clock():
            for _ in range(round(duration_s / 0.125)):
                self.time_s += 0.125
                self.endpoint.send_due_messages()
        return mav.MAVLink(None).parse_buffer(b"".join(packets)) or []


@given(st.integers(1, 200) | st.sampled_from([50, 100]))
def test_text_of_any_length_can_be_reassembled(length):
    harness, text = EndpointHarness(), ("0123456789ab" * 20)[:length]
    harness.endpoint.queue_text(text, is_warning=True)
    *_, last = chunks = harness.collect_messages(0.125)
    assert "".join(chunk.text for chunk in chunks) == text
    assert [(c.id, c.chunk_seq) for c in chunks] == [(last.id, i) for i in range(len(chunks))]
    assert len(last.text) < 50 if last.id else len(chunks) == 1


def test_oscillating_state_sends_each_text_once_and_ends_with_current_one():
    harness = EndpointHarness()
    for text in ["a", "b", "c"] * 30 + ["b"]:
        harness.endpoint.queue_text(text, is_warning=False)
    assert [message.text for message in harness.collect_messages(5)] == ["a", "c", "b"]


@pytest.mark.parametrize("has_adsb_marker", [False, True])
def test_position_is_reported_in_ned_until_it_expires(has_adsb_marker):
    harness = EndpointHarness(has_adsb_marker)
    position = GeodeticPosition(-35.5, 149.25, math.nan, np.diag([9.0, 16, 4]))
    with harness.use_clock():
        harness.endpoint.set_target(position, np.array([3, 0, -4]), np.array([1, 2, 0.5]))
    report, *markers, last = harness.collect_messages(5)
    assert (report.tracking_status, report.lat, report.lon) == (1, -355_000_000, 1_492_500_000)
    assert (report.vel_n, report.vel_e, report.vel_d) == (2, 1, -0.5)
    assert (report.h_acc, report.v_acc, report.dist) == (5, 2, 5)
    assert math.isnan(report.alt)
    expected_markers = [(report.lat, report.lon, 1 | 16)] * has_adsb_marker
    assert [(marker.lat, marker.lon, marker.flags) for marker in markers] == expected_markers
    assert last.tracking_status == 0


@pytest.mark.parametrize(
    ("system", "component", "expected"), [(1, 100, True), (1, 0, False), (2, 100, False)]
)
def test_only_addressed_command_is_control(system, component, expected):
    command = mav.MAVLink_command_long_message(system, component, 31010, 0, 1, *[0] * 6)
    assert EndpointHarness().endpoint.is_control(command) == expected


@pytest.mark.parametrize("index", [-1, 0.5, 4, math.nan])
def test_invalid_mode_index_is_rejected(index):
    with pytest.raises(InputError, match="param1 for mode must be an integer from 0 to 3; got"):
        parse_control(SimpleNamespace(command=31011, param1=index))


def test_qgroundcontrol_actions_send_controls_that_their_labels_name():
    path = Path(__file__).parents[2] / "config/qgroundcontrol-actions.json"
    controls = {
        action["label"]: parse_control(SimpleNamespace(command=action["mavCmd"], **action))
        for action in json.loads(path.read_text())["actions"]
    }
    assert controls == {
        "Enable or resume": ("enabled", True),
        "Release": ("enabled", False),
        **{mode.title(): ("mode", mode) for mode in ("look", "follow", "orbit")},
        **{f"Stand-off {distance_m} m": ("standoff_m", distance_m) for distance_m in (15, 25)},
    }
