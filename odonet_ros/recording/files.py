"""The names of flight recordings. Each flight has its own file in a shared directory."""

import os
import re
import time
from itertools import count
from pathlib import Path

from odonet_ros.errors import InputError
from odonet_ros.io.bags import METADATA_FILE_NAME, list_storage_files
from odonet_ros.io.image_files import list_files

_FILE_NAME = re.compile(r"flight-\d{8}-\d{6}Z(_\d+)?\.mcap")


def create_flight_file(directory: Path) -> Path:
    """Create an empty file with a new name: a board without a clock can boot at the same time."""
    directory.mkdir(parents=True, exist_ok=True)
    stem = time.strftime("flight-%Y%m%d-%H%M%SZ", time.gmtime())
    paths = (directory / f"{stem}{f'_{index}' if index else ''}.mcap" for index in count())
    path = next(path for path in paths if not os.path.lexists(path))
    path.touch(exist_ok=False)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)  # the file's name must survive a power cut too
    finally:
        os.close(descriptor)
    return path


def is_single_bag(path: Path) -> bool:
    """Return whether `path` is a bag, rather than a directory that happens to contain one.

    Raise `InputError` for a directory of several flights, which would be read as one split bag.
    """
    files = list_storage_files(path)
    if not files or not path.is_dir() or (path / METADATA_FILE_NAME).exists():
        return bool(files)
    if len(files) > 1 and all(_FILE_NAME.fullmatch(file.name) for file in files):
        raise InputError(f"{path} has {len(files)} flights; give one, such as {files[-1]}")
    return not any(child.is_dir() for child in list_files(path))
