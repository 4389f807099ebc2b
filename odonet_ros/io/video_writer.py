"""Writing video files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from odonet_ros.errors import InputError
from odonet_ros.io.video_decoding import describe_error

_MAX_GAP_S = 10.0
_BITS_PER_PIXEL = 0.5


class VideoWriter:
    """Writes MPEG-4 in the container that the suffix implies. The first image sets the size.

    A failed write, as on a full disk, raises `InputError`.
    """

    def __init__(self, path: Path, fps: float) -> None:
        self._path = path
        # MPEG-4's time base has 16 bits.
        self._fps = Fraction(round(min(max(fps, 0.1), 600) * 100), 100)
        self._stream: Any = None
        self._stamp: float | None = None
        self._position, self._pts = -1.0, -1  # in frames at `fps`

    def write_frame(
        self, bgr: np.ndarray, stamp: float | None = None, pixel_aspect_ratio: float = 1.0
    ) -> None:
        """Append an `(H, W, 3)` BGR image, resized to the size of the first.

        With a `stamp` in seconds, the previous image is shown until then, to the nearest frame.
        """
        step_s = -1.0 if stamp is None or self._stamp is None else stamp - self._stamp
        self._position += step_s * self._fps if 0 <= step_s <= _MAX_GAP_S else 1
        self._stamp, self._pts = stamp, max(round(self._position), self._pts + 1)
        with self._wrap_errors():
            self._stream = self._stream or self._open_stream(bgr, pixel_aspect_ratio)
            size = self._stream.codec_context.width, self._stream.codec_context.height
            frame = av.VideoFrame.from_ndarray(np.asarray(cv2.resize(bgr, size), np.uint8), "bgr24")
            frame.pts = self._pts
            self._stream.container.mux(self._stream.encode(frame))

    def close(self) -> None:
        """Finalise the file."""
        if self._stream:
            with self._wrap_errors():
                self._stream.container.mux(self._stream.encode(None))
                self._stream.container.close()
            self._stream = None

    def _open_stream(self, bgr: np.ndarray, pixel_aspect_ratio: float) -> av.VideoStream:
        # An absolute path, because FFmpeg takes the text before a colon for a protocol.
        container = av.open(str(self._path.absolute()), "w")
        stream = container.add_stream("mpeg4", self._fps)
        context = stream.codec_context
        context.height, context.width = bgr.shape[:2]
        context.bit_rate = int(min(_BITS_PER_PIXEL * bgr[..., 0].size * self._fps, 10**9))
        context.bit_rate_tolerance = min(20 * context.bit_rate, 2 * 10**9)
        context.sample_aspect_ratio = Fraction(pixel_aspect_ratio).limit_denominator(255)
        return stream

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, OSError, ValueError) as error:
            stream, self._stream = self._stream, None
            with suppress(av.FFmpegError, OSError):
                if stream:
                    stream.container.close()
            raise InputError(f"cannot write {self._path}: {describe_error(error)}") from None
