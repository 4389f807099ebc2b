"""Reading ROS 1 and ROS 2 bags, including truncated and corrupt ones."""

import json
import shutil
import sqlite3
import tempfile
import tracemalloc
from contextlib import closing

import numpy as np
import pytest
import zstandard
from bag_files import BAG_FORMATS, START_NS, read_file_contents, write_bag
from conftest import SHARED, needs_shared
from rosbags.highlevel import AnyReader

from odonet_ros.errors import InputError
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.io.annotations import read_labels
from odonet_ros.io.bags.images import IMAGE_MESSAGE_TYPES
from odonet_ros.io.bags.reader import Bag
from odonet_ros.io.sources import open_source

NOISE = np.random.default_rng(0).integers(0, 256, (20, 240, 320, 3), np.uint8)


def read_pixels(path, **options):
    return np.array([image.bgr for image in open_source(path, **options).images])


@pytest.mark.parametrize("bag_format", BAG_FORMATS)
def test_each_bag_format_is_read_unmodified_without_metadata(tmp_path, bag_format):
    path = write_bag(tmp_path, bag_format, NOISE[:4])
    if path.is_dir():
        (path / "metadata.yaml").unlink()
    before = read_file_contents(tmp_path)
    for source_path in (path, *before):
        source = open_source(source_path)
        images = list(source.images)
        np.testing.assert_array_equal([image.bgr for image in images], NOISE[:4])
        assert [image.stamp for image in images] == [(START_NS + i * 10**8) / 1e9 for i in range(4)]
        assert (source.length, source.fps) == (4, pytest.approx(10))
        assert images[-1].camera.focal_px.tolist() == [400, 400]
    assert read_file_contents(tmp_path) == before


def test_image_directories_and_bags_give_identical_boxes(odonet, sequence, flight, tmp_path):
    expected = odonet("track", sequence, "--box", flight[1][0], "--fps", 10)[1]
    for bag_format, topic in [
        ("mcap", "/image"),
        ("sqlite", "/image/compressed"),
        ("ros1", "/image"),
    ]:
        (tmp_path / bag_format).mkdir()
        bag = write_bag(tmp_path / bag_format, bag_format, flight[0], topics=[topic])
        assert odonet("track", bag, "--box", flight[1][0])[1] == expected


def test_split_bag_is_read_in_natural_order(tmp_path):
    (tmp_path / "merged").mkdir()
    for index in range(11):
        bag = write_bag(tmp_path / str(index), "mcap", NOISE[index : index + 1], first_index=index)
        (bag / "flight.mcap").rename(tmp_path / "merged" / f"flight_{index}.mcap")
    np.testing.assert_array_equal(read_pixels(tmp_path / "merged"), NOISE[:11])


def test_multiple_image_topics_require_a_topic_argument(tmp_path):
    bag = write_bag(tmp_path, "sqlite", NOISE[:1], topics=["/left", "/right/compressed"])
    for topic in (None, "/middle"):
        with pytest.raises(InputError, match="give --topic, one of /left, /right/compressed"):
            open_source(bag, topic=topic)
    np.testing.assert_array_equal(read_pixels(bag, topic="right/compressed"), NOISE[:1])


@pytest.mark.parametrize("bag_format", ["mcap", "mcap-zstd"])
def test_truncated_mcap_yields_its_complete_chunks(odonet, tmp_path, bag_format):
    file = write_bag(tmp_path, bag_format, NOISE) / "flight.mcap"
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 6 // 10])
    np.testing.assert_array_equal(read_pixels(file), NOISE[:10])
    status, boxes, errors = odonet("track", file, "--box", "9,9,40,40", "--no-care")
    assert (status, len(boxes.splitlines())) == (0, 10)
    assert "is truncated" in errors
    assert "10 on /cam/image_raw" in errors


@pytest.mark.parametrize("name", ["a.bag", "a.mcap", "a.db3", "a.db3.zstd"])
@pytest.mark.parametrize("content", [b"", b"junk" * 99])
def test_invalid_bag_error_names_the_file(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        open_source(tmp_path / name)


@pytest.mark.parametrize(
    ("stamps", "expected_stamps"),
    [
        ([0] * 5, [0, 0.1, 0.2, 0.3, 0.4]),
        ([0, 1, 1, 3, 4], [0, 0.1, 0.2, 0.3, 0.4]),
        ([0, 1, 1, 2, 3], [0, 0.1, 0.2, 0.25, 0.3]),
    ],
)
def test_repeated_stamps_fall_back_to_recording_times(
    odonet, flight, tmp_path, stamps, expected_stamps
):
    bag, out = write_bag(tmp_path, "mcap", flight[0][:5], stamps=stamps), tmp_path / "a.jsonl"
    _, _, errors = odonet("track", bag, "--box", flight[1][0], "--out", out)
    rows = [json.loads(line) for line in out.read_text().splitlines()]
    assert [row["stamp"] for row in rows] == pytest.approx(expected_stamps, abs=1e-5)
    assert compute_iou([row["box"] for row in rows], flight[1][:5]).min() > 0.7
    assert np.abs([row["velocity"] for row in rows[1:]]).max() < 200
    assert (errors.count("warning"), errors.count("do not advance")) == (1, 1)


def test_corrupt_messages_are_skipped_and_counted_at_their_index(tmp_path, caplog):
    bag = write_bag(tmp_path, "sqlite", NOISE[:5])
    with closing(sqlite3.connect(bag / "flight.db3")) as database, database:
        database.execute("UPDATE messages SET data = substr(data, 1, 999) WHERE id IN (4, 6)")
    assert [image.skipped for image in open_source(bag).images] == [0, 2, 0]
    assert "skipped 2 invalid images in /cam/image_raw" in caplog.text
    with closing(sqlite3.connect(bag / "flight.db3")) as database, database:
        database.execute("UPDATE messages SET data = x'00'")
    with pytest.raises(InputError, match="no image in /cam/image_raw can be read"):
        read_pixels(bag)


def test_write_ahead_log_of_crashed_recorder_is_read(tmp_path):
    bag = write_bag(tmp_path, "sqlite", NOISE[:1])
    with closing(sqlite3.connect(bag / "flight.db3")) as database:
        database.executescript(
            "PRAGMA journal_mode = WAL; INSERT INTO messages (topic_id, timestamp, data)"
            "SELECT topic_id, timestamp + 100000000, data FROM messages"
        )
        copied_bag = shutil.copytree(bag, tmp_path / "flight #2, 50%")
    before = read_file_contents(copied_bag)
    assert len(read_pixels(copied_bag)) == 2
    assert read_file_contents(copied_bag) == before
    (copied_bag / "flight.db3-wal").unlink()
    assert len(read_pixels(copied_bag)) == 1


def test_compressed_bag_is_decompressed_once_and_cleaned_up(tmp_path, monkeypatch):
    bag, temporary_directory = write_bag(tmp_path, "sqlite-zstd-file", NOISE[:2]), tmp_path / "tmp"
    temporary_directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    source = open_source(bag)
    compressed = (bag / "flight.db3.zstd").rename(tmp_path / "moved")
    assert len(list(source.images)) == 2
    assert not any(temporary_directory.iterdir())

    (bag / "flight.db3").write_bytes(zstandard.decompress(compressed.read_bytes(), 1 << 20))
    compressed.rename(bag / "flight.db3.zstd")
    assert len(read_pixels(bag)) == 2


@pytest.mark.parametrize(
    ("bag_format", "last"), [("mcap", "flight_1.mcap"), ("sqlite", "flight_1.db3")]
)
def test_empty_last_storage_file_is_ignored(tmp_path, bag_format, last, caplog):
    bag = write_bag(tmp_path, bag_format, NOISE[:2])
    (bag / last).touch()
    np.testing.assert_array_equal(read_pixels(bag), NOISE[:2])
    assert last in caplog.text


@pytest.mark.parametrize("bag_format", ["mcap", "sqlite", "ros1"])
def test_memory_use_is_independent_of_bag_length(tmp_path, bag_format):
    peak_bytes = []
    for name, length in (("warm", 1), ("short", 20), ("long", 200)):
        (tmp_path / name).mkdir()
        bag = write_bag(tmp_path / name, bag_format, [NOISE[0]] * length)
        tracemalloc.start()
        assert sum(1 for _ in open_source(bag).images) == length
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[2] < 1.2 * peak_bytes[1]


def test_output_bag_embeds_message_definitions_and_keeps_recording_times(odonet, flight, tmp_path):
    bag, first = write_bag(tmp_path, "ros1", flight[0][:5]), flight[1][0]
    for name in ("output.mcap", "output.jsonl"):
        assert odonet("track", bag, "--box", first, "--out", tmp_path / name)[0] == 0
    last = json.loads((tmp_path / "output.jsonl").read_text().splitlines()[-1])
    with AnyReader([tmp_path / "output.mcap"]) as reader:
        messages = {
            connection.topic: (time_ns, reader.deserialize(data, connection.msgtype))
            for connection, time_ns, data in reader.messages()
        }
    assert {time_ns for time_ns, _ in messages.values()} == {START_NS + 4 * 10**8}
    target, motion = messages["/tracker/target"][1], messages["/tracker/motion"][1]
    assert (target.header.frame_id, target.state) == ("optical", target.TRACKING)
    assert (target.box.x, target.bearing.z) == pytest.approx(
        (last["box"][0], last["bearing"][2]), abs=0.01
    )
    assert motion.velocity == pytest.approx(last["velocity"], abs=0.01)
    assert messages["/tracker/drift_warning"][1].risk == pytest.approx(last["drift_risk"], abs=1e-4)


@needs_shared
def test_all_images_in_third_party_bags_decode():
    counts = {}
    for path in [*(SHARED / "bags").glob("*.[bm][ac]*"), SHARED / "bags/ros2-tiny-mono8"]:
        topics = [
            name
            for name, topic in Bag(path).topics.items()
            if topic.message_type in IMAGE_MESSAGE_TYPES
        ]
        counts[path.stem] = [len(read_pixels(path, topic=topic)) for topic in sorted(topics)]
    assert counts == {
        "downward-mono8": [10],
        "two-cameras-ros1": [4, 3],
        "spot-raw": [1] * 4,
        "spot-compressed": [1] * 4,
        "raspicam-jpg": [1],
        "ros2-tiny-mono8": [3],
    }


@needs_shared
def test_third_party_box_files_match_their_documented_values():
    rows = (SHARED / "annotations/README.md").read_text().splitlines()
    table = [[cell.strip(" `") for cell in row.split("|")] for row in rows if row.startswith("| `")]
    assert len(table) == 12
    for _, name, _, first, absent_count, *_ in table:
        box_format = {"xyxy": "corners", "cent": "centres"}.get(name[:4], "xywh")
        boxes = read_labels(SHARED / "annotations" / name, box_format).boxes
        is_present = np.isfinite(boxes).all(1)
        assert boxes[is_present][0] == pytest.approx(json.loads(f"[{first}]")), name
        assert (~is_present).sum() == int(absent_count), name
