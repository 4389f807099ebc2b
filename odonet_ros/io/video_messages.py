"""Decoding of topics that carry video packets, such as H.264, from ROS or from a bag."""

import re
from dataclasses import dataclass
from itertools import count
from types import SimpleNamespace
from typing import Any

import av
import numpy as np

from odonet_ros.errors import InputError
from odonet_ros.io.video_decoding import (
    DECODER_OPTIONS,
    convert_to_bgr,
    create_packet,
    describe_error,
)

# Publishers name the codec or their encoder, such as h264, H.265, libx264 or hevc_nvenc.
_DECODERS = {r"[hx]\.?264": "h264", r"[hx]\.?265|hevc": "hevc", "vp9": "vp9", "av1": "libdav1d"}
_MAX_REORDER_DEPTH = 16  # the limit of H.264 and H.265
_MAX_PENDING_COUNT = 64


@dataclass
class DecodedImage:
    """A decoded frame with the fields of `sensor_msgs/Image`, but without a copy of the pixels."""

    header: Any
    width: int
    height: int
    step: int
    data: np.ndarray
    encoding: str = "bgr8"
    is_bigendian: int = 0
    stamp_std_s: float = 0.0
    """The `Stamp.std_s` of the header's stamp."""
    skipped_count: int = 0
    """The number of packets before this one that gave no frame."""

    @classmethod
    def from_bgr(cls, bgr: np.ndarray, header: Any, **fields: Any) -> "DecodedImage":
        height, width = bgr.shape[:2]
        return cls(header, width, height, 3 * width, bgr.reshape(-1), **fields)


def get_header(message: Any) -> Any:
    """Return an object with `stamp` and `frame_id`, which `CompressedVideo` has in no header."""
    if hasattr(message, "header"):
        return message.header
    return SimpleNamespace(stamp=message.timestamp, frame_id=message.frame_id)


def find_decoder_name(message: Any) -> str | None:
    """Return FFmpeg's decoder for a video packet, or None for a raw or still image."""
    if hasattr(message, "step"):
        return None
    text = message.format if hasattr(message, "format") else message.encoding
    for pattern, name in _DECODERS.items():
        if re.search(pattern, text, re.IGNORECASE):
            return name
    if hasattr(message, "header") and hasattr(message, "format"):  # `CompressedImage`
        return None
    raise InputError(f"unsupported video format '{text}'; expected h264, h265, vp9 or av1")


class MessageDecoder:
    """Decodes one topic. It needs every packet in order, because frames refer to earlier ones."""

    def __init__(self) -> None:
        self._context: Any = None
        self._indices, self._skipped_count = count(), 0
        self._headers: dict[int, Any] = {}  # of the packets whose frames are pending, by index

    def decode_message(self, message: Any) -> list[Any]:
        """Return the images that `message` completes. A raw or still image is returned as is.

        There are none before the first keyframe. Each has the header of its own packet, also if
        the codec reorders frames. A corrupt packet raises `InputError`; decoding can continue.
        """
        if not (name := find_decoder_name(message)):
            return [message]
        if not len(message.data):  # FFmpeg would take it for the end of the stream
            raise InputError(f"the {name} packet is empty")
        if not self._context or self._context.name != name:
            self._context = av.CodecContext.create(name, "r")
            self._context.options = dict(DECODER_OPTIONS)
        index = next(self._indices)
        self._discard_headers(index - _MAX_PENDING_COUNT)
        self._headers[index] = get_header(message)
        try:
            return self._decode_packet(create_packet(bytes(message.data), index))
        except av.FFmpegError as error:
            self._headers.pop(index, None)
            raise InputError(f"cannot decode a {name} packet: {describe_error(error)}") from None

    def flush_images(self) -> list[DecodedImage]:
        """Return the images that the codec has delayed for reordering, at the end of the topic."""
        try:
            return self._decode_packet(None) if self._context else []
        except av.FFmpegError:
            return []

    def _decode_packet(self, packet: av.Packet | None) -> list[DecodedImage]:
        images = []
        for decoded in self._context.decode(packet):
            if header := self._headers.pop(decoded.pts, None):
                is_reordered = self._context.has_b_frames and not decoded.key_frame
                self._discard_headers(decoded.pts - _MAX_REORDER_DEPTH * is_reordered)
                skipped_count, self._skipped_count = self._skipped_count, 0
                bgr = convert_to_bgr(decoded)
                images.append(DecodedImage.from_bgr(bgr, header, skipped_count=skipped_count))
        return images

    def _discard_headers(self, stop_index: int) -> None:
        for index in [index for index in self._headers if index < stop_index]:
            del self._headers[index]
            self._skipped_count += 1
