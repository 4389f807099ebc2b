"""Pairing frames with the tracker's estimates by timestamp, and encoding them for the page."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import cv2

from odonet_ros.errors import InputError
from odonet_ros.io import Frame
from odonet_ros.tracking import Estimate
from odonet_ros.tracking.output.json_lines import to_json_fields

Status = dict[str, Any]
_MAX_AGE_S = 1.5  # an older frame or estimate is stale
_LONG_POLL_TIMEOUT_S = 0.25
_VIEWER_TIMEOUT_S = 10.0
_MAX_PENDING_BYTES, _MAX_PENDING_FRAMES = 96 * 2**20, 60
_MAX_JPEG_SIDE_PX, _MAX_ZOOMED_JPEG_SIDE_PX, _JPEG_QUALITY = 1280, 4096, 75
_RATE_SAMPLE_COUNT = 20


@dataclass(eq=False)
class _Entry:
    id: int
    stamp: float
    received_s: float
    decode: Callable[[], Frame]
    size_bytes: int
    is_stamp_repeated: bool
    estimate: Estimate | None = None
    encoded: dict[int, tuple[Status, bytes]] = field(default_factory=dict)
    """By the maximum side in pixels."""


class FrameStream:
    """The latest frame that has an estimate; while none is paired, simply the latest frame.

    Producers never wait for viewers. A frame is decoded and encoded at most once for each of
    two resolutions, in the thread of the first viewer that requests it.
    """

    def __init__(self, is_static: bool = False) -> None:
        """With `is_static`, as for a paused video, frames never become stale."""
        self.source = ""
        """The name of the image source, for display."""
        self._is_static = is_static
        self._condition, self._encoding_lock = threading.Condition(), threading.Lock()
        self._ids = count(time.time_ns() // 1000)  # unique across restarts, for an open page
        self._stream_id = next(self._ids)
        self._last_request_s = self._last_heartbeat_s = -math.inf
        self.discard_frames()

    @property
    def has_viewers(self) -> bool:
        """Whether a page has requested a frame recently."""
        return time.monotonic() - self._last_request_s < _VIEWER_TIMEOUT_S

    @property
    def has_open_pages(self) -> bool:
        """Whether there is a viewer, or a hidden page that has sent a heartbeat recently."""
        return self.has_viewers or time.monotonic() - self._last_heartbeat_s < _VIEWER_TIMEOUT_S

    @property
    def fresh_estimate(self) -> Estimate | None:
        """The latest estimate, unless it is stale."""
        with self._condition:
            is_fresh = self._estimate and time.monotonic() - self._estimate_times_s[-1] < _MAX_AGE_S
            return self._estimate if is_fresh else None

    def record_heartbeat(self) -> None:
        self._last_heartbeat_s = time.monotonic()

    def discard_frames(self) -> None:
        """Discard all frames and estimates."""
        with self._condition:
            self._pending: deque[_Entry] = deque(maxlen=_MAX_PENDING_FRAMES)
            self._current: _Entry | None = None
            self._estimate: Estimate | None = None
            self._estimate_times_s: deque[float] = deque(maxlen=_RATE_SAMPLE_COUNT)
            self._last_paired_s, self._last_stamp = -math.inf, math.nan

    def add_frame(self, stamp: float, decode: Callable[[], Frame], size_bytes: int = 0) -> None:
        """Queue a frame, stamped in seconds. `size_bytes` is the memory that `decode` retains."""
        with self._condition:
            now_s, is_repeated = time.monotonic(), stamp == self._last_stamp
            entry = _Entry(next(self._ids), stamp, now_s, decode, size_bytes, is_repeated)
            pending, self._last_stamp = self._pending, stamp
            pending.append(entry)
            while len(pending) > 1 and sum(e.size_bytes for e in pending) > _MAX_PENDING_BYTES:
                pending.popleft()
            if not self._pair_estimate() and now_s - self._last_paired_s > _MAX_AGE_S:
                self._set_current(entry)

    def add_estimate(self, estimate: Estimate) -> None:
        """Record an estimate, which may arrive before or after its frame."""
        with self._condition:
            self._estimate = estimate
            self._estimate_times_s.append(time.monotonic())
            self._pair_estimate()

    def poll_frame(self, last_id: int, is_zoomed: bool = False) -> tuple[Status, bytes]:
        """Wait briefly for a frame other than `last_id`. Return the status, and its JPEG or b"".

        With `is_zoomed`, a large frame keeps its resolution, so that a small target is visible.
        """
        self._last_request_s = time.monotonic()
        with self._condition:
            self._condition.wait_for(
                lambda: self._current and self._current.id != last_id, _LONG_POLL_TIMEOUT_S
            )
            entry, status = self._current, self._build_status()
        if not entry:
            return status, b""
        max_side_px = _MAX_ZOOMED_JPEG_SIDE_PX if is_zoomed else _MAX_JPEG_SIDE_PX
        with self._encoding_lock:
            if max_side_px not in entry.encoded:
                entry.encoded[max_side_px] = _encode_jpeg(entry.decode, max_side_px)
        metadata, jpeg = entry.encoded[max_side_px]
        age_s = 0 if self._is_static else time.monotonic() - entry.received_s
        # A stale box would be mistaken for a current measurement.
        estimate = entry.estimate if status["estimate"] and age_s < _MAX_AGE_S else None
        status["frame"] = metadata | {
            "id": entry.id,
            # A repeated stamp identifies no frame; 0 makes the tracker use its latest image.
            "stamp": 0 if entry.is_stamp_repeated else entry.stamp,
            "age_s": round(age_s, 1),
            "stale": age_s >= _MAX_AGE_S,
            "estimate": estimate and to_json_fields(estimate),
        }
        return status, b"" if entry.id == last_id else jpeg

    def _pair_estimate(self) -> bool:
        """Display the pending frame that matches the latest estimate, and drop older frames."""
        estimate = self.fresh_estimate
        for entry in reversed(self._pending):
            if estimate and entry.stamp == estimate.stamp:
                entry.estimate, self._last_paired_s = estimate, time.monotonic()
                self._set_current(entry)
                while self._pending.popleft() is not entry:
                    pass
                return True
        return False

    def _set_current(self, entry: _Entry) -> None:
        self._current = entry
        self._condition.notify_all()

    def _build_status(self) -> Status:
        status: Status = dict.fromkeys(("frame", "estimate", "rate_hz"))
        status |= {"stream_id": self._stream_id, "source": self.source}
        if estimate := self.fresh_estimate:
            status["estimate"] = to_json_fields(estimate) | {"target_id": estimate.target_id}
            if duration_s := self._estimate_times_s[-1] - self._estimate_times_s[0]:
                status["rate_hz"] = round((len(self._estimate_times_s) - 1) / duration_s, 1)
        return status


def _encode_jpeg(decode: Callable[[], Frame], max_side_px: int) -> tuple[Status, bytes]:
    try:
        frame = decode()
    except InputError as error:
        return {"error": str(error)}, b""
    scale = min(max_side_px / max(frame.width, frame.height), 1)
    size = math.ceil(frame.width * scale), math.ceil(frame.height * scale)
    preview = cv2.resize(frame.to_bgr(), size)
    _, jpeg = cv2.imencode(".jpg", preview, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
    return {"width": frame.width, "height": frame.height}, jpeg.tobytes()
