"""H.264 and H.265 topics in bags."""

import av
import pytest
from video_files import create_numbered_images, encode_packets, get_image_index, write_video_bag

from odonet_ros.errors import InputError
from odonet_ros.io.sources import open_source
from odonet_ros.io.topics import TRANSPORT_MESSAGE_TYPES, get_camera_info_topic, is_rectified

IMAGES = create_numbered_images(12)


def read_bag(directory, transport, format_text, packets):
    message_type = TRANSPORT_MESSAGE_TYPES[transport]
    source = open_source(write_video_bag(directory / "bag", message_type, format_text, packets))
    return source, list(source.images)


@pytest.mark.parametrize(
    ("transport", "format_text", "encoder", "b_frame_count"),
    [
        ("compressed", "h264", "libx264", 0),
        ("compressed", "H.265", "libx265", 0),
        ("foxglove", "h264", "libx264", 0),
        ("foxglove", "h265", "libx265", 0),
        ("ffmpeg", "libx264", "libx264", 2),
        ("ffmpeg", "hevc;yuv420p;bgr8;bgr8", "libx265", 2),
    ],
)
def test_each_frame_has_the_header_of_its_packet(
    tmp_path, caplog, transport, format_text, encoder, b_frame_count
):
    packets = encode_packets(IMAGES, encoder, b_frame_count=b_frame_count)
    source, images = read_bag(tmp_path, transport, format_text, packets)
    assert [get_image_index(image.bgr) for image in images] == list(range(12))
    assert [image.stamp for image in images] == pytest.approx([100 + i / 10 for i in range(12)])
    assert {(image.origin.frame_id, image.skipped) for image in images} == {("optical", 0)}
    assert (source.fps, source.length, caplog.text) == (pytest.approx(10), 12, "")


@pytest.mark.parametrize(("format_text", "encoder"), [("h264", "libx264"), ("h265", "libx265")])
def test_packets_before_the_first_keyframe_are_skipped_and_counted(tmp_path, format_text, encoder):
    _, images = read_bag(tmp_path, "foxglove", format_text, encode_packets(IMAGES, encoder)[2:])
    assert [get_image_index(image.bgr) for image in images] == list(range(5, 12))
    assert [image.skipped for image in images] == [3] + [0] * 6


@pytest.mark.parametrize("content", [b"", b"junk"])
def test_decoding_continues_after_a_corrupt_packet(tmp_path, content):
    packets = encode_packets(IMAGES)
    packets[4] = av.Packet(content)
    packets[4].pts = 4
    _, images = read_bag(tmp_path, "foxglove", "h264", packets)
    assert [get_image_index(image.bgr) for image in images] == [0, 1, 2, 3, *range(5, 12)]
    assert images[4].skipped == 1


def test_unknown_video_format_is_named(tmp_path):
    with pytest.raises(InputError, match="unsupported video format 'theora'; expected h264"):
        read_bag(tmp_path, "foxglove", "theora", encode_packets(IMAGES[:1]))


@pytest.mark.parametrize("suffix", ["", "/compressed", "/ffmpeg", "/foxglove"])
def test_calibration_is_found_for_each_transport(suffix):
    assert get_camera_info_topic(f"/cam/image_rect{suffix}") == "/cam/camera_info"
    assert is_rectified(f"/cam/image_rect{suffix}")
