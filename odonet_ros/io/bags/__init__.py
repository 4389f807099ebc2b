"""Streaming, read-only access to ROS 1 and ROS 2 bags, without ROS."""

from pathlib import Path

from odonet_ros.io.image_files import list_files

METADATA_FILE_NAME = "metadata.yaml"
_SUFFIXES = (".bag", ".mcap", ".db3", ".mcap.zstd", ".db3.zstd")


def list_storage_files(path: Path) -> list[Path]:
    """Return a bag's storage files in order, or [] if it is not a bag. Needs no metadata file."""
    entries = list_files(path) if path.is_dir() else [path]
    files = [file for file in entries if file.name.lower().endswith(_SUFFIXES) and file.is_file()]
    # `ros2 bag play` leaves a decompressed copy beside the original; list only the copy.
    return [file for file in files if file.with_suffix("") not in files]
