"""Synthesising a crop's box, mask and click labels from the target's alpha map."""

from typing import NamedTuple

import cv2
import numpy as np

from odonet_ros.geometry import Box

_MASK_STRIDE = 4
_OUTER_BOX_SCALE = 1.15
_INNER_BOX_SCALE = 0.3


class BoxStyle(NamedTuple):
    """A user's convention for boxes: tight, with a margin, or excluding thin parts such as limbs.

    The network must infer the style from the first box and reproduce it in later frames.
    """

    trim_fraction: float
    """The fraction of the object's area that may lie beyond each edge of the box."""
    margins: np.ndarray
    """Left, top, right and bottom, in fractions of the box's width and height."""

    @classmethod
    def sample_style(cls, rng: np.random.Generator, has_mask: bool) -> "BoxStyle":
        """Return a random style. Without a mask, the style leaves the labelled box unchanged."""
        trim_fraction = rng.uniform(0.01, 0.07) * (rng.random() < 0.35)
        margins = rng.uniform(0, 0.15) * (rng.random() < 0.3) + rng.normal(0, 0.02, 4)
        return cls(trim_fraction * has_mask, margins * has_mask)

    def compute_box(self, alpha: np.ndarray) -> Box | None:
        """Return the box in crop fractions, or None if the object is outside the crop."""
        if not (bounds := Box.from_mask(alpha > 0.5)):
            return None
        low, high = np.reshape(bounds.corners, (2, 2)).astype(float)
        if self.trim_fraction:
            # Quantiles exclude thin parts; the expansion restores the extent of a solid body.
            start, end = np.transpose([self._compute_extent(alpha.sum(axis)) for axis in (0, 1)])
            expansion = 1.4 * self.trim_fraction * (end - start)
            low, high = np.maximum(low, start - expansion), np.minimum(high, end + expansion)
        corners = np.r_[low, high] + np.r_[low - high, high - low] * self.margins
        return Box.from_corners(*(corners / len(alpha)).tolist())

    def _compute_extent(self, mass: np.ndarray) -> np.ndarray:
        quantiles = self.trim_fraction, 1 - self.trim_fraction
        return np.interp(quantiles, np.r_[0, mass.cumsum()] / mass.sum(), np.arange(len(mass) + 1))


def build_mask_label(visible_alpha: np.ndarray, box: Box, has_mask: bool) -> np.ndarray:
    """Return each mask pixel's target coverage, at a quarter of the crop's resolution.

    Undetermined pixels are NaN. With a mask, those are the object's parts outside `box`; without
    one, they are all of `box` except its centre.
    """
    side = len(visible_alpha) // _MASK_STRIDE
    label = cv2.resize(visible_alpha, (side, side), interpolation=cv2.INTER_AREA)

    def is_within(factor: float) -> np.ndarray:
        centres = (np.arange(side) + 0.5) / side
        x, y = abs(centres - box.centre[0]) / box.w, abs(centres - box.centre[1]) / box.h
        return np.maximum(x, y[:, None]) < factor / 2

    if has_mask:
        is_ignored = (label > 0) & ~is_within(_OUTER_BOX_SCALE)
    else:
        is_ignored = is_within(_OUTER_BOX_SCALE) & ~is_within(_INNER_BOX_SCALE)
    return np.where(is_ignored, np.float32(np.nan), label)


def sample_click(visible_alpha: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return an (x, y) point well inside the object, in crop fractions."""
    distance = cv2.distanceTransform((visible_alpha > 0.5).view(np.uint8), cv2.DIST_L1, 3)
    row_and_column = rng.choice(np.argwhere(distance >= distance.max() / 2))
    return np.asarray((row_and_column[::-1] + 0.5) / len(visible_alpha), np.float32)
