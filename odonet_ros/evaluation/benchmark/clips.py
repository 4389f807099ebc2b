"""Real images in memory, at any resolution and in any of the encodings that cameras send."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np

from odonet_ros.evaluation.benchmark.timing import EncodedClip
from odonet_ros.evaluation.sequences import Sequence
from odonet_ros.geometry import Box
from odonet_ros.io.encodings import StreamConverter
from odonet_ros.io.source_types import TimedImage

SIZES = {"480p": (854, 480), "720p": (1280, 720), "1080p": (1920, 1080), "4K": (3840, 2160)}


@dataclass(frozen=True)
class VideoClip:
    """The target's first box in pixels, BGR images, and their stamps in seconds."""

    box: Box
    images: list[np.ndarray]
    stamps: list[float]

    @classmethod
    def from_sequence(cls, sequence: Sequence, frame_count: int) -> "VideoClip":
        """Decode the first `frame_count` frames."""
        images, ground_truth = zip(*islice(sequence.iter_frames(), frame_count), strict=True)
        stamps = [image.stamp for image in images]
        return cls(Box(*ground_truth[0].tolist()), [image.bgr for image in images], stamps)

    def resize_images(self, size: tuple[int, int]) -> "VideoClip":
        """Return a copy at `size`, which is (width, height)."""
        height, width = self.images[0].shape[:2]
        box = self.box.scale_coordinates(size[0] / width, size[1] / height)
        return VideoClip(box, [cv2.resize(image, size) for image in self.images], self.stamps)

    def remove_target(self) -> "VideoClip":
        """Return a copy that is flipped and inverted after three frames, so nothing matches."""
        altered = [cv2.flip(255 - image, 0) for image in self.images[3:]]
        return VideoClip(self.box, self.images[:3] + altered, self.stamps)

    def encode_images(self, encoding: str = "raw", frame_count: int | None = None) -> EncodedClip:
        """Encode the first `frame_count` images, or all. `encoding` is a key of `ENCODINGS`."""
        messages = map(ENCODINGS[encoding], self.images[:frame_count])
        pairs = zip(messages, self.stamps, strict=False)
        converter = StreamConverter()  # one per stream, as in the node
        return EncodedClip(self.box, [partial(_decode_message, converter, *pair) for pair in pairs])


def _decode_message(converter: StreamConverter, message: Any, stamp: float) -> TimedImage:
    return TimedImage(converter.convert_message(message), stamp)


def _create_message(pixels: np.ndarray, encoding: str) -> Any:
    height, width, channels = pixels.shape
    sizes = {"width": width, "height": height, "step": width * channels}
    return SimpleNamespace(encoding=encoding, data=pixels, **sizes)


def _encode_yuyv(bgr: np.ndarray) -> Any:
    yuv = cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV)
    chroma = yuv[:, ::2, 1:].reshape(len(yuv), -1)
    return _create_message(np.dstack([yuv[..., 0], chroma]), "yuyv")


ENCODINGS: dict[str, Callable[[np.ndarray], Any]] = {
    "raw": lambda bgr: _create_message(bgr, "bgr8"),
    "YUV": _encode_yuyv,
    "JPEG": lambda bgr: SimpleNamespace(format="jpeg", data=cv2.imencode(".jpg", bgr)[1]),
}
