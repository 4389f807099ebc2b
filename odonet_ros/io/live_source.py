"""Cameras and network streams. Every frame is decoded, and a failed connection is reopened."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing

import av

from odonet_ros.errors import InputError
from odonet_ros.io.latest_queue import LatestQueue
from odonet_ros.io.live_connection import LiveAddress
from odonet_ros.io.source_types import Source, TimedImage
from odonet_ros.io.timestamps import Stamp, StreamClock, get_std_s
from odonet_ros.io.video_decoding import create_timed_image, describe_error

_log = logging.getLogger(__name__)
_READ_TIMEOUT_S = 10.0
_RECONNECT_TIMEOUT_S = 30.0
_RETRY_INTERVAL_S = 0.2
_MAX_DELAY_S = 1.0


class LiveStream:
    """Reads from `address` in the calling thread. Stamps are on the clock of `get_time_s`."""

    def __init__(
        self, address: LiveAddress, timeout_s: float, get_time_s: Callable[[], float]
    ) -> None:
        self.name, self._address = address.name, address
        self._timeout_s, self._get_time_s = timeout_s, get_time_s
        self._closed = threading.Event()
        self.failure = ""
        """Why the last connection ended. It is empty while images arrive."""
        self.fps = 0.0
        """The declared frame rate in Hz, or 0."""

    def close(self) -> None:
        """Make `read_images` return, at the latest after a timeout. Any thread may call it."""
        self._closed.set()

    def read_images(self, reconnect_timeout_s: float = math.inf) -> Iterator[TimedImage]:
        """Yield every image. With a finite timeout, the first connection must succeed."""
        deadline_s = -math.inf if reconnect_timeout_s < math.inf else math.inf
        while not self._closed.is_set():
            try:
                for image in self._read_connection():
                    if self.failure:
                        _log.warning("%s has reconnected", self.name)
                    self.failure, deadline_s = "", time.monotonic() + reconnect_timeout_s
                    yield image
                return
            except Exception as error:  # no failure of a connection may end the stream
                is_timeout = isinstance(error, av.ExitError)
                was_connected = not self.failure
                self.failure = "timed out" if is_timeout else describe_error(error)
            if self._closed.is_set():
                return
            if deadline_s == -math.inf:
                raise InputError(f"cannot read from {self.name}: {self.failure}")
            if was_connected:
                deadline_s = time.monotonic() + reconnect_timeout_s
                _log.warning("%s failed: %s; reconnecting", self.name, self.failure)
            elif time.monotonic() > deadline_s:
                _log.warning("%s did not reconnect within %.0f s", self.name, reconnect_timeout_s)
                return
            self._closed.wait(_RETRY_INTERVAL_S)

    def _read_connection(self) -> Iterator[TimedImage]:
        """Return only if the stream is closed, or is a file that has ended."""
        clock, late_since_s = StreamClock(), math.inf
        with closing(self._address.open_connection(self._timeout_s)) as connection:
            self.fps = float(connection.stream.average_rate or 0)
            for decoded, stream_time_s in connection.decode_frames():
                if self._closed.is_set():
                    return
                now_s = self._get_time_s()
                stamp = clock.convert_stamp(stream_time_s, now_s)
                # A backlog that does not shrink would delay every later image.
                is_late = now_s - stamp > _MAX_DELAY_S and not connection.is_file
                late_since_s = min(late_since_s, now_s) if is_late else math.inf
                if now_s - late_since_s > _MAX_DELAY_S:
                    raise InputError(f"its images are {now_s - stamp:.1f} s late")
                yield create_timed_image(decoded, connection.stream, stamp)
            if not connection.is_file:
                raise EOFError("the sender closed the connection")
            self.failure = "it is a file, and has ended"


def open_live_source(address: str, default_fps: float) -> Source:
    """Open a source that yields only its latest image. Stamps are seconds since the first."""
    stream = LiveStream(LiveAddress(address), _READ_TIMEOUT_S, time.monotonic)
    images = stream.read_images(_RECONNECT_TIMEOUT_S)
    if not (first_image := next(images, None)):
        raise InputError(f"cannot read from {stream.name}: it has no images")
    fps = stream.fps if 0 < stream.fps <= 1000 else default_fps
    return Source(_read_latest_images(stream, first_image, images), fps, None)


def _read_latest_images(
    stream: LiveStream, first_image: TimedImage, images: Iterator[TimedImage]
) -> Iterator[TimedImage]:
    queue = LatestQueue[TimedImage]()

    def fill_queue() -> None:
        with closing(queue):
            for image in images:
                queue.put_item(image)

    threading.Thread(target=fill_queue, daemon=True).start()
    with closing(stream):
        yield first_image._replace(stamp=Stamp(0))
        for image in queue:
            yield image._replace(
                stamp=Stamp(image.stamp - first_image.stamp, get_std_s(image.stamp))
            )
