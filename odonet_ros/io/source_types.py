"""The types that every image source produces."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from odonet_ros.geometry.camera import Camera
from odonet_ros.io.frame import Frame


class Origin(NamedTuple):
    """The header and recording time of an image that was read from a bag."""

    stamp_ns: int
    frame_id: str
    recorded_ns: int


class TimedImage(NamedTuple):
    """A frame with its timestamp and, for a bag, its calibration and origin."""

    frame: Frame
    stamp: float
    """In seconds: the header stamp for a bag, otherwise the time since the first image.

    It is a `Stamp` if its uncertainty is known.
    """
    camera: Camera | None = None
    origin: Origin | None = None
    skipped: int = 0
    """The number of undecodable images immediately before this one."""
    pixel_aspect_ratio: float = 1.0
    """The width of a pixel divided by its height, as a video declares it."""

    @property
    def bgr(self) -> np.ndarray:
        return self.frame.to_bgr()


@dataclass(frozen=True)
class Source:
    """An open image source, which can be iterated once."""

    images: Iterator[TimedImage]
    fps: float
    length: int | None
    """The declared number of images, or None if it is unknown."""
