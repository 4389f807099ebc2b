"""A JPEG image that is decoded at half scale, for as long as that is enough for its readers."""

from functools import cache, partial

import cv2
import numpy as np

from odonet_ros.geometry import CropRegion
from odonet_ros.io.frame import Frame
from odonet_ros.io.image_files import decode_image

_REDUCTION = 2  # entropy decoding dominates at this scale, so a smaller one would save little


class JpegFrame(Frame):
    """Has the size and coordinates of the full image, which it decodes when a reader needs it."""

    def __init__(
        self, data: np.ndarray, name: str, size: tuple[int, int], start_reduced: bool
    ) -> None:
        """`size` is the header's (width, height). Raise `InputError` if `data` is corrupt."""
        self._size, self._is_reduced = size, start_reduced
        self._decode_full = cache(partial(decode_image, data.copy(), name))
        self._decoded = decode_image(data, name, halve=True) if start_reduced else self.pixels
        self.needs_full_scale = False
        """Whether any reader so far could not have used the half-scale image."""

    @property
    def pixels(self) -> np.ndarray:
        self.needs_full_scale = True
        return self._decode_full()

    @property
    def width(self) -> int:
        return self._size[0]

    @property
    def height(self) -> int:
        return self._size[1]

    def slice_region(self, top: int, bottom: int, left: int = 0, right: int | None = None) -> Frame:
        return Frame(self.pixels).slice_region(top, bottom, left, right)

    def copy(self) -> Frame:
        return self  # it owns its buffers

    def crop_rgb(self, region: CropRegion, crop_px: int, fill: tuple[int, int, int]) -> np.ndarray:
        if region.side < _REDUCTION * crop_px:
            return Frame(self.pixels).crop_rgb(region, crop_px, fill)
        if not self._is_reduced:
            return Frame(self._decoded).crop_rgb(region, crop_px, fill)
        step = region.side / crop_px / _REDUCTION
        left, top = (edge / _REDUCTION + step / 2 - 0.5 for edge in region[:2])
        matrix = np.array([[step, 0, left], [0, step, top]])
        flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, (crop_px, crop_px)
        bgr = cv2.warpAffine(self._decoded, matrix, size, flags=flags, borderValue=fill[::-1])
        return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)

    def resize_bgr(self, width: int, height: int) -> np.ndarray:
        is_small = _REDUCTION * width <= self.width and _REDUCTION * height <= self.height
        return Frame(self._decoded if is_small else self.pixels).resize_bgr(width, height)
