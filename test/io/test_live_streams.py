"""RTSP, RTP and UDP streams from local senders."""

import math
import socket
import threading
import time
from contextlib import closing
from itertools import count, islice, pairwise

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rtsp_server import RtspCamera
from video_files import create_numbered_images, encode_packets, get_image_index

from odonet_ros.errors import InputError
from odonet_ros.io import live_source
from odonet_ros.io.live_connection import LiveAddress
from odonet_ros.io.live_source import LiveStream
from odonet_ros.io.nal_assembler import assemble_units
from odonet_ros.io.sources import open_source
from odonet_ros.io.video_decoding import create_packet

IMAGES = create_numbered_images(20)
NOISE = np.random.default_rng(0).integers(0, 256, (64, 128, 3), np.uint8)
# Noise beside each image makes the frames larger than one RTP packet.
LARGE_IMAGES = [np.hstack([bgr, np.roll(NOISE, 77 * i**2)]) for i, bgr in enumerate(IMAGES)]
PACKETS = encode_packets(LARGE_IMAGES, slices="2")


@pytest.fixture
def camera():
    with closing(RtspCamera(PACKETS, fps=25)) as camera:
        yield camera


@pytest.fixture
def udp_port():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def read_stream(url, timeout_s=5):
    return LiveStream(LiveAddress(url), timeout_s, time.time).read_images(reconnect_timeout_s=20)


def find_indices(images, packets=PACKETS, codec="h264"):
    """Fail unless each image equals a frame of the stream when that is decoded offline."""
    decoder = av.CodecContext.create(codec, "r")
    frames = [frame for packet in [*packets, None] for frame in decoder.decode(packet)]
    indices = {frame.to_ndarray(format="bgr24").tobytes(): i for i, frame in enumerate(frames)}
    found = [indices.get(image.bgr.tobytes()) for image in images]
    assert None not in found
    return found


def assert_consecutive(images, *stream):
    indices = find_indices(images, *stream)
    assert {(after - before) % 20 for before, after in pairwise(indices)} == {1}


@pytest.mark.parametrize("images", [IMAGES, LARGE_IMAGES])
def test_rtsp_frame_is_decoded_before_the_next_is_sent(images):
    with closing(RtspCamera(encode_packets(images, gop_size=1, slices="2"), fps=5)) as camera:
        lags = [
            len(camera.send_times_s) - 1 - get_image_index(image.bgr[:, :48])
            for image in islice(read_stream(camera.url), 4)
        ]
    assert min(lags) == 0


def test_slow_consumer_gets_intact_recent_frames_with_the_streams_intervals(camera):
    images = []
    for image in islice(open_source(camera.url).images, 6):
        images.append(image)
        time.sleep(0.13)
    steps = np.diff(find_indices(images)) % 20
    assert steps.min() > 1
    errors_s = abs(np.diff([image.stamp for image in images]) - steps / 25)
    stds_s = np.array([image.stamp.std_s for image in images[1:]])
    assert np.median(errors_s - stds_s) < 0.002


def test_rtsp_reconnects_after_the_camera_goes_silent(camera, caplog):
    images = read_stream(camera.url, timeout_s=0.3)
    before = next(images)
    camera.is_online = False
    threading.Timer(0.6, setattr, [camera, "is_online", True]).start()
    after = next(image for image in images if image.stamp > before.stamp + 0.5)
    assert_consecutive([after, *islice(images, 5)])
    assert "has reconnected" in caplog.text


def test_backlog_keeps_its_age_and_is_discarded_by_a_reconnection(camera, caplog, monkeypatch):
    monkeypatch.setattr(live_source, "_MAX_DELAY_S", 0.2)
    ages_s = []
    for image in islice(read_stream(camera.url), 30):
        ages_s.append(time.time() - image.stamp)
        if "has reconnected" in caplog.text:
            break
        time.sleep(0.1)
    assert "s late; reconnecting" in caplog.text
    assert ages_s[-2] > 0.2 > ages_s[-1]


@pytest.mark.parametrize("uses_sdp_file", [False, True])
def test_rtp_over_udp_is_read(camera, udp_port, tmp_path, uses_sdp_file):
    sdp_path = tmp_path / "camera.sdp"
    sdp_path.write_text(
        f"v=0\nc=IN IP4 127.0.0.1\nm=video {udp_port} RTP/AVP 96\na=rtpmap:96 H264/90000\n"
    )
    url = str(sdp_path) if uses_sdp_file else f"rtp://127.0.0.1:{udp_port}?codec=h264"
    with socket.socket(type=socket.SOCK_DGRAM) as sender:

        def send_slowly(packet):  # so that the receiver joins in the middle of a frame
            sender.sendto(packet, ("127.0.0.1", udp_port))
            time.sleep(0.004)

        camera.add_receiver(send_slowly)
        time.sleep(0.1)
        assert_consecutive(list(islice(read_stream(url), 8)))


def test_occupied_rtp_port_is_reported():
    with socket.socket(type=socket.SOCK_DGRAM) as owner:
        owner.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="its port is in use"):
            open_source(f"rtp://127.0.0.1:{owner.getsockname()[1]}?codec=h264")


@pytest.mark.parametrize(
    ("encoder", "codec", "container_format"),
    [("libx264", "h264", "mpegts"), ("libx265", "hevc", "mpegts"), ("libx264", "h264", "h264")],
)
def test_udp_stream_is_read(udp_port, encoder, codec, container_format):
    url, done = f"udp://127.0.0.1:{udp_port}", threading.Event()
    packets = encode_packets(LARGE_IMAGES, encoder)

    def send_packets():
        with av.open(f"{url}?pkt_size=1316", "w", container_format) as container:
            stream = container.add_mux_stream(codec, 50, width=192, height=64)
            for index in count():
                if done.wait(0.02):
                    return
                packet = av.Packet(bytes(packets[index % 20]))
                packet.stream, packet.time_base = stream, packets[0].time_base / 2
                packet.pts = packet.dts = index
                packet.is_keyframe = packets[index % 20].is_keyframe
                container.mux(packet)

    threading.Thread(target=send_packets, daemon=True).start()
    try:
        assert_consecutive(list(islice(read_stream(url), 8)), packets, codec)
    finally:
        done.set()


@given(st.lists(st.integers(1, 5000), min_size=1), st.integers(600, 1400), st.booleans())
def test_at_most_one_unit_is_misassembled_and_only_if_fragment_sizes_vary(
    unit_sizes, max_bytes, is_split_evenly
):
    units = [b"\0\0\1" + bytes([2 + i % 200]) * size for i, size in enumerate(unit_sizes)]
    fragments = []
    for pts, unit in enumerate(units):
        size = (
            math.ceil(len(unit) / math.ceil(len(unit) / max_bytes))
            if is_split_evenly
            else max_bytes
        )
        fragments += [create_packet(unit[i : i + size], pts) for i in range(0, len(unit), size)]
    *packets, _ = assemble_units([*fragments, av.Packet()], 500)
    assert [packet.pts for packet in packets] == list(range(len(units)))
    assert sum(bytes(packet) != units[packet.pts] for packet in packets) <= is_split_evenly


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("flight.mp4", "source must be a URL such as rtsp://HOST/PATH.*got 'flight.mp4'"),
        ("rtp://127.0.0.1:5600?codec=vp8", "codec=h264 or h265.*got port=5600, codec=vp8"),
        ("rtp://127.0.0.1:port", "invalid address of stream rtp://127.0.0.1:port"),
    ],
)
def test_invalid_address_is_rejected(address, message):
    with pytest.raises(InputError, match=message):
        LiveAddress(address)
