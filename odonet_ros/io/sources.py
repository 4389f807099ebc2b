"""Opening a video, image directory, bag, camera or stream by name."""

import math
import re
from pathlib import Path

import cv2

from odonet_ros.errors import InputError
from odonet_ros.io.bags import list_storage_files
from odonet_ros.io.image_sequence import open_image_sequence
from odonet_ros.io.live_connection import is_live_address
from odonet_ros.io.live_source import open_live_source
from odonet_ros.io.source_types import Source
from odonet_ros.io.video import open_video


def silence_opencv() -> None:
    """Disable OpenCV's log, which duplicates the errors that this package raises."""
    if hasattr(cv2.utils, "logging"):
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


def open_source(name: str | Path, fps: float = 30.0, topic: str | None = None) -> Source:
    """Open a path, stream URL or camera index. Live sources yield only their latest image.

    `fps` is the frame rate of a source without timestamps. `topic` selects a bag's image topic.
    """
    if not 0 < fps < math.inf:
        raise InputError(f"frame rate must be finite and above 0; got fps={fps}")
    name, path = str(name), Path(name)
    if name.startswith("file://"):  # as a stream, it would drop frames and bypass `check_output`
        raise InputError(f"source must be a plain path, not a file URL; got {name}")
    if is_live_address(name):
        return open_live_source(name, fps)
    if list_storage_files(path):
        from odonet_ros.io.bags.images import open_bag  # its libraries are slow to import

        return open_bag(path, topic, fps)
    if topic and path.exists():
        raise InputError(f"{name} is not a bag, so it has no topic {topic}")
    if path.is_dir():
        return open_image_sequence(path, fps)
    if path.exists():
        return open_video(path, fps)
    if re.fullmatch(r"\d{1,2}", name):
        return open_live_source(name, fps)
    raise InputError(f"{name} does not exist")
