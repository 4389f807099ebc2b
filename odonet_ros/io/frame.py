"""An image in its native encoding. Only the requested region is converted to BGR."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from odonet_ros.errors import InputError
from odonet_ros.geometry import CropRegion
from odonet_ros.limits import check_image_size

_MAX_PADDED_SIDE_PX = 1500  # padding a close target's region would take hundreds of megabytes
_CONVERSION_CODES = {1: cv2.COLOR_GRAY2BGR, 3: None, 4: cv2.COLOR_BGRA2BGR}  # by channel count


@dataclass(frozen=True)
class Frame:
    """A view of an image buffer, with the function that converts it to 8-bit BGR."""

    pixels: np.ndarray
    """`(H, W)` or `(H, W, C)`."""
    converter: Callable[..., np.ndarray] = np.asarray
    """Converts a slice of `pixels`, and of `chroma`, that starts at an even row and column."""
    block_shape: tuple[int, int] = (1, 1)
    """Rows and columns of the encoding's repeating pattern, such as (2, 2) for Bayer."""
    chroma: tuple[np.ndarray, ...] = ()
    """Additional planes, at half the resolution."""

    def __post_init__(self) -> None:
        check_image_size(self.width, self.height)

    @classmethod
    def from_image(cls, image: Frame | np.ndarray) -> Frame:
        """Wrap an 8-bit BGR, BGRA or grey array without copying. A `Frame` is returned as is."""
        if isinstance(image, Frame):
            return image
        image = np.asarray(image)
        channel_count = image.shape[2] if image.ndim == 3 else 1
        has_valid_shape = image.size and image.ndim in (2, 3) and channel_count in _CONVERSION_CODES
        if image.dtype != np.uint8 or not has_valid_shape:
            raise InputError(f"expected an 8-bit BGR or grey image, got {image.dtype}{image.shape}")
        return cls(image, create_converter(_CONVERSION_CODES[channel_count]))

    @property
    def width(self) -> int:
        return int(self.pixels.shape[1])

    @property
    def height(self) -> int:
        return int(self.pixels.shape[0])

    def to_bgr(self) -> np.ndarray:
        """Return `(H, W, 3)` BGR. It may share memory with the source: copy it before drawing."""
        return self.converter(self.pixels, *self.chroma)

    def slice_region(self, top: int, bottom: int, left: int = 0, right: int | None = None) -> Frame:
        """Return a view of a rectangle. All bounds must be even pixel indices."""
        chroma_slices = slice(top // 2, bottom // 2), slice(left // 2, right and right // 2)
        chroma = tuple(plane[chroma_slices] for plane in self.chroma)
        return replace(self, pixels=self.pixels[top:bottom, left:right], chroma=chroma)

    def copy(self) -> Frame:
        """Return a deep copy, which stays valid when the camera reuses its buffer."""
        return replace(self, pixels=self.pixels.copy(), chroma=tuple(map(np.copy, self.chroma)))

    def crop_rgb(self, region: CropRegion, crop_px: int, fill: tuple[int, int, int]) -> np.ndarray:
        """Return `region` as `(crop_px, crop_px, 3)` RGB, padded with the RGB colour `fill`.

        The result is byte-identical to the crops on which the published checkpoints were trained:
        pad, then resize, with the image's last row and column treated as padding. A very large
        region is sampled at the same positions without padding, which differs only in rounding.
        """
        left, top, side = region
        x0, x1 = max(left, 0), min(left + side, self.width - 1)
        y0, y1 = max(top, 0), min(top + side, self.height - 1)
        if x0 >= x1 or y0 >= y1:
            return np.full((crop_px, crop_px, 3), fill, np.uint8)
        # Align to complete blocks, and include the neighbours that demosaicing interpolates from.
        x, y = (max(edge - edge % 2 - 2, 0) for edge in (x0, y0))
        aligned = self.slice_region(y, y1 + y1 % 2 + 2, x, x1 + x1 % 2 + 2).to_bgr()
        crop = aligned[y0 - y : y1 - y, x0 - x : x1 - x]
        padding = y0 - top, top + side - y1, x0 - left, left + side - x1
        if any(padding) and side > _MAX_PADDED_SIDE_PX:
            scale = crop_px / side
            translation = (np.array([x0 - left, y0 - top]) + 0.5) * scale - 0.5
            matrix = np.c_[scale * np.eye(2), translation]
            crop = cv2.warpAffine(crop, matrix, (crop_px, crop_px), borderValue=fill[::-1])
        elif any(padding):
            crop = cv2.copyMakeBorder(crop, *padding, cv2.BORDER_CONSTANT, value=fill[::-1])
        return cv2.cvtColor(_resize_array(crop, (crop_px, crop_px)), cv2.COLOR_BGR2RGB)

    def resize_bgr(self, width: int, height: int) -> np.ndarray:
        """Return a `(height, width, 3)` BGR thumbnail, in time independent of the image size."""
        block_height, block_width = self.block_shape
        row_count, column_count = self.height // block_height, self.width // block_width
        blocks = self.pixels[: row_count * block_height, : column_count * block_width]
        blocks = blocks.reshape(row_count, block_height, column_count, -1)
        # Resample complete blocks to twice the output size, which preserves the encoding.
        size = 2 * width // block_width, 2 * height // block_height
        planes = [_resize_array(blocks[:, i], size) for i in range(block_height)]
        rows = np.stack(planes, axis=1) if block_height > 1 else planes[0]  # stacking copies
        chroma = (_resize_array(plane, (width, height)) for plane in self.chroma)
        oversampled = self.converter(rows.reshape(2 * height, 2 * width, -1), *chroma)
        return cv2.resize(oversampled, (width, height), interpolation=cv2.INTER_AREA)


def create_converter(opencv_code: int | None) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that applies a `cv2.COLOR_*` conversion, or the identity for None."""
    if opencv_code is None:
        return np.asarray
    return partial(cv2.cvtColor, code=opencv_code)


def _resize_array(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    is_single_pixel = pixels.shape[:2] == (1, 1)  # OpenCV 4.5 fails on this shape
    return cv2.resize(pixels.repeat(2, axis=1) if is_single_pixel else pixels, size)
