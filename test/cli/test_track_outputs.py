"""What the output files of `odonet track` hold after a full disk or SIGKILL."""

import json
import resource
from contextlib import closing, contextmanager

import pytest
from mcap.exceptions import EndOfFile
from mcap.reader import NonSeekingReader

from odonet_ros.cli import commands
from odonet_ros.cli.track_outputs import TrackWriter
from odonet_ros.errors import InputError
from odonet_ros.io.source_types import TimedImage
from odonet_ros.tracking import Estimate


@contextmanager
def limit_file_size(byte_count):
    """Writes past the limit are shortened and then fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def write_frames(path, frame_count):
    with closing(TrackWriter(path, None, 10)) as writer:
        for index in range(frame_count):
            writer.write_frame(TimedImage(None, index), Estimate(stamp=index))


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.mcap"])
def test_full_disk_error_names_the_file(tmp_path, name):
    with pytest.raises(InputError, match=f"cannot write .*{name}"), limit_file_size(1001):
        write_frames(tmp_path / name, 100)


def test_full_disk_leaves_only_complete_lines(tmp_path):
    with pytest.raises(InputError), limit_file_size(1001):
        write_frames(tmp_path / "a.jsonl", 100)
    lines = (tmp_path / "a.jsonl").read_text().splitlines()
    assert [json.loads(line)["frame"] for line in lines] == [0, 1]


def test_bag_has_messages_before_it_is_closed(tmp_path):
    topics = []
    with closing(TrackWriter(tmp_path / "a.mcap", None, 10)) as writer:
        writer.write_frame(TimedImage(None, 0), Estimate())
        with (tmp_path / "a.mcap").open("rb") as file, pytest.raises(EndOfFile):
            topics += (
                channel.topic
                for _, channel, _ in NonSeekingReader(file).iter_messages(log_time_order=False)
            )
    assert sorted(topics) == ["/tracker/drift_warning", "/tracker/motion", "/tracker/target"]


def test_memory_error_is_one_line_with_status_2(odonet, monkeypatch):
    monkeypatch.setattr(commands, "run_command", lambda _: bytes(1 << 60))
    status, _, errors = odonet("eval")
    assert (status, errors.count("\n"), "out of memory" in errors) == (2, 1, True)
