"""Times, pixel shapes, file names and write failures of video files."""

import json
import os
import resource
from contextlib import closing
from fractions import Fraction

import numpy as np
import pytest
from video_files import create_numbered_images, get_image_index, write_video

from odonet_ros.errors import InputError
from odonet_ros.io.sources import open_source
from odonet_ros.io.video_writer import VideoWriter

IMAGES = create_numbered_images(12)
SUFFIXES = [".mp4", ".avi", ".mkv", ".mov"]


def read_stamps(path, **options):
    return [image.stamp for image in open_source(path, **options).images]


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".ts"])
def test_reordered_frames_have_their_presentation_times(tmp_path, suffix, caplog):
    source = open_source(write_video(tmp_path / f"a{suffix}", IMAGES, b_frame_count=2), fps=7)
    images = list(source.images)
    assert [get_image_index(image.bgr) for image in images] == list(range(12))
    assert [image.stamp for image in images] == pytest.approx(np.arange(12) / 10)
    assert (source.fps, caplog.text) == (pytest.approx(10), "")


def test_raw_h264_is_timed_by_the_fps_argument(tmp_path):
    path = write_video(tmp_path / "flight.h264", IMAGES, fps=25)
    assert open_source(path, fps=10).fps == 10
    assert read_stamps(path, fps=10) == pytest.approx(np.arange(12) / 10)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_written_stamps_survive_and_override_the_declared_rate(tmp_path, suffix, caplog):
    stamps, path = [5, 5.1, 5.2, 5.6, 5.7], tmp_path / f"a{suffix}"
    with closing(VideoWriter(path, fps=30)) as writer:
        for bgr, stamp in zip(IMAGES, stamps, strict=False):
            writer.write_frame(bgr, stamp)
    assert read_stamps(path) == pytest.approx(np.subtract(stamps, 5), abs=1e-3)
    assert (open_source(path).fps, caplog.text) == (pytest.approx(10), "")


def test_timestamps_that_restart_continue_with_an_uncertain_step(tmp_path):
    path = write_video(tmp_path / "a.ts", IMAGES)
    path.write_bytes(path.read_bytes() * 2)
    stamps = read_stamps(path)
    assert stamps == pytest.approx(np.arange(24) / 10)
    assert [index for index, stamp in enumerate(stamps) if stamp.std_s] == [12]


@pytest.mark.parametrize("name", ["flight-12:30.mp4", os.fsdecode(b"caf\xe9.mp4"), "50%d #1?.mkv"])
def test_any_file_name_is_written_and_read(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with closing(VideoWriter(type(tmp_path)(name), fps=10)) as writer:
        writer.write_frame(np.zeros((33, 47, 3), np.uint8))
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert [image.bgr.shape for image in open_source(name).images] == [(33, 47, 3)]


def test_metadata_need_not_be_utf8(tmp_path):
    path = write_video(tmp_path / "a.mp4", IMAGES)
    path.write_bytes(path.read_bytes().replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert len(read_stamps(path)) == 12


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("frame_count", [2, 150])
def test_full_disk_raises_an_error_that_names_the_file(tmp_path, suffix, frame_count):
    noise = np.random.default_rng(0).integers(0, 256, (frame_count, 96, 96, 3), np.uint8)

    def write_frames():
        with closing(VideoWriter(tmp_path / f"a{suffix}", 10)) as writer:
            for bgr in noise:
                writer.write_frame(bgr)

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        with pytest.raises(InputError, match=f"cannot write .*a{suffix}: File too large"):
            write_frames()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("content", [b"", b"junk" * 99, b"1,2,3,4\n" * 99])
@pytest.mark.parametrize("name", ["a.mp4", "a.txt", "a.h264"])
def test_other_content_is_rejected(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        read_stamps(tmp_path / name)


def test_non_square_pixels_give_true_bearings_and_keep_their_shape(odonet, flight, tmp_path):
    narrow = [np.ascontiguousarray(flight[0][0][:, ::2])]  # 320 x 360, shown as 640 x 360
    path = write_video(tmp_path / "a.mp4", narrow, pixel_aspect_ratio=Fraction(2))
    outputs = ["--out", tmp_path / "a.jsonl", "--video", tmp_path / "b.mp4"]
    assert odonet("track", path, "--box", "230,20,20,40", "--fov", 90, *outputs)[0] == 0
    x, y, z = json.loads((tmp_path / "a.jsonl").read_text())["bearing"]
    assert (x / z, y / z) == pytest.approx(((480 - 320) / 320, (40 - 180) / 320), abs=1e-3)
    assert next(open_source(tmp_path / "b.mp4").images).pixel_aspect_ratio == 2
