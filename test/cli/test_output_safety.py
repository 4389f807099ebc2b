"""An interrupted command leaves valid files, and no output overwrites an input."""

import json
import signal
from pathlib import Path

import cv2
import pytest
from bag_files import read_file_contents, write_bag
from rosbags.highlevel import AnyReader

from odonet_ros.cli.signals import interrupt_on_signals
from odonet_ros.io.annotations import read_boxes
from odonet_ros.io.sources import open_source
from odonet_ros.io.video_writer import VideoWriter


@pytest.fixture(autouse=True)
def _restore_default_signal_handlers():
    """A shell starts its background jobs with Ctrl-C ignored, and nohup ignores SIGHUP."""
    signal_numbers = signal.SIGINT, signal.SIGHUP
    before = [signal.signal(number, signal.default_int_handler) for number in signal_numbers]
    yield
    for number, handler in zip(signal_numbers, before, strict=True):
        signal.signal(number, handler)


def count_result_frames(path):
    if path.suffix == ".mcap":
        with AnyReader([path]) as reader:  # it requires the index at the end of the file
            return reader.message_count / 3
    if path.suffix == ".jsonl":
        return len([json.loads(line) for line in path.read_text().splitlines()])
    return len(read_boxes(path))


@pytest.mark.parametrize(
    ("number", "out", "video"),
    [
        (signal.SIGINT, "a.mcap", "a.mp4"),
        (signal.SIGTERM, "a.jsonl", "a.mov"),
        (signal.SIGHUP, "a.txt", "a.avi"),
    ],
)
def test_signals_during_write_and_close_leave_the_same_complete_frames_in_each_file(
    odonet, sequence, flight, tmp_path, monkeypatch, number, out, video
):
    write, close, written = VideoWriter.write_frame, VideoWriter.close, []

    def write_and_interrupt(*arguments):
        written.append(write(*arguments))
        if len(written) == 3:
            signal.raise_signal(number)

    monkeypatch.setattr(VideoWriter, "write_frame", write_and_interrupt)
    monkeypatch.setattr(VideoWriter, "close", lambda w: (signal.raise_signal(number), close(w)))
    files = "--out", tmp_path / out, "--video", tmp_path / video
    status, _, errors = odonet("track", sequence, "--box", flight[1][0], *files)
    assert (status, errors.splitlines()[-1][:8]) == (128 + number, "3 frames")
    assert count_result_frames(tmp_path / out) == 3
    assert len(list(open_source(tmp_path / video).images)) == 3


def test_interrupted_evaluation_keeps_the_previous_results(odonet, sequence, tmp_path, monkeypatch):
    command = "eval", sequence, "--every", 10, "--out", tmp_path
    odonet(*command)
    before = read_file_contents(tmp_path)
    monkeypatch.setattr(Path, "write_text", lambda *_, **__: signal.raise_signal(signal.SIGTERM))
    assert odonet(*command)[0] == 128 + signal.SIGTERM
    assert read_file_contents(tmp_path) == before
    assert not list(tmp_path.rglob(".partial*"))


def test_ignored_signal_stays_ignored():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with interrupt_on_signals() as received:
        signal.raise_signal(signal.SIGHUP)
    assert received == []


@pytest.mark.parametrize(
    "command",
    [
        "track flight --out flight/flight.mcap",
        "track flight --out flight/new.mcap",
        "track flight --out soft.mcap",
        "track flight --out hard.mcap",
        "track flight --out through/new.mcap",
        "track flight/flight.mcap --out hard.mcap",
        "track flight/flight.mcap --out flight/flight_1.mcap",
        "track soft.mcap --out flight/flight.mcap",
        "track images --out images/out_of_view.txt",
        "track images --out images/new.mcap",
        "track images --video image.mp4",
        "track images --out unwritten.txt --video alias.mp4",
        "eval images --groundtruth toolkit/odonet/images.txt --out .",
    ],
)
def test_no_output_changes_an_input_or_another_output(
    odonet, flight, tmp_path, monkeypatch, command
):
    monkeypatch.chdir(tmp_path)
    write_bag(tmp_path, "mcap", flight[0][:1])
    for name in ("images/out_of_view.txt", "toolkit/odonet/images.txt"):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text("1,1,9,9")
    cv2.imwrite("images/0.jpg", flight[0][0])
    Path("hard.mcap").hardlink_to("flight/flight.mcap")
    Path("soft.mcap").symlink_to("flight/flight.mcap")
    Path("through").symlink_to("flight")
    Path("image.mp4").symlink_to("images/0.jpg")
    Path("alias.mp4").symlink_to("unwritten.txt")
    before = read_file_contents(tmp_path)
    status, _, errors = odonet(*command.replace("track", "track --box 1,1,9,9").split())
    assert (status, len(errors.splitlines())) == (2, 1), errors
    assert any(text in errors for text in ("the source", "one file", "would overwrite"))
    assert read_file_contents(tmp_path) == before
