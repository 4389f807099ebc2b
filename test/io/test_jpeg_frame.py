"""Large JPEG messages are decoded at half scale while that is enough."""

from types import SimpleNamespace
from unittest import mock

import cv2
import numpy as np
import pytest

from odonet_ros.errors import InputError
from odonet_ros.geometry import CropRegion
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.io.encodings import StreamConverter, to_frame

SIZE, FILL = (2049, 1153), (10, 20, 30)


def encode_jpeg(bgr, format_text="jpeg"):
    return SimpleNamespace(format=format_text, data=cv2.imencode(".jpg", bgr)[1].tobytes())


@pytest.fixture(scope="module")
def message():
    texture = np.random.default_rng(0).integers(0, 256, (72, 128), np.uint8)
    grey = cv2.resize(texture, SIZE, interpolation=cv2.INTER_CUBIC)
    return encode_jpeg(cv2.merge([grey, grey, grey // 2]))


@pytest.fixture
def decoded_widths():
    """The width of each image that OpenCV decodes."""
    widths, decode = [], cv2.imdecode

    def record_width(*arguments):
        image = decode(*arguments)
        widths.append(image.shape[1])
        return image

    with mock.patch.object(cv2, "imdecode", record_width):
        yield widths


def test_half_scale_frame_has_the_coordinates_of_the_full_image(message):
    converter, expected = StreamConverter(), to_frame(message)
    converter.convert_message(message)
    frame = converter.convert_message(message).copy()
    assert (frame.width, frame.height) == SIZE
    for region in (CropRegion(301, 200, 449), CropRegion(-99, 801, 600)):
        crops = (each.crop_rgb(region, 224, FILL) for each in (frame, expected))
        assert cv2.absdiff(*crops).mean() < 1.6  # a shift of one pixel gives over 3
    thumbnails = (each.resize_bgr(256, 144) for each in (frame, expected))
    assert cv2.absdiff(*thumbnails).mean() < 4  # halving an odd size moves the far edges by 1 px
    assert not frame.needs_full_scale
    np.testing.assert_array_equal(frame.to_bgr(), expected.to_bgr())
    np.testing.assert_array_equal(frame.slice_region(10, 20).to_bgr(), expected.to_bgr()[10:20])


def test_scale_follows_what_the_previous_frame_needed(message, decoded_widths):
    converter = StreamConverter()
    for side in (448, 448, 447, 447, 448, 448):
        converter.convert_message(message).crop_rgb(CropRegion(0, 0, side), 224, FILL)
    assert decoded_widths == [2049, 1025, 1025, 2049, 2049, 2049, 1025]


@pytest.mark.parametrize("format_text", ["rgb8; jpeg compressed rgb8", "bayer_rggb8; jpeg"])
def test_image_that_needs_a_conversion_is_decoded_in_full(message, format_text):
    converter, other = StreamConverter(), SimpleNamespace(format=format_text, data=message.data)
    np.testing.assert_array_equal(
        converter.convert_message(other).to_bgr(), to_frame(other).to_bgr()
    )


def test_corrupt_image_is_rejected_before_it_is_read(message):
    converter = StreamConverter()
    converter.convert_message(message)
    header_end = message.data.index(b"\xff\xda") + 4
    with pytest.raises(InputError, match="cannot decode a 'jpeg' message"):
        converter.convert_message(SimpleNamespace(format="jpeg", data=message.data[:header_end]))


def test_large_target_is_tracked_without_a_full_decode(tracker, flight, decoded_widths):
    converter, (x, y) = StreamConverter(), flight[1][0].centre
    scale = 150 / flight[1][0].size
    matrix = np.array([[scale, 0, 1000 - scale * x], [0, scale, 600 - scale * y]])
    for index, (image, box) in enumerate(zip(flight[0][:3], flight[1], strict=False)):
        frame = converter.convert_message(encode_jpeg(cv2.warpAffine(image, matrix, SIZE)))
        expected = box._make((*(matrix @ (box.x, box.y, 1)), scale * box.w, scale * box.h))
        estimate = tracker.update(frame) if index else tracker.start(frame, expected)
        assert compute_iou(estimate.box, expected) > 0.7
    assert decoded_widths == [2049, 1025, 1025]
