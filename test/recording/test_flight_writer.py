"""The flight's file: its size limit, faults of the disk, and the video in it."""

import errno
import os
import shutil
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from odonet_ros import limits
from odonet_ros.errors import InputError
from odonet_ros.io import Frame
from odonet_ros.io.bags.reader import Bag
from odonet_ros.io.sources import open_source
from odonet_ros.recording import flight_writer
from odonet_ros.recording.flight_writer import FlightWriter
from odonet_ros.recording.video_encoder import VIDEO_TYPE, VideoEncoder
from odonet_ros.tracking.output import bag_writer

STRING_TYPE, MIB = "std_msgs/msg/String", 1 << 20


def add_noise(writer, topic, byte_count):
    data = np.random.default_rng(writer.get_time_ns()).bytes(byte_count)  # incompressible
    writer.add_message(topic, STRING_TYPE, data, is_video=topic == "/video")


def count_messages(path):
    return {name: topic.message_count for name, topic in Bag(path).topics.items()}


def wait_until(condition):
    deadline_s = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.02)


@pytest.mark.parametrize("limit_name", ["record_max_mib=2", "free on the disk"])
def test_video_stops_before_other_topics_within_size_limit(tmp_path, monkeypatch, limit_name):
    def get_disk_usage(path):
        return SimpleNamespace(free=limits.MIN_FREE_DISK_BYTES + 2 * MIB - path.stat().st_size)

    if is_disk_full := "disk" in limit_name:
        monkeypatch.setattr(shutil, "disk_usage", get_disk_usage)
    with closing(FlightWriter(tmp_path, (99 if is_disk_full else 2) * MIB)) as writer:
        for _ in range(500):
            add_noise(writer, "/video", 20_000)
            add_noise(writer, "/status", 1000)
    counts = count_messages(writer.path)
    assert 1.8 * MIB < writer.path.stat().st_size <= 2 * MIB
    assert counts["/status"] > 3 * counts["/video"] > 200
    assert limit_name in writer.stop_reason
    assert limit_name in writer.video_stop_reason


def test_index_fits_within_size_limit_at_high_bit_rate(tmp_path, monkeypatch):
    """The index grows with the chunks and their topics, and is written only on closing."""
    monkeypatch.setattr(flight_writer, "_MAX_QUEUED_BYTES", 200 * MIB)
    random = np.random.default_rng(0)
    messages = [(f"/topic_{index % 16}", random.bytes(4096)) for index in range(512)]
    with closing(FlightWriter(tmp_path, 96 * MIB)) as writer:
        for topic, data in messages * 50:
            writer.add_message(topic, STRING_TYPE, data)
    assert 95 * MIB < writer.path.stat().st_size <= 96 * MIB
    assert "record_max_mib=96" in writer.stop_reason
    writer.path.unlink()


@pytest.mark.parametrize("tail", [b"", bytes(4096), b"\x06" + b"\xff" * 99])
def test_synchronised_messages_survive_a_power_cut(tmp_path, monkeypatch, tail):
    """The disk keeps what preceded the last fsync, and perhaps an unwritten or torn block."""
    with closing(FlightWriter(tmp_path / "new/directory", 9 * MIB)) as writer:
        synchronised = [b""]
        monkeypatch.setattr(os, "fsync", lambda _: synchronised.append(writer.path.read_bytes()))
        add_noise(writer, "/status", 100)
        wait_until(lambda: len(synchronised[-1]) > 300)  # with no further message
    (tmp_path / "cut.mcap").write_bytes(synchronised[-1] + tail)
    assert count_messages(tmp_path / "cut.mcap") == {"/status": 1}


def test_stalled_disk_drops_video_first_and_blocks_no_caller(tmp_path, monkeypatch):
    monkeypatch.setattr(flight_writer, "_MAX_QUEUED_BYTES", 100_000)
    is_stalled, has_resumed = threading.Event(), threading.Event()
    with closing(FlightWriter(tmp_path, 9 * MIB)) as writer:
        monkeypatch.setattr(os, "fsync", lambda _: is_stalled.set() or has_resumed.wait(30))
        is_stalled.wait(30)
        for _ in range(20):
            add_noise(writer, "/video", 10_000)
            add_noise(writer, "/status", 100)
        has_resumed.set()
    assert count_messages(writer.path) == {"/video": 5, "/status": 20}
    assert writer.dropped_count == 15


def test_slow_disk_is_not_synchronised_after_each_message(tmp_path, monkeypatch):
    clock = SimpleNamespace(time_s=0, monotonic=lambda: clock.time_s)
    monkeypatch.setattr(bag_writer, "time", clock)
    monkeypatch.setattr(os, "fsync", lambda _: setattr(clock, "time_s", clock.time_s + 1))
    with closing(bag_writer.BagWriter(tmp_path / "a.mcap", synchronise=True)) as writer:
        for index in range(20):
            writer.write_message("/status", STRING_TYPE, index, bytes(100))
    assert clock.time_s == 1


def test_write_error_stops_recording_with_a_reason(tmp_path, monkeypatch):
    def fail_to_synchronise(_):
        raise OSError(errno.EIO, "Input/output error")

    with closing(FlightWriter(tmp_path, MIB)) as writer:
        monkeypatch.setattr(os, "fsync", fail_to_synchronise)
        wait_until(lambda: "Input/output error" in writer.stop_reason)


def test_flights_at_the_same_clock_time_get_separate_files(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "gmtime", lambda: time.struct_time((1970, 1, 1, 0, 0, 9, 3, 1, 0)))
    for _ in range(2):
        FlightWriter(tmp_path, MIB).close()
    expected = ["flight-19700101-000009Z.mcap", "flight-19700101-000009Z_1.mcap"]
    assert sorted(path.name for path in tmp_path.iterdir()) == expected


def test_file_as_directory_is_rejected(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="record must be a writable directory"):
        FlightWriter(tmp_path / "file", MIB)


def test_encoded_video_keeps_stamps_and_pixels_across_size_changes(tmp_path, flight):
    images = [*flight[0][:3], flight[0][3][:201, :333], flight[0][4][:201, :333], flight[0][5]]
    encoder = VideoEncoder(4_000_000)
    with closing(FlightWriter(tmp_path, 9 * MIB)) as writer:
        for index, bgr in enumerate(images):
            header = SimpleNamespace(stamp=SimpleNamespace(sec=7, nanosec=index), frame_id="camera")
            (data,) = encoder.encode_frame(Frame.from_image(bgr), header)
            writer.add_message("/image/foxglove", VIDEO_TYPE, data, is_video=True)
    for index, (image, bgr) in enumerate(zip(open_source(writer.path).images, images, strict=True)):
        assert image.origin[:2] == (7 * 10**9 + index, "camera")
        assert abs(image.bgr - bgr.astype(int)).mean() < 4
