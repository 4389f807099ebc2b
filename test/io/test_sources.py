"""Image directories, videos and streams, including corrupt and interrupted ones."""

import json
import threading
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from odonet_ros.errors import InputError
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.io import live_source
from odonet_ros.io.annotations import read_boxes
from odonet_ros.io.sources import open_source
from odonet_ros.io.video_writer import VideoWriter

VIDEOS = Path(__file__).parents[1] / "videos"


def read_images(source, **options):
    return list(open_source(source, **options).images)


def write_uniform_images(directory, names):
    for intensity, name in enumerate(names):
        cv2.imwrite(str(directory / name), np.full((8, 8), intensity, np.uint8))


@pytest.mark.parametrize(
    "names",
    [
        "1.png 2.PNG 10.bmp",
        "a9.png A10.png b1.png b2.png",
        "7.png 7.05.png 7.25.png 7.5.png 10.1.png",
        "1.1.png 1.2.png 1.10.png",
    ],
)
def test_directory_is_read_in_natural_order_at_the_given_rate(tmp_path, names):
    write_uniform_images(tmp_path, names.split())
    decoded = [(image.bgr.max(), image.stamp) for image in read_images(tmp_path, fps=10)]
    assert decoded == [(index, index / 10) for index in range(len(names.split()))]


def test_files_outside_the_numbered_series_are_ignored(tmp_path, caplog):
    write_uniform_images(
        tmp_path, ["f1.png", "f2.png", "f3.png", "f4.png", "cover.png", "f2 (1).png"]
    )
    for name in ("._f1.png", "Thumbs.db", "notes.txt"):
        (tmp_path / name).write_text("junk")
    assert [image.bgr.max() for image in read_images(tmp_path)] == [0, 1, 2, 3]
    assert "cover.png, f2 (1).png" in caplog.text
    write_uniform_images(tmp_path, ["f1.jpg"])
    with pytest.raises(InputError, match="2 images named f1"):
        open_source(tmp_path)


def test_corrupt_image_keeps_its_output_row_and_resolution_change_rescales_the_box(
    odonet, flight, tmp_path
):
    for index, bgr in enumerate(flight[0][:5]):
        cv2.imwrite(str(tmp_path / f"{index}.png"), bgr if index < 4 else bgr[::2, ::2])
    (tmp_path / "2.png").write_bytes((tmp_path / "2.png").read_bytes()[:9999])
    for out in ("a.txt", "a.jsonl"):
        status, _, errors = odonet(
            "track", tmp_path, "--box", flight[1][0], "--out", tmp_path / out
        )
    assert (status, "2.png" in errors, "skipped 1 invalid" in errors) == (0, True, True)
    boxes, ground_truth = (
        read_boxes(tmp_path / "a.txt"),
        [*flight[1][:4], flight[1][4].scale_coordinates(0.5, 0.5)],
    )
    assert (compute_iou(boxes, ground_truth) > 0.6).tolist() == [True, True, False, True, True]
    assert np.isnan(boxes[2]).all()
    lines = (tmp_path / "a.jsonl").read_text().splitlines()
    assert [json.loads(line)["frame"] for line in lines] == [0, 1, 3, 4]


def is_rotated_clockwise(bgr):
    """Check a black 32x16 image that was stored with a white square at its top left."""
    return bgr.shape[:2] == (32, 16) and bgr[:7, 9:].min() > 200 and bgr[9:].max() < 50


def test_orientation_metadata_is_applied_to_photos_and_videos(tmp_path):
    stored, tags = np.zeros((16, 32), np.uint8), Image.Exif()
    stored[:8, :8], tags[0x112] = 255, 6
    Image.fromarray(stored).save(tmp_path / "0.jpg", exif=tags)
    for source in (tmp_path, VIDEOS / "rotated.mp4"):
        assert is_rotated_clockwise(read_images(source)[0].bgr)


@pytest.mark.parametrize(
    ("name", "dtype", "low", "step"), [("0.png", "u2", 29_000, 8), ("0.tiff", "f4", 20, 0.01)]
)
def test_thermal_image_files_are_contrast_stretched(tmp_path, name, dtype, low, step):
    intensities = np.tile(low + step * np.arange(32), (16, 1)).astype(dtype)
    cv2.imwrite(str(tmp_path / name), intensities)
    np.testing.assert_allclose(
        read_images(tmp_path)[0].bgr[0, :, 0], np.linspace(0, 255, 32), atol=1
    )


def test_thermal_video_is_stretched():
    last = read_images(VIDEOS / "thermal.mkv")[-1]
    np.testing.assert_allclose(last.bgr[0, :, 0], np.linspace(0, 255, 32), atol=1)


@pytest.fixture
def video(tmp_path, flight):
    with closing(VideoWriter(tmp_path / "flight.avi", fps=12)) as writer:
        for image in flight[0]:
            writer.write_frame(image)
    return tmp_path / "flight.avi"


def test_video_stamps_are_presentation_times(video, caplog):
    np.testing.assert_allclose([i.stamp for i in read_images(video)], np.arange(20) / 12, atol=1e-3)
    assert not caplog.text
    stamps = [image.stamp for image in read_images(VIDEOS / "variable-rate.mkv")]
    np.testing.assert_allclose(stamps, [0, 0.1, 0.2, 0.5, 0.8, 1.1], atol=1e-3)


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.mkv", "a.mov"])
def test_video_is_written_at_a_fractional_frame_rate(tmp_path, flight, name):
    with closing(VideoWriter(tmp_path / name, fps=119.8765)) as writer:
        for bgr in flight[0][:3]:
            writer.write_frame(bgr)
    assert read_images(tmp_path / name)[-1].stamp == pytest.approx(2 / 119.88, abs=1e-3)


def test_truncated_video_yields_its_frames_and_warns(video, caplog):
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 6 // 10])
    count = len(read_images(video))
    assert 5 < count < 15
    assert f"may be truncated: it declares 20 frames, and has {count}" in caplog.text


def test_video_decoding_resumes_after_corruption(caplog):
    decoded = read_images(VIDEOS / "damaged.mp4")
    assert (len(decoded), sum(image.skipped for image in decoded)) == (31, 9)
    assert "is corrupt after" in caplog.text


@contextmanager
def serve_http(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_stream_yields_first_and_latest_image_and_redacts_credentials(video):
    with serve_http(partial(SimpleHTTPRequestHandler, directory=video.parent)) as address:
        streamed = read_images(f"http://{address}/{video.name}")
        with pytest.raises(InputError, match=f"stream http://{address}/none: .*404[\\w ]*$"):
            open_source(f"http://pilot:secret@{address}/none?key=secret")
    stored = read_images(video)
    for end in (0, -1):
        np.testing.assert_array_equal(streamed[end].bgr, stored[end].bgr)


def test_stream_reconnects_after_timeout_and_http_error_then_ends_at_the_deadline(
    monkeypatch, caplog
):
    for name, seconds in {
        "_READ_TIMEOUT_S": 1,
        "_RECONNECT_TIMEOUT_S": 1.5,
        "_RETRY_INTERVAL_S": 0.1,
    }.items():
        monkeypatch.setattr(live_source, name, seconds)
    sizes, finished = [64, None, 32], threading.Event()

    class MjpegCamera(BaseHTTPRequestHandler):
        def do_GET(self):
            if not (side := sizes.pop(0) if sizes else None):
                self.send_error(503)
                return
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            jpeg = cv2.imencode(".jpg", np.full((side, side, 3), side, np.uint8))[1].tobytes()
            part_header = (
                f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
            )
            with suppress(ConnectionError):
                self.wfile.write((part_header.encode() + jpeg + b"\r\n") * 200)
            if sizes:
                finished.wait()

    with serve_http(MjpegCamera) as address:
        decoded = read_images(f"http://{address}/")
        finished.set()
    assert (decoded[0].frame.width, decoded[-1].frame.width) == (64, 32)
    assert decoded[-1].stamp > 1
    assert all(np.diff([image.stamp for image in decoded]) > 0)
    assert (caplog.text.count("has reconnected"), caplog.text.count("did not reconnect")) == (1, 1)
