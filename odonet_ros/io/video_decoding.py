"""Opening containers and converting decoded frames with PyAV, for files, streams and messages."""

from typing import Any

import av
import numpy as np
from av.container import InputContainer

from odonet_ros.errors import InputError, summarise_error
from odonet_ros.io.bit_depth import convert_to_8bit
from odonet_ros.io.frame import Frame
from odonet_ros.io.source_types import TimedImage
from odonet_ros.limits import MAX_IMAGE_MEGAPIXELS, check_image_size

DECODER_OPTIONS: dict[str, Any] = {"max_pixels": str(MAX_IMAGE_MEGAPIXELS * 10**6)}


def open_container(file: Any, **arguments: Any) -> InputContainer:
    """Call `av.open` for reading. Metadata need not be UTF-8."""
    if hasattr(InputContainer, "metadata_errors"):  # PyAV 17, the last release for Python 3.10
        arguments["metadata_errors"] = "replace"
    return av.open(file, "r", **arguments)


def select_video_stream(container: InputContainer) -> av.VideoStream:
    """Return the main video stream. Raise `InputError` if none can be decoded."""
    stream = container.streams.best("video")
    # FFmpeg renders text files as video.
    if not isinstance(stream, av.VideoStream) or container.format.name == "tty":
        raise InputError("it has no video stream")
    if not (context := stream.codec_context):
        raise InputError("FFmpeg has no decoder for its codec")
    check_image_size(context.width, context.height)
    context.options = dict(DECODER_OPTIONS)
    return stream


def has_timestamps(container: InputContainer) -> bool:
    """Return False for formats such as raw H.264 and MJPEG, for which FFmpeg invents 25 Hz."""
    return not container.format.flags & av.format.Flags.no_timestamps.value


def describe_error(error: Exception) -> str:
    """Return the cause without the file name, which may be a URL with a password."""
    return getattr(error, "strerror", None) or summarise_error(error)


def create_packet(data: bytes, pts: int | None) -> av.Packet:
    """Copy `data` into a buffer with the padding that FFmpeg requires."""
    packet: av.Packet = av.Packet(len(data))
    packet.update(data)
    packet.pts = pts
    return packet


def convert_to_bgr(decoded: av.VideoFrame) -> np.ndarray:
    """Return contiguous `(H, W, 3)` 8-bit BGR. Grey of over 8 bits is contrast-stretched."""
    check_image_size(decoded.width, decoded.height)
    if decoded.format.name.startswith("gray1"):
        return Frame.from_image(convert_to_8bit(decoded.to_ndarray(format="gray16le"))).to_bgr()
    return np.ascontiguousarray(decoded.to_ndarray(format="bgr24", threads=1))


def create_timed_image(decoded: av.VideoFrame, stream: av.VideoStream, stamp: float) -> TimedImage:
    """Convert a frame of `stream`, and rotate it according to its metadata."""
    quarter_turns = round(decoded.rotation / 90)
    bgr = np.ascontiguousarray(np.rot90(convert_to_bgr(decoded), quarter_turns))
    ratio = float(stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio or 1)
    return TimedImage(
        Frame(bgr), stamp, pixel_aspect_ratio=1 / ratio if quarter_turns % 2 else ratio
    )
