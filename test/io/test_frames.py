"""Image encodings, crops, annotation files and the latest-item queue."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_messages import build_image_message, encode_pixels

from odonet_ros.errors import InputError
from odonet_ros.geometry import CropRegion
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.io import Frame
from odonet_ros.io.annotations import read_boxes
from odonet_ros.io.encodings import decode_compressed, to_frame, wrap_raw_image
from odonet_ros.io.latest_queue import LatestQueue

BGR = np.random.default_rng(0).integers(0, 256, (30, 42, 3), np.uint8)


@pytest.mark.parametrize(
    ("encoding", "pixels", "expected"),
    [
        ("bgr8", BGR, BGR),
        ("rgb8", BGR[..., ::-1], BGR),
        ("bgra8", BGR[..., [0, 1, 2, 0]], BGR),
        ("rgba8", BGR[..., [2, 1, 0, 0]], BGR),
        ("mono8", BGR[..., 0], BGR[..., [0, 0, 0]]),
        ("8UC1", BGR[..., 0], BGR[..., [0, 0, 0]]),
        ("yuv422_yuy2", BGR[..., :2], cv2.cvtColor(BGR[..., :2], cv2.COLOR_YUV2BGR_YUY2)),
        ("yuv422", BGR[..., 1::-1], cv2.cvtColor(BGR[..., :2], cv2.COLOR_YUV2BGR_YUY2)),
        ("nv12", BGR[..., 0], cv2.cvtColor(BGR[..., 0], cv2.COLOR_YUV2BGR_NV12)),
        ("nv21", BGR[..., 0], cv2.cvtColor(BGR[..., 0], cv2.COLOR_YUV2BGR_NV21)),
        ("bayer_rggb8", BGR[..., 0], cv2.cvtColor(BGR[..., 0], cv2.COLOR_BayerBG2BGR)),
        ("bayer_gbrg8", BGR[..., 0], cv2.cvtColor(BGR[..., 0], cv2.COLOR_BayerGR2BGR)),
        ("mono16", (BGR[..., 0] * np.uint16(257)).astype(">u2"), BGR[..., [0, 0, 0]]),
        ("rgb16", BGR[..., ::-1] * np.uint16(257), BGR),
    ],
)
@given(
    region=st.builds(CropRegion, st.integers(-60, 60), st.integers(-60, 60), st.integers(1, 90)),
    padding=st.integers(0, 7),
)
def test_crop_of_each_encoding_equals_crop_of_bgr(encoding, pixels, expected, region, padding):
    frame = wrap_raw_image(build_image_message(pixels, encoding, padding))
    crops = [
        source.crop_rgb(region, 16, (1, 2, 3)) for source in (frame, Frame.from_image(expected))
    ]
    np.testing.assert_array_equal(*crops)


@pytest.mark.parametrize("encoding", ["bgra8", "yuv422_yuy2", "nv12", "bayer_rggb8"])
def test_thumbnail_of_each_encoding_matches_resized_bgr(flight, encoding):
    bgr = cv2.GaussianBlur(flight[0][0], (0, 0), 3)
    frame = wrap_raw_image(
        build_image_message(encode_pixels(bgr, encoding), encoding, padding=4)
    ).slice_region(100, 300)
    expected = cv2.resize(frame.to_bgr(), (80, 25), interpolation=cv2.INTER_AREA)
    assert cv2.absdiff(frame.resize_bgr(80, 25), expected).mean() < 2


def track_encoded_clip(tracker, flight, encoding, padding=0):
    """Return the boxes for five frames, cropped to a width of 322 px around the target."""
    left = round(flight[1][0].x) - 150
    ground_truth = [box._replace(x=box.x - left) for box in flight[1][:5]]
    images = [encode_pixels(bgr[:, left : left + 322], encoding) for bgr in flight[0][:5]]
    first, *others = (
        to_frame(build_image_message(p, encoding.strip(">"), padding)) for p in images
    )
    boxes = [
        tracker.start(first, ground_truth[0]).box,
        *(tracker.update(frame).box for frame in others),
    ]
    assert compute_iou(boxes, ground_truth).min() > 0.6, encoding
    return boxes


def test_row_padding_does_not_change_boxes(tracker, flight):
    assert track_encoded_clip(tracker, flight, "bgr8", 1024 - 3 * 322) == track_encoded_clip(
        tracker, flight, "bgr8"
    )


@pytest.mark.parametrize(
    "encodings",
    [
        ("bgr8", "rgb8", "bgra8"),
        ("yuv422_yuy2", "yuv422"),
        ("mono8", "8UC1"),
        ("mono16", "mono16>"),
        ("nv12",),
        ("bayer_rggb8",),
        ("16UC1",),
    ],
)
def test_equivalent_encodings_give_identical_boxes_on_the_target(tracker, flight, encodings):
    assert (
        len({tuple(track_encoded_clip(tracker, flight, encoding)) for encoding in encodings}) == 1
    )


def test_unsupported_encoding_error_names_the_encoding():
    with pytest.raises(InputError, match="'32FC1'"):
        to_frame(build_image_message(encode_pixels(BGR, "32FC1"), "32FC1"))


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize(
    "name",
    ["bgr", "rgb", "bgra", "rgba", "mono", "bayer_rggb", "bayer_bggr", "bayer_gbrg", "bayer_grbg"],
)
def test_pixels_equal_cv_bridge_output(name, bits):
    bridge = pytest.importorskip("cv_bridge", reason="needs ROS's cv_bridge").CvBridge()
    shape = 31, 43, len(name) if "g" in name[:2] else 1
    pixels = np.random.default_rng(0).integers(0, 1 << bits, shape, f"u{bits // 8}")
    messages = [
        build_image_message(pixels, f"{name}{bits}"),
        build_image_message(BGR[..., :2], "yuv422"),
    ]
    for message in messages:
        np.testing.assert_array_equal(
            to_frame(message).to_bgr(), bridge.imgmsg_to_cv2(message, "bgr8")
        )


def test_nv12_step_may_include_the_chroma_plane():
    message = build_image_message(encode_pixels(BGR, "nv12"), "nv12")
    expected, message.step = wrap_raw_image(message).to_bgr(), message.step * 3 // 2
    np.testing.assert_array_equal(wrap_raw_image(message).to_bgr(), expected)


def test_bayer_image_may_have_odd_dimensions():
    pixels = np.ascontiguousarray(BGR[:29, :41, 0])
    expected = cv2.cvtColor(pixels, cv2.COLOR_BayerBG2BGR)
    np.testing.assert_array_equal(
        wrap_raw_image(build_image_message(pixels, "bayer_rggb8")).to_bgr(), expected
    )


@pytest.mark.parametrize("byte_order", ["<u2", ">u2"])
def test_narrow_range_thermal_image_is_contrast_stretched(byte_order):
    raw_values = (29_000 + np.linspace(0, 300, 40 * 64).reshape(40, 64)).astype(byte_order)
    grey = wrap_raw_image(build_image_message(raw_values, "mono16")).to_bgr()[..., 0]
    np.testing.assert_allclose(grey, np.linspace(0, 255, 40 * 64).reshape(40, 64), atol=2)


@pytest.mark.parametrize(
    "overrides", [{"data": bytes(99)}, {"step": 100}, {"width": 0}, {"height": 0}]
)
def test_malformed_image_error_reports_its_dimensions(overrides):
    message = SimpleNamespace(**vars(build_image_message(BGR, "bgr8")) | overrides)
    with pytest.raises(InputError, match=f"{message.width}x{message.height} bgr8 with step"):
        wrap_raw_image(message)


def test_very_large_region_matches_padded_crop(flight):
    image = flight[0][0]
    padded = cv2.copyMakeBorder(
        image[:-1, :-1], 700, 941, 500, 861, cv2.BORDER_CONSTANT, value=(9, 8, 7)
    )
    crop = Frame.from_image(image).crop_rgb(CropRegion(-500, -700, 2000), 224, (7, 8, 9))
    np.testing.assert_allclose(crop, cv2.resize(padded, (224, 224))[..., ::-1], atol=4)


@pytest.mark.parametrize("format_text", ["", "png", "rgb8; png compressed bgr8"])
def test_compressed_image_decodes_to_bgr(format_text):
    message = SimpleNamespace(format=format_text, data=cv2.imencode(".png", BGR)[1].tobytes())
    np.testing.assert_array_equal(decode_compressed(message).to_bgr(), BGR)


@pytest.mark.parametrize(
    ("format_text", "data"), [("jpeg", b""), ("jpeg", b"junk"), ("16UC1; compressedDepth", b"")]
)
def test_invalid_compressed_image_error_names_the_format(format_text, data):
    with pytest.raises(InputError, match=format_text):
        decode_compressed(SimpleNamespace(format=format_text, data=data))


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2,3,4\nnan,nan,nan,nan\n",
        "\ufeff1.5\t2\t3\t4\r\n0\t0\t0\t0\r\n\r\n",
        "x,y,w,h\n1.5, 2, 3, 4,\n,,,\nNaN,NaN,NaN,NaN",
        '"1,5";2;3;4\n1;1;0;0\n',
        "1,5\t2\t3\t4\n0\t0\t0\t0\n",
        "Flight 7\nFrame;Height;Width (px);X;Y\n1;4;3;1,5;2\n2;;;;\n",
        "x,y,w,h,note\npx,px,px,px\n1.5,2,3,4,checked\n,,,,hidden\n",
        "x1,y1,x2,y2\n1.5,2,3.5,5\nnan,nan,nan,nan\n",
        'x,note,y,w,h\n"1.5","red, left",2,3,4\n,hidden,,,\n',
        '"1.5,2,3,4"\n"nan,nan,nan,nan"\n',
        "0,1.5,2,3,4\n1,,,,\n",
        "1.5 2 3 4 0.9\n0\n",
        "3,2,4.5,4,3,6,1.5,4\n2\n",
    ],
)
def test_box_files_in_common_dialects_are_parsed(tmp_path, text):
    (tmp_path / "boxes.txt").write_bytes(text.encode())
    np.testing.assert_array_equal(
        read_boxes(tmp_path / "boxes.txt"), [[1.5, 2, 3, 4], [np.nan] * 4]
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1,2,3,4\n1,2,x,4\n", "line 2"),
        (b"t,x,y,w,h\nn/a,1,2,3,4\n", "line 2"),
        (b"t,x,y,w,h\n,1,2,3,4\n", "requires a unique stamp"),
        (b"t,x,y,w\n0,1,2,3\n", "no complete box"),
        (b'x,y,w,h\n"1,200.5",2,3,4\n', "line 2: expected numbers"),
        (b"1,5;2;3;4\n1.200;2;3;4\n", "1.200 is ambiguous"),
        (b"1.5\t2\t3\t4\r\n1\t2\t3\t1,200\r\n", "1,200 is ambiguous"),
        (b"frame,x,y,w,h\n0.5,1,2,3,4\n", "must be integers"),
        (b"1,2,3\n", "box 1 has 3 numbers"),
        ("1,2,3,4".encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_box_file_error_names_the_cause(tmp_path, content, message):
    (tmp_path / "boxes.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_boxes(tmp_path / "boxes.txt")


def test_latest_queue_drops_unconsumed_items():
    queue = LatestQueue()
    assert [queue.put_item(item) for item in "abc"] == [False, True, True]
    queue.close()
    assert list(queue) == ["c"]
