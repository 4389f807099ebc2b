"""Selecting the initial box in a browser, for `odonet track` without `--box`."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain
from typing import Any

from odonet_ros.console.frame_stream import FrameStream
from odonet_ros.console.selection_request import SelectionRequest
from odonet_ros.console.server import Action, Console
from odonet_ros.errors import InputError
from odonet_ros.geometry import Box
from odonet_ros.io.source_types import TimedImage
from odonet_ros.tracking import Tracker

_MIN_DISPLAY_INTERVAL_S, _MAX_BUFFERED_IMAGES = 0.09, 30


def request_initial_box(
    images: Iterator[TimedImage], is_live: bool, tracker: Tracker, on_url: Callable[[str], None]
) -> tuple[Box, Iterator[TimedImage]]:
    """Return the selected box in pixels, and the images starting at the one it was drawn on.

    `on_url` receives the console's URL. A recording pauses on its first image until a box is
    accepted. A live source cannot pause, so its first valid selection is accepted immediately.
    """
    session = _SelectionSession(tracker, is_live)
    session.show_image(next(images))
    actions: dict[str, Action] = {"select": session.accept_selection}
    if not is_live:
        actions = {"select": session.preview_selection, "accept": session.accept_selection}
    with closing(Console(session.stream, actions)) as console:
        on_url(console.url)
        while is_live and not session.accepted.is_set():
            if (image := next(images, None)) is None:
                raise InputError("the source ended before a target was selected")
            if not 0 <= image.stamp - session.buffer[-1].stamp < _MIN_DISPLAY_INTERVAL_S:
                session.show_image(image)
        session.accepted.wait()
    assert session.selection
    box, first_image = session.selection
    later_images = [image for image in session.buffer if image.stamp > first_image.stamp]
    return box, chain([first_image], later_images, images)


class _SelectionSession:
    def __init__(self, tracker: Tracker, is_live: bool) -> None:
        self.stream = FrameStream(is_static=not is_live)
        self.buffer: deque[TimedImage] = deque(maxlen=_MAX_BUFFERED_IMAGES)
        self.selection: tuple[Box, TimedImage] | None = None
        self.accepted = threading.Event()
        self._tracker, self._lock = tracker, threading.Lock()

    def show_image(self, image: TimedImage) -> None:
        self.buffer.append(image)
        self.stream.add_frame(image.stamp, lambda: image.frame)

    def preview_selection(self, body: Any) -> dict[str, Any]:
        """Return the box that `body` selects. Each page keeps its own until it accepts it."""
        with self._lock:
            return {"box": self._resolve_selection(body)[0]}

    def accept_selection(self, body: Any) -> dict[str, Any]:
        with self._lock:
            self.selection = self._resolve_selection(body)
            self.accepted.set()
            return {"box": self.selection[0], "done": True}

    def _resolve_selection(self, body: Any) -> tuple[Box, TimedImage]:
        request = SelectionRequest.from_values(body)
        if self.accepted.is_set():
            raise InputError("a target is already selected")
        image = self._find_image(request.stamp)
        frame = image.frame
        requested = self._tracker.box_at(frame, request.point) if request.point else request.box
        visible = Box.parse_xywh(requested or ()).require_inside(frame.width, frame.height)
        # Round to integers, so that the printed `--box` reproduces the same track.
        return Box.from_corners(*(int(edge + 0.5) for edge in visible.corners)), image

    def _find_image(self, stamp: float) -> TimedImage:
        for image in self.buffer.copy():
            if image.stamp == stamp:
                return image
        raise InputError(f"the frame at {stamp:.2f} s is no longer buffered; select again")
