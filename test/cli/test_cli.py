"""`odonet track` and `odonet bench`, and the error messages of every command."""

import json
import os
from pathlib import Path

import pytest
from conftest import SHARED, needs_shared

from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.io.annotations import read_boxes
from odonet_ros.io.sources import open_source


def test_track_writes_one_box_per_frame_and_an_overlay_video(odonet, sequence, flight, tmp_path):
    box_path, video_path = tmp_path / "boxes.txt", tmp_path / "overlay.mp4"
    command = ["track", sequence, "--box", flight[1][0]]
    assert odonet(*command, "--out", box_path, "--video", video_path)[0] == 0
    assert compute_iou(read_boxes(box_path), flight[1]).min() > 0.7
    assert len(list(open_source(video_path).images)) == 20
    assert odonet(*command)[1] == box_path.read_text()


def test_track_writes_no_box_while_lost(odonet, sequence, tmp_path):
    command = ["track", sequence, "--box", "9,9,40,40", "--fps", 10]
    command += ["--set", "lost_below=1", "--set", "found_from=1"]
    assert odonet(*command)[1].splitlines()[:2] == ["9.00,9.00,40.00,40.00", "nan,nan,nan,nan"]
    odonet(*command, "--out", tmp_path / "a.jsonl")
    record = json.loads((tmp_path / "a.jsonl").read_text().splitlines()[1])
    expected = {"frame": 1, "stamp": 0.1, "state": "lost", "box": None, "velocity": None}
    assert record.items() >= {**expected, "drift_risk": 1, "drift_warning": True}.items()
    assert "nan" not in odonet(*command, "--no-care")[1]


def test_json_lines_have_velocity_and_bearing_from_fov(odonet, sequence, flight, tmp_path):
    boxes, output_path = flight[1], tmp_path / "a.jsonl"
    odonet("track", sequence, "--box", boxes[0], "--fps", 10, "--fov", 90, "--out", output_path)
    record = json.loads(output_path.read_text().splitlines()[-1])
    (x, y), (previous_x, previous_y) = boxes[-1].centre, boxes[-2].centre
    expected_velocity = [10 * (x - previous_x), 10 * (y - previous_y)]
    assert record["velocity"] == pytest.approx(expected_velocity, abs=8)
    assert record["bearing"][0] / record["bearing"][2] == pytest.approx((x - 320) / 320, abs=0.01)
    assert (record["drift_warning"], record["drift_causes"]) == (False, [])


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("track none.mp4 --box 1,1,9,9", "none.mp4 does not exist"),
        ("track corrupt.mp4 --box 1,1,9,9", "cannot read corrupt.mp4 as a video"),
        ("track . --box 1,1,9,9", "has no images"),
        ("track flight", "--box"),
        ("track flight --box 1,1,0,9", "is empty"),
        ("track flight --box 900,1,9,9 --out existing.txt", "640x360"),
        ("track flight --box 1,1,9,9 --model none", "no model 'none'"),
        ("track flight --box 1,1,9,9 --model corrupt.mp4", "is not an ODONet checkpoint"),
        ("track flight --box 1,1,9,9 --model flight", "is not a usable model"),
        ("track flight --box 1,1,9,9 --set model=x", "unknown setting 'model'"),
        ("track flight --box 1,1,9,9 --fps 0", "frame rate"),
        ("track flight --box 1,1,9,9 --out a.csv", ".txt, .jsonl or .mcap"),
        ("track flight --box 1,1,9,9 --out none/a.txt", "directory does not exist"),
        ("track corrupt.mp4 --box 1,1,9,9 --video corrupt.mp4", "is the source"),
        ("eval corrupt.mp4", "found no groundtruth.txt"),
        (
            "eval flight --groundtruth existing.txt --units pixels --tracker csrt",
            "20 frames but 1 ground-truth boxes",
        ),
        ("eval flight --tracker nano", "--peers must be a directory with"),
        ("eval flight --tracker kcf", "unknown tracker 'kcf'"),
        ("eval flight --tracker csrt:a=1", "--tracker must be like"),
        ("eval flight --tracker fast:car=false", "did you mean 'care'"),
        ("eval flight --require acu>=1", "try auc"),
        ("eval flight --require auc", "in quotes"),
        ("track flight --box 1,1,9,9 --topic /image", "is not a bag"),
        ("track flight --box 1,1,9,9 --fov 180", "field of view"),
        ("track flight --box 1,1,9,9 --out flight/groundtruth.txt", "would change the source"),
        ("track flight --box 1,1,9,9 --set lost-bellow=1", "did you mean 'lost_below'"),
        ("track flight --box 1,1,9,9 --set lost_below=2", "lost_below: Input should be less"),
        ("track flight --box 1,1,9,9 --vidoe a.mp4", "--video"),
        ("eval flight --tracker big:modle=odonet-b224", "did you mean 'model'"),
        ("eval flight --out existing.txt", "is a file"),
        ("bench flight --out flight/groundtruth.txt", "belongs to a sequence"),
        ("calibrate flight --out existing.txt", "already exists"),
        ("train none.yaml", "none.yaml"),
    ],
)
def test_invalid_input_gives_one_line_error_and_changes_no_file(
    odonet, sequence, tmp_path, monkeypatch, command, expected_message
):
    monkeypatch.chdir(tmp_path)
    Path("flight").symlink_to(sequence)
    files = {"corrupt.mp4": "corrupt", "existing.txt": "1,1,9,9"}
    for name, text in files.items():
        Path(name).write_text(text)
    status, _, stderr = odonet(*command.split())
    assert (status, len(stderr.splitlines())) == (2, 1), stderr
    assert expected_message in stderr
    assert {name: Path(name).read_text() for name in files} == files


@needs_shared
def test_auc_on_real_drone_sequence(odonet, tmp_path):
    options = ["--tracker", "odonet", "--tracker", "nano", "--peers", SHARED / "peers"]
    odonet("eval", SHARED / "sequences/uav123_10fps-wakeboard7", *options, "--out", tmp_path)
    metrics = json.loads((tmp_path / "results.json").read_text())["trackers"]
    assert metrics["odonet"]["overall"]["auc"] > 0.55
    assert metrics["nano"]["overall"]["auc"] == pytest.approx(0.766, abs=0.02)


def test_bench_reports_latency_per_tracker_and_stage_with_hardware(odonet, sequence, tmp_path):
    suites = ["--only", "trackers", "--only", "inputs", "--only", "command"]
    output_path = tmp_path / "bench.json"
    status, stdout, _ = odonet("bench", sequence, "--frames", 6, *suites, "--out", output_path)
    results = json.loads(output_path.read_text())
    assert (status, results["hardware"]["cores"]) == (0, os.cpu_count())
    assert {"odonet-s", "odonet-s fast", "odonet-s eager", "csrt"} <= results["trackers"].keys()
    for row in (results["trackers"]["odonet-s"], results["inputs"]["4K searching"]):
        stage_times_ms = [row[stage] for stage in ("crop", "network", "care", "motion")]
        assert min(stage_times_ms) > 0
        assert sum(stage_times_ms) < row["mean_ms"]
    assert results["command"]["odonet-s"]["peak_mb"] > 100
    assert "4K JPEG" in stdout
