"""H.264 encoding of raw images as `foxglove_msgs/CompressedVideo` messages."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
import numpy as np

from odonet_ros.errors import InputError, summarise_error
from odonet_ros.io import Frame
from odonet_ros.io.bags.reader import load_ros2_typestore
from odonet_ros.io.topics import TRANSPORT_MESSAGE_TYPES

VIDEO_TYPE = TRANSPORT_MESSAGE_TYPES["foxglove"]
_NOMINAL_FPS = _KEYFRAME_INTERVAL = 30


class VideoEncoder:
    """Gives one Annex B packet per frame with no delay, and parameter sets in each keyframe."""

    def __init__(self, max_bits_per_s: int) -> None:
        """`max_bits_per_s` applies at 30 Hz, and scales with the frame rate."""
        self._max_bits_per_s = max_bits_per_s
        self._context: Any = None

    def encode_frame(self, frame: Frame, header: Any) -> Iterator[bytes]:
        """Yield the CDR-serialised message for `frame`. A new image size starts a new stream."""
        typestore, size = load_ros2_typestore(), (frame.width, frame.height)
        try:
            if not self._context or (self._context.width, self._context.height) != size:
                self._context = self._create_context(*size)
            packets = self._context.encode(av.VideoFrame.from_ndarray(frame.to_bgr(), "bgr24"))
        except (av.FFmpegError, ValueError) as error:
            self._context = None
            reason = summarise_error(error)
            raise InputError(f"libx264 cannot encode {size[0]}x{size[1]}: {reason}") from None
        for packet in packets:
            data = np.frombuffer(packet, np.uint8)
            message = typestore.types[VIDEO_TYPE](header.stamp, header.frame_id, data, "h264")
            yield bytes(typestore.serialize_cdr(message, VIDEO_TYPE))

    def _create_context(self, width: int, height: int) -> Any:
        context: Any = av.CodecContext.create("libx264", "w")
        context.width, context.height, context.thread_count = width, height, 1
        # Chroma subsampling requires even sides, and resizing would invalidate the boxes.
        context.pix_fmt = "yuv444p" if width % 2 or height % 2 else "yuv420p"
        context.framerate, context.time_base = Fraction(_NOMINAL_FPS), Fraction(1, _NOMINAL_FPS)
        context.gop_size, rate = _KEYFRAME_INTERVAL, str(self._max_bits_per_s)
        context.options = {"preset": "ultrafast", "tune": "zerolatency", "crf": "20"}
        context.options |= {"maxrate": rate, "bufsize": rate}
        return context
