"""`odonet eval` and `odonet geojson` on a flight recording."""

import json
import re
import shutil
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from bag_files import START_NS, write_bag
from hypothesis import given
from hypothesis import strategies as st

from odonet_ros.evaluation.bag_adapter import BagAdapter
from odonet_ros.evaluation.flight_report import describe_flight
from odonet_ros.evaluation.flights import Flight
from odonet_ros.evaluation.glossary import HOLD_REASONS, explain_hold
from odonet_ros.geometry import Box
from odonet_ros.io import Frame
from odonet_ros.io.annotations import read_boxes
from odonet_ros.io.bags.reader import load_ros2_typestore
from odonet_ros.io.source_types import Origin, TimedImage
from odonet_ros.recording.flight_log import FlightLog, TrackerSample
from odonet_ros.recording.geojson import build_features
from odonet_ros.recording.topics import FOLLOWER_TOPICS
from odonet_ros.recording.video_encoder import VIDEO_TYPE, VideoEncoder
from odonet_ros.tracking import Drift, Estimate, Level, State
from odonet_ros.tracking.output.bag_writer import BagWriter, _create_zeros
from odonet_ros.tracking.output.message_fields import fill_message

IDLE, FOLLOWING = (0, State.IDLE, 0, "not enabled"), (1, State.TRACKING, 2, "")
LOST = 1, State.LOST, 2, "the target is lost"
RELEASED = 2, State.TRACKING, 3, "another target was chosen; enable it again"
SCRIPT = [IDLE] * 5 + [FOLLOWING] * 10 + [LOST] * 6 + [FOLLOWING] * 9 + [RELEASED] * 10
"""At 10 Hz: the tracker's id and state, and the follower's state and reason."""


def write_flight(path, script=SCRIPT, has_video=True):
    """The box's x and the target's east position in metres both equal the frame index."""
    encoder, frame = VideoEncoder(10**6), Frame.from_image(np.full((64, 96, 3), 90, np.uint8))
    with closing(BagWriter(path)) as writer:
        for index, (target_id, state, engagement, holding) in enumerate(script):
            time_ns = START_NS + index * 10**8
            stamp = dict(zip(("sec", "nanosec"), divmod(time_ns, 10**9), strict=True))
            header = SimpleNamespace(stamp=SimpleNamespace(**stamp), frame_id="camera")
            for data in encoder.encode_frame(frame, header) if has_video else ():
                writer.write_message("/image/foxglove", VIDEO_TYPE, time_ns, data)
            box = Box(index, 20, 20, 20) if state is State.TRACKING else None
            drift = Drift(0.7, Level.WARNING, ("size_change",)) if index == 14 else Drift()
            estimate = Estimate(0, target_id, state, box, drift=drift)
            writer.write_estimate(estimate, Origin(time_ns, "camera", time_ns))
            position = {"longitude": 8 + index * 1e-5, "latitude": 47.0, "altitude": 500.0}
            messages = {
                "status": {"state": engagement, "holding": holding, "range_m": 20.0},
                "cmd_vel": {"twist": {"linear": {"x": 0.0 if holding else 1.5}}},
                "vehicle/odometry": {"pose": {"pose": {"position": {"x": index - 20.0}}}},
                "target/odometry": {"pose": {"pose": {"position": {"x": float(index)}}}},
                "target/fix": {"header": {"stamp": stamp}, **position},
                **({"events": {"msg": "<b>standoff_m is 25"}} if index == 8 else {}),
            }
            for topic, fields in messages.items():
                type_name = FOLLOWER_TOPICS[topic]
                message = fill_message(_create_zeros(type_name), fields)
                data = bytes(load_ros2_typestore().serialize_cdr(message, type_name))
                writer.write_message(f"/follower/{topic}", type_name, time_ns, data)
    return path


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return write_flight(tmp_path_factory.mktemp("flights") / "flight-1.mcap")


def test_each_hold_has_its_interval_reason_and_causes(recording):
    report = describe_flight(Flight.open(recording, None, 0).log)
    assert [hold[:4] for hold in report.holds] == [
        (0, 0.5, "disabled", {"not enabled": 0.5}),
        (1.5, 2.1, "holding", {"the target is lost": pytest.approx(0.6)}),
        (3, 3.9, "released", {RELEASED[3]: pytest.approx(0.9)}),
    ]
    assert [hold.drift_causes for hold in report.holds] == [[], ["size_change"], []]
    assert report.durations_s["following"] == pytest.approx(1.9)


def test_gap_in_status_is_a_hold(recording):
    log = Flight.open(recording, None, 0).log
    log.follower[:] = [*log.follower[5:10], *log.follower[25:30]]
    (hold,) = describe_flight(log).holds
    assert hold[:4] == (0.9, 2.5, "unknown", {"no status was recorded": pytest.approx(1.6)})


def test_alternating_reasons_are_one_hold(tmp_path):
    script = [FOLLOWING, *[LOST, (1, State.LOST, 2, "images are stale")] * 5, FOLLOWING]
    path = write_flight(tmp_path / "a.mcap", script, has_video=False)
    (hold,) = describe_flight(Flight.open(path, None, 0).log).holds
    assert hold.reasons == pytest.approx({"the target is lost": 0.5, "images are stale": 0.5})


def test_each_explained_reason_occurs_in_the_source():
    files = (Path(__file__).parents[2] / "odonet_ros").rglob("*.py")
    source = "".join(file.read_text() for file in files if file.name != "glossary.py")
    assert [reason for reason in HOLD_REASONS if reason not in source] == []


def test_compound_reason_has_one_explanation_for_each_part():
    explanation = explain_hold("gave up after 5 s: no telemetry from the image's time")
    assert explanation == f"{HOLD_REASONS['gave up after']} {HOLD_REASONS['no telemetry from']}"


def test_eval_reports_recorded_flight_from_first_selection(odonet, recording, tmp_path):
    assert odonet("eval", recording, "--out", tmp_path)[0] == 0
    expected_xs = [index if row[1] is State.TRACKING else -1 for index, row in enumerate(SCRIPT)]
    xs = np.nan_to_num(read_boxes(tmp_path / "recorded/flight-1.txt")[:, 0], nan=-1)
    assert xs.tolist() == expected_xs[5:]
    page = (tmp_path / "report.html").read_text()
    for text in ('alt="Map"', "distance (m)", "commanded velocity", "&lt;b&gt;standoff_m is 25"):
        assert text in page
    assert HOLD_REASONS["the target is lost"] in page
    assert re.search(r"Lost the target</b>\s+at 1.5 s", page)  # on the flight's time axis
    assert (page.count('id="hold-'), page.count("image/jpeg")) == (3, 1)
    assert len(json.loads((tmp_path / "flight-1.geojson").read_text())["features"]) == 3


def test_start_in_a_loss_begins_at_next_box_and_omits_earlier_holds(odonet, recording, tmp_path):
    options = "--tracker", "recorded", "--tracker", "csrt", "--out", tmp_path
    assert odonet("eval", recording, "--start", 1.8, *options)[0] == 0
    for tracker in ("recorded", "csrt"):
        boxes = read_boxes(tmp_path / tracker / "flight-1.txt")
        assert (len(boxes), boxes[0, 0]) == (19, 21)
    assert "not enabled" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("uses_labels", [False, True])
def test_start_applies_to_box_and_to_labels(odonet, flight, tmp_path, uses_labels):
    (images, boxes), label_path = flight, tmp_path / "labels.txt"
    label_path.write_text("".join(f"{box}\n" for box in boxes[:6]))
    labels = ("--groundtruth", label_path) if uses_labels else ("--box", boxes[3])
    bag = write_bag(tmp_path, "mcap", images[:6])
    command = "eval", bag, *labels, "--tracker", "csrt", "--out", tmp_path
    assert odonet(*command, "--start", 0.3)[0] == 0
    assert read_boxes(tmp_path / "csrt/flight.txt") == pytest.approx(np.array(boxes[3:6]), abs=5)
    assert "no box at or after --start 9" in odonet(*command, "--start", 9)[2]


@pytest.mark.parametrize(("script", "has_video"), [(SCRIPT, False), ([IDLE] * 3, True)])
def test_flight_without_video_or_target_is_still_reported(odonet, tmp_path, script, has_video):
    command = "eval", write_flight(tmp_path / "a.mcap", script, has_video), "--out", tmp_path
    status, _, stderr = odonet(*command)
    assert (status, "no tracking metrics" in stderr) == (0, True)
    assert "not enabled" in (tmp_path / "report.html").read_text()
    assert odonet(*command, "--tracker", "csrt")[0] == 2


def test_invalid_input_gives_one_line(odonet, recording, tmp_path):
    for name in ("flight-20270108-120000Z.mcap", "flight-20270108-130000Z.mcap"):
        shutil.copy(recording, tmp_path / name)
    for arguments, expected in [
        (("eval", tmp_path), "has 2 flights; give one"),
        (("eval", write_flight(tmp_path.parent / "empty.mcap", [])), "nor any other topic"),
        (("geojson", tmp_path), "has 2 flights; give one"),
        (("eval", recording, "--start", 60), "--start must be within the flight"),
        (("eval", recording, "--start", "nan"), "--start must be a finite time"),
        (("geojson", recording, "--out", recording), "is the source"),
        (("geojson", write_flight(tmp_path.parent / "idle.mcap", [IDLE])), "has no latitude"),
    ]:
        status, _, stderr = odonet(*arguments)
        assert (status, stderr.count("\n"), expected in stderr) == (2, 1, True), stderr


def test_data_set_directory_with_a_stray_bag_is_not_a_flight(recording, tmp_path):
    shutil.copy(recording, tmp_path)
    assert Flight.open(tmp_path, None, 0)
    (tmp_path / "sequence").mkdir()
    assert Flight.open(tmp_path, None, 0) is None


def test_truncated_flight_is_reported_with_one_warning(odonet, recording, tmp_path):
    (path := tmp_path / "cut.mcap").write_bytes(recording.read_bytes()[:-200])
    status, _, stderr = odonet("eval", path, "--out", tmp_path)
    assert (status, stderr.count("is truncated")) == (0, 1)


def test_geojson_has_longitude_first_and_splits_at_loss_and_new_target(odonet, recording, tmp_path):
    assert odonet("geojson", recording, "--out", tmp_path / "track.geojson")[0] == 0
    features = json.loads((tmp_path / "track.geojson").read_text())["features"]
    lines = [feature["geometry"]["coordinates"] for feature in features]
    assert [feature["properties"]["target_id"] for feature in features] == [1, 1, 2]
    assert [lines[0][0], lines[0][-1]] == [[8.00005, 47, 500], [8.00014, 47, 500]]
    assert lines[1][0] == [8.00021, 47, 500]
    assert features[0]["properties"]["start"] == "2023-11-14T22:13:20.500Z"


@given(
    st.lists(st.tuples(st.integers(1, 2), st.sampled_from(State), st.sampled_from([0.2, 0.2, 3]))),
    st.lists(st.tuples(st.floats(0, 9), st.sampled_from([179.9, 179.9, -179.9])), max_size=40),
)
def test_no_line_spans_a_loss_a_new_target_or_the_antimeridian(steps, fixes):
    times_s = np.cumsum([step_s for *_, step_s in steps])
    tracker = [
        TrackerSample(time_s, *step[:2]) for time_s, step in zip(times_s, steps, strict=True)
    ]
    rows = [(time_s, 0, (longitude, time_s, np.nan)) for time_s, longitude in sorted(fixes)]
    dtype = [("time_s", "f8"), ("stamp_ns", "i8"), ("coordinates", "f8", 3)]
    log = FlightLog(tracker, [], [], [], None, None, np.array(rows, dtype), None)
    for feature in build_features(log):
        longitudes, line_times_s = np.reshape(feature["geometry"]["coordinates"], (-1, 2)).T
        start, stop = times_s.searchsorted(line_times_s[[0, -1]] + [-1e-6, 1e-6])
        assert np.ptp(longitudes) == 0
        assert np.diff(line_times_s).max(initial=0) <= 1 + 1e-6
        for sample in tracker[start:stop]:
            assert sample.state in (State.TRACKING, State.UNCERTAIN)
            assert sample.target_id == feature["properties"]["target_id"]


def test_zero_stamps_are_matched_by_recording_time(tmp_path):
    """The node processes every third image, so matching in order would run ahead."""
    with closing(BagWriter(tmp_path / "a.mcap")) as writer:
        for index in range(0, 12, 3):
            estimate = Estimate(0, 1, State.TRACKING, Box(index, 0, 9, 9))
            writer.write_estimate(estimate, Origin(0, "", START_NS + index * 10**8 + 5))
    adapter = BagAdapter(tmp_path / "a.mcap")
    origins = [Origin(0, "", START_NS + index * 10**8) for index in range(10)]
    xs = [adapter.update(TimedImage(None, 0, origin=origin)).box.x for origin in origins]
    assert xs[::3] == [0, 3, 6, 9]
