"""Size limits on input, each well above real use. docs/command-line.md lists them."""

from pathlib import Path

from odonet_ros.errors import InputError

MAX_IMAGE_SIDE_PX = 16_384
MAX_IMAGE_MEGAPIXELS = 80
MAX_IMAGE_BYTES = 1 << 30
"""Applies to an image file, and to a bag's message or chunk after decompression."""
MAX_ANNOTATION_BYTES = 32 << 20
MAX_ANNOTATION_ROWS = 1_000_000
"""One row per frame for nine hours at 30 Hz."""
MAX_CONFIG_BYTES = 1 << 20
MIN_FREE_DISK_BYTES = 1 << 30
"""Disk space that must remain free after a bag is decompressed."""


def check_image_size(width: int, height: int) -> None:
    """Raise `InputError` if an image of this size in pixels exceeds the limits."""
    if max(width, height) > MAX_IMAGE_SIDE_PX or width * height > MAX_IMAGE_MEGAPIXELS * 10**6:
        raise InputError(
            f"image size {width}x{height} is over the limit of {MAX_IMAGE_SIDE_PX} px per side "
            f"or {MAX_IMAGE_MEGAPIXELS} megapixels"
        )


def check_byte_count(name: object, byte_count: int, max_bytes: int) -> None:
    """Raise `InputError`, which mentions `name`, if `byte_count` exceeds `max_bytes`."""
    if byte_count > max_bytes:
        size_mib, limit_mib = byte_count >> 20, max_bytes >> 20
        raise InputError(f"{name} has {size_mib} MiB, over the limit of {limit_mib} MiB")


def check_row_count(path: Path, count: int, unit: str = "lines") -> None:
    """Raise `InputError` if the `count` of an annotation file's `unit` exceeds the limit."""
    if count > MAX_ANNOTATION_ROWS:
        raise InputError(f"{path} has {count:,} {unit}, over the limit of {MAX_ANNOTATION_ROWS:,}")


def read_file(path: Path, max_bytes: int) -> bytes:
    """Return a file's content. Its size is checked before it is read."""
    check_byte_count(path, path.stat().st_size, max_bytes)
    return path.read_bytes()
