"""The MCAP file of one flight: bounded in size, synchronised to disk, and written by a thread."""

import queue
import shutil
import threading
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from odonet_ros import limits
from odonet_ros.errors import InputError, summarise_error
from odonet_ros.io.bags.reader import load_ros2_typestore
from odonet_ros.recording.files import create_flight_file
from odonet_ros.tracking.output.bag_writer import BagWriter

_VIDEO_FRACTION = 0.9  # of the size limit; the remainder is reserved for the other topics
_MAX_QUEUED_BYTES = 64 << 20


class _Message(NamedTuple):
    topic: str
    type_name: str
    recorded_ns: int
    data: bytes


class FlightWriter:
    """Writes a new file in `directory`. Callers on any thread never wait for the disk.

    Video stops first as the file nears `max_bytes` or the disk fills. Nothing is ever deleted.
    """

    def __init__(self, directory: Path, max_bytes: int) -> None:
        try:
            self.path = create_flight_file(directory)
            self._bag = BagWriter(self.path, synchronise=True)
        except OSError as error:
            reason = summarise_error(error)
            raise InputError(
                f"record must be a writable directory; got {directory}: {reason}"
            ) from None
        load_ros2_typestore()  # slow, and not thread-safe
        self.dropped_count = 0
        self.stop_reason = self.video_stop_reason = ""
        """Why nothing more is recorded, and why video is not; empty until then."""
        self._max_bytes = max_bytes
        self._clock_offset_ns = time.time_ns() - time.monotonic_ns()
        self._queue = queue.SimpleQueue[tuple[_Message, bool] | None]()
        self._queued_bytes, self._lock = 0, threading.Lock()
        self._thread = threading.Thread(target=self._write_until_closed, daemon=True)
        self._thread.start()

    @property
    def size_bytes(self) -> int:
        return self._bag.flushed_bytes

    def get_time_ns(self) -> int:
        """Return the log time. It never steps, even when GNSS or NTP sets the system clock."""
        return time.monotonic_ns() + self._clock_offset_ns

    def add_message(
        self, topic: str, type_name: str, data: bytes, recorded_ns: int = 0, is_video: bool = False
    ) -> None:
        """Queue a CDR-serialised message, received at `recorded_ns` or else now.

        While the disk stalls, video may fill half of the queue, and excess messages are dropped.
        """
        if self.stop_reason or (is_video and self.video_stop_reason):
            return
        with self._lock:
            if self._queued_bytes > _MAX_QUEUED_BYTES // (2 if is_video else 1):
                self.dropped_count += 1
                return
            self._queued_bytes += len(data)
        message = _Message(topic, type_name, recorded_ns or self.get_time_ns(), data)
        self._queue.put((message, is_video))

    def close(self) -> None:
        """Write the queued messages and the index."""
        self._queue.put(None)
        self._thread.join()

    def _write_until_closed(self) -> None:
        try:
            with closing(self._bag):
                while not self.stop_reason and (item := self._wait_for_item()):
                    self._write_within_limit(*item)
        except (InputError, OSError) as error:
            self.stop_reason = summarise_error(error)

    def _wait_for_item(self) -> tuple[_Message, bool] | None:
        """Return the next item of the queue, and keep flushing while there is none."""
        while True:
            try:
                return self._queue.get(timeout=self._bag.flush_delay_s)
            except queue.Empty:
                self._bag.flush_if_due()

    def _write_within_limit(self, message: _Message, is_video: bool) -> None:
        with self._lock:
            self._queued_bytes -= len(message.data)
        limit_bytes, limit_name = self._compute_size_limit()
        file_bytes = self._bag.compute_max_file_bytes(message.data)
        if is_video and (self.video_stop_reason or file_bytes > _VIDEO_FRACTION * limit_bytes):
            self.video_stop_reason = self.video_stop_reason or f"the file is near {limit_name}"
        elif file_bytes > limit_bytes:
            self.stop_reason = f"the file has reached {limit_name}"
        else:
            self._bag.write_message(*message)

    def _compute_size_limit(self) -> tuple[int, str]:
        """Return the maximum file size in bytes, and its name for messages."""
        spare_bytes = shutil.disk_usage(self.path).free - limits.MIN_FREE_DISK_BYTES
        free_mib = limits.MIN_FREE_DISK_BYTES >> 20
        return min(
            (self._max_bytes, f"record_max_mib={self._max_bytes >> 20}"),
            (
                self.size_bytes + spare_bytes,
                f"the size that leaves {free_mib} MiB free on the disk",
            ),
        )
