"""A directory of image files as a source."""

import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from odonet_ros.errors import InputError
from odonet_ros.io.decode_errors import DecodeErrorLog
from odonet_ros.io.frame import Frame
from odonet_ros.io.image_files import partition_images, read_image
from odonet_ros.io.source_types import Source, TimedImage

_log = logging.getLogger(__name__)


def open_image_sequence(directory: Path, fps: float, frame_range: slice = slice(None)) -> Source:
    """Open the frames in `frame_range`. Frame i of the range has the stamp `i / fps` seconds."""
    paths, excluded = partition_images(directory)
    if not (paths := paths[frame_range]):
        raise InputError(f"{directory} has no images")
    stem, count = Counter(path.stem for path in paths).most_common(1)[0]
    if count > 1:
        raise InputError(f"{directory} has {count} images named {stem}; keep only one file type")
    if excluded:
        names = ", ".join(path.name for path in excluded[:5])
        _log.warning("ignoring %d images that are not named like frames: %s", len(excluded), names)
    return Source(_read_images(directory, paths, fps), fps, len(paths))


def _read_images(directory: Path, paths: list[Path], fps: float) -> Iterator[TimedImage]:
    errors = DecodeErrorLog(directory)
    for index, path in enumerate(paths):
        try:
            frame = Frame(read_image(path, apply_orientation=True))
        except (InputError, OSError) as error:
            errors.record_failure(error)
        else:
            yield TimedImage(frame, index / fps, skipped=errors.record_success())
    errors.report_summary()
