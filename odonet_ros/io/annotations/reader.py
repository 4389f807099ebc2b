"""Reading a label file of any supported format, which is recognised by its content."""

import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from odonet_ros import limits
from odonet_ros.errors import InputError
from odonet_ros.io.annotations.box_table import read_box_table
from odonet_ros.io.annotations.cvat import read_cvat
from odonet_ros.io.annotations.label_file import LabelFile, RecordingInfo
from odonet_ros.io.annotations.label_studio import is_label_studio_table, read_label_studio
from odonet_ros.io.annotations.labels import BoxFormat, Labels, Units
from odonet_ros.io.annotations.table import Table

GROUND_TRUTH_PATTERN = re.compile(r"groundtruth(?:_rect)?(\.\d)?\.(?:txt|csv)", re.IGNORECASE)
_XML_START = re.compile(rb"(\xef\xbb\xbf)?\s*<(\?xml|annotations?\b)")
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*(\{|\[\s*[{\]])")
_ARCHIVE_MEMBER = re.compile(r"(.*/)?(annotations\.xml|gt/gt\.txt)")


def read_labels(
    path: Path,
    box_format: BoxFormat = "xywh",
    *,
    units: Units | None = None,
    first_frame: int | None = None,
    target: str | None = None,
    inspect_recording: Callable[[], RecordingInfo] | None = None,
) -> Labels:
    """Read one target's boxes.

    `box_format` and `units` describe a table, and `first_frame` is the number that the file gives
    to the first image. `target` is a track id or a class. `inspect_recording` is called only if
    the format requires it.
    """
    content = _read_content(path)
    file = LabelFile(path, content, box_format, units, first_frame, target, inspect_recording)
    if _XML_START.match(content):
        return read_cvat(file)
    if _JSON_START.match(content):
        return read_label_studio(file)
    table = Table(path, content)
    read_table = read_label_studio if is_label_studio_table(table) else read_box_table
    return read_table(file, table)


def read_boxes(path: Path) -> np.ndarray:
    """Return `Labels.boxes` of a box file."""
    return read_labels(path).boxes


def _read_content(path: Path) -> bytes:
    """Return the file's bytes, or those of the label file in an archive that CVAT has exported."""
    if path.suffix.lower() != ".zip":
        return limits.read_file(path, limits.MAX_ANNOTATION_BYTES)
    try:
        with zipfile.ZipFile(path) as archive:
            names = list(filter(_ARCHIVE_MEMBER.fullmatch, archive.namelist()))
            if len(names) != 1:
                raise InputError(
                    f"{path} must contain one annotations.xml or gt/gt.txt; got {len(names)}"
                )
            size = archive.getinfo(names[0]).file_size
            limits.check_byte_count(f"{names[0]} in {path}", size, limits.MAX_ANNOTATION_BYTES)
            with archive.open(names[0]) as member:
                return member.read(size)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"cannot read the archive {path}: {error}") from None
