"""Axis-aligned boxes and square crop regions.

Image coordinates are in pixels, with x to the right and y down. The first pixel spans 0 to 1, so
its centre is at 0.5. Crop coordinates are normalised: the crop spans 0 to 1.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from odonet_ros.errors import InputError


class Box(NamedTuple):
    """Left, top, width and height."""

    x: float
    y: float
    w: float
    h: float

    @classmethod
    def from_centre(cls, centre_x: float, centre_y: float, w: float, h: float) -> Box:
        """Create a box from its centre, width and height."""
        return cls(centre_x - w / 2, centre_y - h / 2, w, h)

    @classmethod
    def from_corners(cls, left: float, top: float, right: float, bottom: float) -> Box:
        """Create a box from its edges; `right` and `bottom` are exclusive."""
        return cls(left, top, right - left, bottom - top)

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> Box | None:
        """Return the bounding box of an `(H, W)` mask's non-zero pixels, or None if it is empty."""
        xs, ys = np.flatnonzero(mask.any(0)).tolist(), np.flatnonzero(mask.any(1)).tolist()
        return cls.from_corners(xs[0], ys[0], xs[-1] + 1, ys[-1] + 1) if ys else None

    @classmethod
    def parse_xywh(cls, value: str | Iterable[float]) -> Box:
        """Validate user input: four numbers, or the text `x,y,w,h`. Reject an empty box."""
        numbers = re.findall(r"[^\s,;()\[\]]+", value) if isinstance(value, str) else value
        try:
            box = cls(*map(float, numbers))
        except (TypeError, ValueError):
            raise InputError(f"box must be four numbers, x,y,w,h; got {value!r}") from None
        if not all(map(math.isfinite, box)):
            raise InputError(f"box {box} has a number that is not finite")
        if box.w <= 0 or box.h <= 0:
            raise InputError(f"box {box} is empty: its width and height must be above 0")
        return box

    @property
    def centre(self) -> tuple[float, float]:
        return self.x + self.w / 2, self.y + self.h / 2

    @property
    def corners(self) -> tuple[float, float, float, float]:
        """Left, top, right and bottom."""
        return self.x, self.y, self.x + self.w, self.y + self.h

    @property
    def size(self) -> float:
        """The geometric mean of width and height."""
        return math.sqrt(self.w * self.h)

    def scale_coordinates(self, x_factor: float, y_factor: float) -> Box:
        """Return the corresponding box in an image that was resized by these factors."""
        return Box(self.x * x_factor, self.y * y_factor, self.w * x_factor, self.h * y_factor)

    def scale_size(self, x_factor: float, y_factor: float) -> Box:
        """Return a box with the same centre, and width and height multiplied by these factors."""
        return Box.from_centre(*self.centre, self.w * x_factor, self.h * y_factor)

    def clip_to_image(self, width: float, height: float) -> Box | None:
        """Return the intersection with the image, or None if a side is shorter than one pixel."""
        left, top, right, bottom = self.corners
        box = Box.from_corners(max(left, 0), max(top, 0), min(right, width), min(bottom, height))
        return box if min(box.w, box.h) >= 1 else None

    def require_inside(self, width: int, height: int) -> Box:
        """Like `clip_to_image`, but raise `InputError` instead of returning None."""
        if box := self.clip_to_image(width, height):
            return box
        raise InputError(f"box {self} covers no whole pixel of the {width}x{height} image")

    def clamp_to_image(self, width: float, height: float, min_side: float) -> Box:
        """Clip to the image, extending right and down to keep each side at least `min_side`."""
        left, top, right, bottom = self.corners
        left, top = max(0.0, min(left, width - min_side)), max(0.0, min(top, height - min_side))
        right, bottom = min(right, width), min(bottom, height)
        return Box(left, top, max(min_side, right - left), max(min_side, bottom - top))

    def __str__(self) -> str:
        return ",".join(f"{value:g}" for value in self)


class CropRegion(NamedTuple):
    """A square template or search region in integer pixels. It may extend outside the image."""

    left: int
    top: int
    side: int

    @classmethod
    def from_box(cls, box: Box, side: float) -> CropRegion:
        """Create the region centred on `box`, with `side` rounded up to an integer."""
        side = math.ceil(side)
        centre_x, centre_y = box.centre
        return cls(round(centre_x - side / 2), round(centre_y - side / 2), side)

    def to_crop(self, box: Box) -> Box:
        """Convert a box from image coordinates to crop coordinates."""
        translated = Box(box.x - self.left, box.y - self.top, box.w, box.h)
        return translated.scale_coordinates(1 / self.side, 1 / self.side)

    def to_image(self, box: Box) -> Box:
        """Convert a box from crop coordinates to image coordinates."""
        x, y, w, h = box.scale_coordinates(self.side, self.side)
        return Box(x + self.left, y + self.top, w, h)

    def to_centred_crop(self, box: Box, crop_px: int) -> Box:
        """`to_crop` as in the ODONet reference: exactly centred, normalised by `crop_px - 1`."""
        scale = crop_px / self.side / (crop_px - 1)
        return Box.from_centre(0.5, 0.5, box.w * scale, box.h * scale)


def compute_iou(first: ArrayLike, second: ArrayLike) -> np.ndarray:
    """Return the intersection over union of `(..., 4)` boxes; 0 where either is NaN or empty."""
    if isinstance(first, Box) and isinstance(second, Box):
        return np.array(_compute_scalar_iou(first, second))[()]
    a, b = np.asarray(first, np.float64), np.asarray(second, np.float64)
    top_left = np.maximum(a[..., :2], b[..., :2])
    bottom_right = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:])
    intersection = np.maximum(bottom_right - top_left, 0).prod(-1)
    union = a[..., 2:].prod(-1) + b[..., 2:].prod(-1) - intersection
    return np.minimum(np.nan_to_num(intersection / np.maximum(union, 1e-12)), 1)


def _compute_scalar_iou(a: Box, b: Box) -> float:
    """The same result as with arrays, in a tenth of the time. The tracker compares many pairs."""
    width = min(a.x + a.w, b.x + b.w) - max(a.x, b.x)
    height = min(a.y + a.h, b.y + b.h) - max(a.y, b.y)
    if not (width > 0 and height > 0 and math.isfinite(sum(a) + sum(b))):
        return 0.0
    return min(width * height / max(a.w * a.h + b.w * b.h - width * height, 1e-12), 1.0)
