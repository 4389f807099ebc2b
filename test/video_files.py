"""Encoding test images as video packets, files and bags."""

from fractions import Fraction

import av
import numpy as np
from rosbags import rosbag2

from odonet_ros.io.bags.reader import load_ros2_typestore

ENCODER_OPTIONS = {
    "libx264": {"preset": "ultrafast", "crf": "15"},
    "libx265": {
        "preset": "ultrafast",
        "crf": "8",
        "x265-params": "log-level=none:pools=none:open-gop=0",
    },
}


def create_numbered_images(count, size=(64, 64)):
    """Return uniform images whose intensity encodes the index, for `get_image_index`."""
    return [np.full((size[1], size[0], 3), 20 + 8 * index, np.uint8) for index in range(count)]


def get_image_index(bgr):
    return round((bgr.mean() - 20) / 8)


def encode_packets(images, encoder="libx264", *, gop_size=5, b_frame_count=0, **options):
    """Return Annex B packets in decoding order. Each `pts` is the index of its image."""
    context = av.CodecContext.create(encoder, "w")
    context.height, context.width = images[0].shape[:2]
    context.pix_fmt, context.time_base, context.thread_count = "yuv420p", Fraction(1, 25), 1
    context.gop_size, context.max_b_frames = gop_size, b_frame_count
    context.options = ENCODER_OPTIONS[encoder] | options
    return [packet for frame in _create_frames(images) for packet in context.encode(frame)]


def write_video(path, images, *, fps=10, pixel_aspect_ratio=1, b_frame_count=0, **arguments):
    """Write H.264 in the container that the suffix implies."""
    with av.open(path, "w", **arguments) as container:
        stream = container.add_stream("libx264", fps, ENCODER_OPTIONS["libx264"])
        context = stream.codec_context
        context.height, context.width = images[0].shape[:2]
        context.sample_aspect_ratio = Fraction(pixel_aspect_ratio)
        context.max_b_frames, context.thread_count = b_frame_count, 1
        for frame in _create_frames(images):
            container.mux(stream.encode(frame))
    return path


def write_video_bag(path, message_type, format_text, packets):
    """Write one message per packet, stamped 100 s plus a tenth of its `pts`."""
    typestore = load_ros2_typestore()
    types = typestore.types
    with rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin.MCAP) as writer:
        connection = writer.add_connection("/cam/video", message_type, typestore=typestore)
        for index, packet in enumerate(packets):
            stamp = types["builtin_interfaces/msg/Time"](
                *divmod((1000 + packet.pts) * 10**8, 10**9)
            )
            header = types["std_msgs/msg/Header"](stamp, "optical")
            data = np.frombuffer(bytes(packet), np.uint8)
            fields = {
                "CompressedImage": (header, format_text, data),
                "CompressedVideo": (stamp, "optical", data, format_text),
                "FFMPEGPacket": (header, 64, 64, format_text, packet.pts, 0, False, data),
            }[message_type.rpartition("/")[2]]
            serialised = typestore.serialize_cdr(types[message_type](*fields), message_type)
            writer.write(connection, (2000 + index) * 10**8, serialised)
    return path


def _create_frames(images):
    """Yield the frames, and then None, which flushes an encoder."""
    for index, bgr in enumerate(images):
        frame = av.VideoFrame.from_ndarray(bgr, "bgr24")
        frame.pts = index
        yield frame
    yield None
