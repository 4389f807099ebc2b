"""Back-projection of pixels to bearings for a calibrated camera."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from odonet_ros.errors import InputError
from odonet_ros.geometry.distortion import Distortion

_MAX_APPENDED_ROWS = 8  # a thermal core's telemetry, or a codec's padding of 1080 rows to 1088


@dataclass(frozen=True)
class Camera:
    """Intrinsic calibration. Each pair is (x, y), in the coordinates of `Box` before binning."""

    size: np.ndarray
    """Width and height of the calibrated image."""
    focal_px: np.ndarray
    centre_px: np.ndarray
    """The principal point."""
    distortion: Distortion = field(default_factory=Distortion)
    binning: tuple[int, int] = (1, 1)

    @classmethod
    def from_info(cls, info: Any, rectified: bool) -> Camera:
        """Convert a `sensor_msgs/CameraInfo`. Raise `InputError` if it has no valid calibration."""
        is_raw, roi = not rectified and info.k[0] > 0, info.roi
        matrix = np.reshape(info.k, (3, 3)) if is_raw else np.reshape(info.p, (3, 4))
        coefficients = list(info.d) if is_raw else []
        focal, centre = matrix[[0, 1], [0, 1]], matrix[:2, 2]
        size = np.array([roi.width or info.width, roi.height or info.height])
        if not (np.isfinite([*focal, *centre, *coefficients]).all() and min(*focal, *size) >= 1):
            raise InputError(
                "camera_info has no calibration: expected finite values, with focal length and "
                f"size at least 1 px; got focal length {focal}, size {size}"
            )
        distortion = Distortion.from_model(info.distortion_model if is_raw else "", coefficients)
        # Pixel centres are at integer coordinates in ROS, and at half-integers in `Box`.
        centre = centre + 0.5 - (roi.x_offset, roi.y_offset)
        binning = getattr(info, "binning_x", 0) or 1, getattr(info, "binning_y", 0) or 1
        return cls(size, focal, centre, distortion, binning)

    @classmethod
    def from_field_of_view(
        cls, degrees: float, width: int, height: int, pixel_aspect_ratio: float = 1.0
    ) -> Camera:
        """Create a pinhole camera without distortion from its horizontal field of view.

        `pixel_aspect_ratio` is a pixel's width over its height, such as 64/45 for widescreen PAL.
        """
        if not 0 < degrees < 180:
            raise InputError(f"field of view must be between 0 and 180 degrees; got {degrees}")
        if not 0 < pixel_aspect_ratio < math.inf:
            raise InputError(
                f"pixel_aspect_ratio must be finite and above 0; got {pixel_aspect_ratio}"
            )
        size, focal_px = np.array([width, height]), width / 2 / math.tan(math.radians(degrees / 2))
        return cls(size, np.array([focal_px, focal_px * pixel_aspect_ratio]), size / 2)

    def compute_bearing(
        self, pixel: tuple[float, float], image_size: tuple[int, int]
    ) -> np.ndarray | None:
        """Return the unit vector of `pixel` in the optical frame: x right, y down, z forward.

        The image may be a binned or scaled copy of the calibrated one. Return None if its aspect
        ratio differs otherwise, or if the distortion model cannot be inverted at `pixel`.
        """
        if not (scale := self._find_scale(*image_size)):
            return None
        axes = zip(pixel, scale, self.centre_px.tolist(), self.focal_px.tolist(), strict=True)
        x, y = ((value * factor - centre) / focal for value, factor, centre, focal in axes)
        return self.distortion.compute_ray(complex(x, y))

    def _find_scale(self, width: int, height: int) -> tuple[float, float] | None:
        """Return the calibrated pixels in one pixel of an image of this size, along x and y."""
        full_width, full_height = self.size.tolist()
        # Some drivers declare the binning although the calibration already includes it.
        for x_binning, y_binning in (self.binning, (1, 1)):
            appended_rows = height - full_height // y_binning
            if width == full_width // x_binning and 0 <= appended_rows <= _MAX_APPENDED_ROWS:
                return x_binning, y_binning
            x_scale, y_scale = full_width / width, full_height / height
            if math.isclose(x_scale / x_binning, y_scale / y_binning, rel_tol=0.01):
                return x_scale, y_scale
        return None
