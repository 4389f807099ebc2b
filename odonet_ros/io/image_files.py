"""Listing and decoding image files."""

import io
import re
import warnings
from collections import Counter
from decimal import Decimal
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from odonet_ros import limits
from odonet_ros.errors import InputError
from odonet_ros.io.bit_depth import convert_to_8bit
from odonet_ros.io.frame import Frame

_PILLOW_FORMATS = "JPEG", "PNG", "BMP", "TIFF", "PPM", "WEBP"
_IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
_DECIMAL_PATTERN = re.compile(r"\d+(\.\d+)?")


def list_files(directory: Path) -> list[Path]:
    """Return all entries except dot files, in natural order: `2.png` before `10.png`."""

    def get_sort_key(path: Path) -> list[int | str]:
        tokens = re.split(r"(\d+)", path.name.casefold())
        return [int(token) if index % 2 else token for index, token in enumerate(tokens)]

    paths = sorted(path for path in directory.iterdir() if not path.name.startswith("."))
    return sorted(paths, key=get_sort_key)


def list_images(directory: Path) -> list[Path]:
    """Return the image files in natural order."""
    return [path for path in list_files(directory) if path.suffix.lower() in _IMAGE_SUFFIXES]


def list_frames(directory: Path) -> list[Path]:
    """Return the frames of an image sequence, in playback order."""
    return partition_images(directory)[0]


def partition_images(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return a sequence's frames in playback order, and its excluded images.

    If most images form a numbered series, one with a unique name pattern is excluded, since it
    is usually a thumbnail or a copy. A subdirectory `img`, as in OTB, takes precedence.
    """
    images = list_images(directory / "img" if (directory / "img").is_dir() else directory)
    patterns = {path: _DECIMAL_PATTERN.sub("0", path.stem.casefold()) for path in images}
    counts = Counter(patterns.values())
    has_series = max(counts.values(), default=0) > max(len(images) / 2, 2)
    is_excluded = {path: has_series and counts[patterns[path]] == 1 for path in images}
    frames = [path for path in images if not is_excluded[path]]
    return _sort_by_timestamp(frames), [path for path in images if is_excluded[path]]


def decode_image(
    data: np.ndarray, name: object, apply_orientation: bool = False, halve: bool = False
) -> np.ndarray:
    """Decode a file's bytes to `(H, W, 3)` 8-bit BGR, optionally applying the EXIF orientation.

    `halve` decodes at half the width and height, which is faster for a JPEG.
    """
    read_declared_size(data)
    flags = cv2.IMREAD_REDUCED_COLOR_2 if halve else cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
    flags |= 0 if apply_orientation else cv2.IMREAD_IGNORE_ORIENTATION
    try:
        image = cv2.imdecode(data, flags)
    except cv2.error:
        image = None
    if image is None:
        raise InputError(f"cannot decode {name} ({data.size} bytes) as an image")
    return Frame.from_image(convert_to_8bit(image)).to_bgr()


def read_image(path: Path, apply_orientation: bool = False) -> np.ndarray:
    """Read a file with `decode_image`."""
    data = np.frombuffer(limits.read_file(path, limits.MAX_IMAGE_BYTES), np.uint8)
    return decode_image(data, path, apply_orientation)


def read_declared_size(data: np.ndarray) -> tuple[int, int] | None:
    """Return the header's (width, height), if it is readable, and reject decompression bombs.

    Uses Pillow, because OpenCV cannot read only a header.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            size = Image.open(io.BytesIO(data.tobytes()), formats=_PILLOW_FORMATS).size
    except Image.DecompressionBombError:
        limit = limits.MAX_IMAGE_MEGAPIXELS
        raise InputError(f"image size is over the limit of {limit} megapixels") from None
    except Exception:  # corrupt, or a format that only OpenCV supports
        return None
    limits.check_image_size(*size)
    return size


def _sort_by_timestamp(paths: list[Path]) -> list[Path]:
    """If every name is a unique decimal number, sort numerically: `1.25` before `1.5`."""
    stamps = {Decimal(path.stem): path for path in paths if _DECIMAL_PATTERN.fullmatch(path.stem)}
    return [stamps[stamp] for stamp in sorted(stamps)] if len(stamps) == len(paths) else paths
