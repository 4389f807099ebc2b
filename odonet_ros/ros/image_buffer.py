"""A buffer of recent images, so that a target can be selected on a past image."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

from odonet_ros.errors import InputError

_DURATION_S = 2.0
_MAX_BYTES, _MAX_IMAGES = 128 * 2**20, 120
_STAMP_TOLERANCE_S = 0.25
_MIN_STRIDE_S = 0.06
_MAX_STEP_S = 2.0  # after a longer time step, the tracker discards its motion estimate


class ReceivedImage(NamedTuple):
    message: Any
    """An `Image` or `CompressedImage`, not yet decoded."""
    stamp: float
    """In seconds on the camera's clock, corrected if the header's stamp does not advance."""
    received_s: float
    """On the monotonic clock."""


class ImageBuffer:
    """Safe for one writer and many readers, because the list is replaced and never mutated."""

    def __init__(self, max_bytes: int = _MAX_BYTES) -> None:
        self.replay_stamp: float | None = None
        """If set, later images do not expire until `replay_images` has passed them."""
        self._images: list[ReceivedImage] = []
        self._max_bytes, self._is_retaining = max_bytes, False

    def add_image(self, image: ReceivedImage) -> None:
        """Append `image`, and evict images that are too old, not older, or over the limits."""
        # Read in this order: a selection sets `replay_stamp` before it stops retaining.
        retained_stamp = -math.inf if self._is_retaining else self.replay_stamp
        min_stamp = image.stamp - _DURATION_S
        min_stamp = min_stamp if retained_stamp is None else min(min_stamp, retained_stamp)
        images = [old for old in self._images if min_stamp <= old.stamp < image.stamp]
        images.append(image)
        # Evict where the stamps are densest, which preserves the buffered duration.
        while len(images) > 1 and self._exceeds_limits(images):
            gaps_s = {
                i: images[i + 1].stamp - images[i - 1].stamp for i in range(1, len(images) - 1)
            }
            del images[min(gaps_s, key=gaps_s.__getitem__, default=0)]
        self._images = images

    @contextmanager
    def retain_images(self) -> Iterator[None]:
        """Suspend eviction by age, for one thread at a time. The size limits still apply."""
        self._is_retaining = True
        try:
            yield
        finally:
            self._is_retaining = False

    def contains_stamp(self, stamp: float) -> bool:
        return any(abs(image.stamp - stamp) <= _STAMP_TOLERANCE_S for image in self._images)

    def find_nearest(self, stamp: float) -> ReceivedImage:
        """Raise `InputError` if `stamp` is out of range. The buffer must not be empty."""
        images = self._images
        first, last = images[0].stamp, images[-1].stamp
        if not first - _STAMP_TOLERANCE_S <= stamp <= last + _STAMP_TOLERANCE_S:
            raise InputError(
                f"no image of time {stamp:.3f} is buffered, only from {first:.3f} to {last:.3f}"
            )
        return min(images, key=lambda image: abs(image.stamp - stamp))

    def replay_images(self) -> Iterator[ReceivedImage]:
        """Yield a subsample of the images after `replay_stamp`, except the latest, and unset it.

        The stride grows until the replay runs at twice the camera's speed, however slow the
        consumer is. It starts short, because a new track has no velocity estimate. Raise
        `InputError` if a time step would exceed `_MAX_STEP_S`.
        """
        assert self.replay_stamp is not None
        stamp, stride_s, initial_stamp = self.replay_stamp, _MIN_STRIDE_S, self._images[-1].stamp
        try:
            for step_count in count(1):
                image = next((i for i in self._images[:-1] if i.stamp > stamp + stride_s), None)
                if image is None:
                    return
                if (step_s := image.stamp - stamp) > _MAX_STEP_S:
                    raise InputError(
                        "the tracker cannot catch up with the camera: expected a time step of at "
                        f"most {_MAX_STEP_S:g} s; got {step_s:.1f} s; select the target again"
                    )
                stamp = self.replay_stamp = image.stamp
                yield image
                mean_duration_s = (self._images[-1].stamp - initial_stamp) / step_count
                stride_s = max(2 * min(stride_s, mean_duration_s), _MIN_STRIDE_S)
        finally:
            self.replay_stamp = None

    def is_latest(self, image: ReceivedImage) -> bool:
        return image is self._images[-1]

    def _exceeds_limits(self, images: list[ReceivedImage]) -> bool:
        byte_count = sum(len(image.message.data) for image in images)
        return byte_count > self._max_bytes or len(images) > _MAX_IMAGES
