"""Scenarios: a sequence played in full, or with synthetic occlusion, scene change or rotation."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import islice
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from odonet_ros.evaluation.sequences import Sequence
from odonet_ros.geometry import Box
from odonet_ros.io import Frame
from odonet_ros.io.image_files import decode_image
from odonet_ros.io.source_types import TimedImage

NO_BOX = np.full(4, np.nan)
REDETECTION_TIMEOUT_S = 1.0
_WARM_UP_S = 2.0
_OCCLUDER_SCALE = 1.4


class Phase(IntEnum):
    """The part of a scenario that a frame belongs to."""

    UNMODIFIED = 0
    ABSENT = 1
    REAPPEARED = 2
    UNLABELLED = 3


class Sample(NamedTuple):
    """One frame of a scenario."""

    image: TimedImage
    ground_truth: np.ndarray
    """(x, y, w, h) in image pixels; NaN if the target is absent or the frame is unlabelled."""
    phase: Phase = Phase.UNMODIFIED


class Scenario(Protocol):
    def generate_samples(self, sequence: Sequence) -> Iterator[Sample]:
        """Yield frames, the first with the initial box; yield none if `sequence` is unsuitable."""
        ...


@dataclass(frozen=True)
class Playback:
    """The complete sequence, optionally subsampled, converted to greyscale or JPEG-compressed."""

    stride: int = 1
    greyscale: bool = False
    jpeg_quality: int | None = None

    def generate_samples(self, sequence: Sequence) -> Iterator[Sample]:
        for image, box in islice(sequence.iter_frames(), 0, None, self.stride):
            if self.greyscale:
                image = image._replace(
                    frame=Frame.from_image(cv2.cvtColor(image.bgr, cv2.COLOR_BGR2GRAY))
                )
            if quality := self.jpeg_quality:
                _, jpeg = cv2.imencode(".jpg", image.bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])
                image = image._replace(frame=Frame(decode_image(jpeg, sequence.name)))
            yield Sample(image, NO_BOX, Phase.UNLABELLED) if box is None else Sample(image, box)


@dataclass(frozen=True)
class SyntheticOcclusion:
    """Background occludes the target for 1 s to `max_duration_s`. Distractors remain visible."""

    seed: int
    displaced: bool
    """Whether the image is shifted cyclically mid-occlusion, so the target reappears anywhere."""
    max_duration_s: float = 5.0

    def generate_samples(self, sequence: Sequence) -> Iterator[Sample]:
        rng = np.random.default_rng([self.seed, zlib.crc32(sequence.name.encode())])
        labels = sequence.load_labels()
        if labels.frames is not None or labels.stamps is not None:
            return
        boxes = labels.boxes[np.isfinite(labels.boxes).all(1).argmax() :]
        if not (schedule := self._draw_schedule(boxes, sequence.open_images().fps, rng)):
            return
        start, onset, reappearance, stop = schedule
        direction, shift = int(rng.choice([-1, 1])), np.zeros(2, int)
        samples = islice(Playback().generate_samples(sequence), start, stop)
        for index, (image, box, _) in enumerate(samples, start):
            bgr, phase = image.bgr, Phase((index >= onset) + (index >= reappearance))
            if phase is Phase.ABSENT:
                bgr, box = _occlude_box(bgr, box, direction), NO_BOX
            if self.displaced and index == (onset + reappearance) // 2:
                shift = _draw_shift(boxes[reappearance:stop], bgr, rng)
            frame = Frame(np.roll(bgr, shift.tolist(), (1, 0)))
            yield Sample(TimedImage(frame, image.stamp), box + np.r_[shift, 0, 0], phase)

    def _draw_schedule(self, boxes: np.ndarray, fps: float, rng: np.random.Generator) -> list[int]:
        """Return the frame indices of start, occlusion onset, reappearance and stop, or []."""
        visible = np.isfinite(boxes).all(1)
        margin_s = (len(visible) - 2) / fps - REDETECTION_TIMEOUT_S - 1
        warm_up_s = min(_WARM_UP_S, margin_s / 2)
        for _ in range(100 if margin_s > 0 else 0):
            occlusion_s = rng.uniform(1, min(self.max_duration_s, 1 + margin_s - warm_up_s))
            durations_s = np.array([0, warm_up_s, occlusion_s, REDETECTION_TIMEOUT_S])
            indices = np.cumsum(np.rint(durations_s * fps)).astype(int)
            indices += rng.integers(max(len(visible) - indices[-1], 0) + 1)
            start, onset, reappearance, stop = indices
            if start < onset and visible[start:onset].all() and visible[reappearance:stop].all():
                return list(map(int, indices))
        return []


@dataclass(frozen=True)
class SceneChange:
    """After the warm-up, the video continues with `next_sequence`; the target never reappears."""

    next_sequence: Sequence
    max_duration_s: float = 5.0

    def generate_samples(self, sequence: Sequence) -> Iterator[Sample]:
        fps = sequence.open_images().fps
        for sample in islice(Playback().generate_samples(sequence), round(_WARM_UP_S * fps)):
            yield sample
        # The second scene takes the size and frame rate of the first, as from a single camera.
        size, start_s = (sample.image.frame.width, sample.image.frame.height), sample.image.stamp
        images = islice(self.next_sequence.open_images().images, round(self.max_duration_s * fps))
        for index, image in enumerate(images, 1):
            bgr = cv2.resize(image.bgr, size, interpolation=cv2.INTER_AREA)
            yield Sample(TimedImage(Frame(bgr), start_s + index / fps), NO_BOX, Phase.ABSENT)


@dataclass(frozen=True)
class CameraRotation:
    """A camera with a 60° field of view pans, tilts and rolls over the static first frame."""

    duration_s: float = 1.5
    fps: float = 30.0

    def generate_samples(self, sequence: Sequence) -> Iterator[Sample]:
        first_sample = next(Playback().generate_samples(sequence))
        bgr, box = first_sample.image.bgr, Box(*first_sample.ground_truth)
        height, width = bgr.shape[:2]
        focal_px = 0.87 * width
        intrinsics = np.array([[focal_px, 0, width / 2], [0, focal_px, height / 2], [0, 0, 1]])
        # The rotation moves the target towards the image centre, so that it remains visible.
        sign_x, sign_y = np.sign(np.subtract((width / 2, height / 2), box.centre) + 1e-3)
        rate_rad_s = np.radians([-3 * sign_y, 12 * sign_x, 8])
        for stamp in np.arange(0, self.duration_s, 1 / self.fps).tolist():
            rotation, _ = cv2.Rodrigues(rate_rad_s * (stamp + 0.1 * np.sin(6 * stamp)))
            homography = intrinsics @ rotation @ np.linalg.inv(intrinsics)
            frame = Frame(cv2.warpPerspective(bgr, homography, (width, height)))
            x, y, depth = homography @ (*box.centre, 1)
            warped_box = Box.from_centre(x / depth, y / depth, box.w, box.h)
            yield Sample(TimedImage(frame, stamp), np.array(warped_box))


def _occlude_box(bgr: np.ndarray, box: np.ndarray, direction: int) -> np.ndarray:
    """Overwrite `box` with the background to its left (`direction` -1) or right (+1)."""
    if np.isnan(box).any():
        return bgr
    height, width = bgr.shape[:2]
    region = (
        Box(*box.tolist()).scale_size(_OCCLUDER_SCALE, _OCCLUDER_SCALE).clip_to_image(width, height)
    )
    if region is None:
        return bgr
    left, top, right, bottom = map(round, region.corners)
    offset = direction * (right - left)
    offset = offset if left + offset >= 0 and right + offset <= width else -offset
    patch = bgr[top:bottom].take(np.arange(left, right) + offset, axis=1, mode="wrap")
    # Feather the edges; otherwise the patch would be a distinct object that can be tracked.
    axes = (np.linspace(-1, 1, length) for length in patch.shape[:2])
    ramps = (np.interp(axis, [-1, -0.8, 0.8, 1], [0, 1, 1, 0]) for axis in axes)
    alpha = np.outer(*ramps).astype(np.float32)
    occluded, slices = bgr.copy(), np.s_[top:bottom, left:right]
    occluded[slices] = cv2.blendLinear(patch, bgr[slices], alpha, 1 - alpha)
    return occluded


def _draw_shift(boxes: np.ndarray, bgr: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a random (x, y) shift in pixels that keeps all (N, 4) `boxes` inside the image."""
    min_shift = -boxes[:, :2].min(0)
    max_shift = bgr.shape[1::-1] - (boxes[:, :2] + boxes[:, 2:]).max(0)
    return np.rint(rng.uniform(min_shift, np.maximum(max_shift, min_shift))).astype(int)
