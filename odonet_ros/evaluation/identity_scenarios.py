"""Scenarios that provoke identity switches. Each modifies a clip from the start of a sequence.

Events are timed by progress through the clip: 0 on its first frame and 1 on its last.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

import cv2
import numpy as np

from odonet_ros.evaluation.scenarios import NO_BOX, Phase, Playback, Sample, Scenario
from odonet_ros.evaluation.sequences import Sequence
from odonet_ros.geometry import Box
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.io import Frame
from odonet_ros.io.source_types import TimedImage

_MIN_DURATION_S, _MAX_DURATION_S = 2.0, 6.0
_PAN_START, _EXIT, _RETURN_START, _RETURN_END = 0.25, 0.4, 0.7, 0.85
_ENTRY_START, _ENTRY_END = 0.42, 0.55
_MIN_VISIBLE_FRACTION = 0.25
_MIN_TEXT_WIDTH_PX = 30
_LIGHTNESS_SHIFT = 70  # of 255
_SEGMENTATION_SIZE_PX = 96
_FLOW_WIDTH_PX = 480


class _Clip(NamedTuple):
    """The frames from the initial box to the target's first absence, up to `_MAX_DURATION_S`."""

    sequence: Sequence
    boxes: np.ndarray
    """The (N, 4) ground truth."""

    @classmethod
    def from_sequence(cls, sequence: Sequence) -> _Clip | None:
        """Return None if the labels are sparse or the clip is shorter than `_MIN_DURATION_S`."""
        labels, fps = sequence.load_labels(), sequence.open_images().fps
        if labels.frames is not None or labels.stamps is not None:
            return None
        is_visible = np.isfinite(labels.boxes).all(1)
        start = int(is_visible.argmax())
        is_visible = is_visible[start : start + round(_MAX_DURATION_S * fps)]
        count = int(np.append(is_visible, False).argmin())
        is_long_enough = count >= max(_MIN_DURATION_S * fps, 10)
        return cls(sequence, labels.boxes[start : start + count]) if is_long_enough else None

    def get_index(self, progress: float) -> int:
        return round(progress * (len(self.boxes) - 1))

    def interpolate_keyframes(self, values_by_progress: dict[float, float]) -> np.ndarray:
        """Return a value per frame: linear between keyframes, and constant outside them."""
        indices = list(map(self.get_index, values_by_progress))
        return np.interp(np.arange(len(self.boxes)), indices, list(values_by_progress.values()))

    def iter_images(self) -> Iterator[TimedImage]:
        samples = islice(Playback().generate_samples(self.sequence), len(self.boxes))
        return (sample.image for sample in samples)


class _Pan(NamedTuple):
    """A viewport that pans left until the target has left its right edge, and later pans back."""

    clip: _Clip
    """Its boxes are mirrored if `is_mirrored`."""
    is_mirrored: bool
    right_edges: np.ndarray
    """The viewport's right edge on each frame, in pixels of the source image."""
    width: int

    @classmethod
    def from_sequence(cls, sequence: Sequence) -> _Pan | None:
        """Return None if the target's path leaves no space for a viewport beside it."""
        if not (clip := _Clip.from_sequence(sequence)):
            return None
        source_width, boxes = next(clip.iter_images()).frame.width, clip.boxes.copy()
        lefts, rights = boxes[:, 0].copy(), boxes[:, 0] + boxes[:, 2]
        pan_index, exit_index = clip.get_index(_PAN_START), clip.get_index(_EXIT)
        if is_mirrored := bool(lefts[exit_index:].min() < source_width - rights[exit_index:].max()):
            lefts, rights = source_width - rights, source_width - lefts
            boxes[:, 0] = lefts
        size = Box(*boxes[pan_index]).size
        exit_edge = lefts[exit_index:].min() - 0.2 * size
        if exit_edge < max(source_width / 5, 1.5 * boxes[pan_index, 2]):
            return None
        initial_edge, final_edge = (
            min(edges.max() + 3 * size, source_width)
            for edges in (rights[: pan_index + 1], rights[clip.get_index(_RETURN_END) :])
        )
        width = max(exit_edge, initial_edge - lefts[: pan_index + 1].min() + size / 2)
        edges = clip.interpolate_keyframes(
            {
                _PAN_START: initial_edge,
                _EXIT: exit_edge,
                _RETURN_START: exit_edge,
                _RETURN_END: final_edge,
            }
        )
        return cls(clip._replace(boxes=boxes), is_mirrored, edges.astype(int), int(width))

    def generate_samples(self) -> Iterator[Sample]:
        """Yield the viewport's frames. A frame with a small part of the target is unlabelled."""
        rows = zip(self.clip.iter_images(), self.clip.boxes, self.right_edges, strict=True)
        for index, (image, (x, y, w, h), right_edge) in enumerate(rows):
            bgr = image.bgr[:, ::-1] if self.is_mirrored else image.bgr
            left = right_edge - self.width
            view = bgr.take(np.arange(left, right_edge), axis=1, mode="clip")
            image = TimedImage(Frame(view), image.stamp)
            if not (box := Box(x - left, y, w, h).clip_to_image(self.width, len(view))):
                yield Sample(image, NO_BOX, Phase.ABSENT)
            elif index and box.w < _MIN_VISIBLE_FRACTION * w:
                yield Sample(image, NO_BOX, Phase.UNLABELLED)
            else:
                yield Sample(image, np.array(box))


@dataclass(frozen=True)
class DistractorEntry:
    """The target exits, a distractor enters at the same position, and the target returns.

    The distractor is a mirrored copy of the target, with the opposite hue and another lightness.
    """

    def generate_samples(self, sequence: Sequence) -> Iterator[Sample]:
        if not (pan := _Pan.from_sequence(sequence)):
            return
        clip = pan.clip
        w, h = clip.boxes[clip.get_index(_PAN_START), 2:]
        y = Box(*clip.boxes[clip.get_index(_EXIT)]).centre[1] - h / 2
        edge = pan.right_edges[clip.get_index(_EXIT)]
        source_xs = clip.interpolate_keyframes({_ENTRY_START: edge, _ENTRY_END: edge - 1.5 * w})
        for index, sample in enumerate(pan.generate_samples()):
            if index == 0:
                sprite = _create_distractor(sample.image.bgr, Box(*sample.ground_truth))
            if index >= clip.get_index(_ENTRY_START):
                box = Box(source_xs[index] - pan.right_edges[index] + pan.width, y, w, h)
                sample = _draw_sprite(sample, sprite, _get_box_transform(sprite, box))
            yield sample


@dataclass(frozen=True)
class BurntInText:
    """The target passes under a clock at the edge of the image, exits, and returns."""

    def generate_samples(self, sequence: Sequence) -> Iterator[Sample]:
        if not (pan := _Pan.from_sequence(sequence)):
            return
        initial_box = Box(*pan.clip.boxes[0])
        # The text must not overlap the initial box, or it would be part of the template.
        free_width = pan.right_edges[0] - initial_box.corners[2] - 2
        text_width = min(max(2.5 * initial_box.size, _MIN_TEXT_WIDTH_PX), free_width, pan.width / 2)
        if text_width < _MIN_TEXT_WIDTH_PX:
            return
        centre_y = Box(*pan.clip.boxes[pan.clip.get_index(_EXIT)]).centre[1]
        box = Box.from_centre(pan.width - text_width / 2, centre_y, text_width, text_width / 3)
        for sample in pan.generate_samples():
            sprite = _create_clock(sample.image.stamp)
            yield _draw_sprite(sample, sprite, _get_box_transform(sprite, box))


@dataclass(frozen=True)
class StaticOccluder:
    """The target passes behind a street lamp, which is static in the scene and partly occludes it.

    A sequence is unsuitable if the target does not move far enough to pass the lamp.
    """

    def generate_samples(self, sequence: Sequence) -> Iterator[Sample]:
        if not (clip := _Clip.from_sequence(sequence)):
            return
        sprite, poses = _create_lamp(), list(_estimate_camera_poses(clip))
        for index in range(clip.get_index(0.35), clip.get_index(0.7)):
            x, y, w, h = clip.boxes[index]
            to_scene = np.linalg.inv(poses[index]) @ _get_box_transform(sprite, Box(x, y, w, 4 * h))
            first, last = (
                _transform_bounds(sprite, pose @ to_scene) for pose in (poses[0], poses[-1])
            )
            last_head = last._replace(h=last.h / 4)
            if not compute_iou([first, last_head], clip.boxes[[0, -1]]).any():
                for image, box, pose in zip(clip.iter_images(), clip.boxes, poses, strict=True):
                    yield _draw_sprite(Sample(image, box), sprite, pose @ to_scene)
                return


@dataclass(frozen=True)
class LowLight:
    """After the warm-up, mid-grey fades to a fifth of its value, with blur and sensor noise."""

    def generate_samples(self, sequence: Sequence) -> Iterator[Sample]:
        if not (clip := _Clip.from_sequence(sequence)):
            return
        rng = np.random.default_rng(zlib.crc32(sequence.name.encode()))
        strengths = clip.interpolate_keyframes({0.25: 0, 0.45: 1}).tolist()
        for image, box, strength in zip(clip.iter_images(), clip.boxes, strengths, strict=True):
            if strength:
                # The gamma darkens shadows most, so that only the target's bright parts remain.
                levels = 255 * 0.3**strength * np.linspace(0, 1, 256) ** (1 + 0.6 * strength)
                signal = levels.astype(np.float32)[cv2.GaussianBlur(image.bgr, (0, 0), strength)]
                noise_std = strength * np.sqrt(signal / 2 + 9)  # shot noise and read noise
                noisy = signal + noise_std * rng.standard_normal(signal.shape, np.float32)
                image = image._replace(frame=Frame(noisy.round().clip(0, 255).astype(np.uint8)))
            yield Sample(image, box)


IDENTITY_SCENARIOS: dict[str, Scenario] = {
    "distractor_entry": DistractorEntry(),
    "static_occluder": StaticOccluder(),
    "burnt_in_text": BurntInText(),
    "low_light": LowLight(),
}
"""The scenarios by their key in `stress.json`."""


def _create_distractor(bgr: np.ndarray, box: Box) -> np.ndarray:
    """Return a BGRA sprite of the object in `box`, mirrored and recoloured."""
    size, margin = _SEGMENTATION_SIZE_PX, _SEGMENTATION_SIZE_PX // 4
    region = box.scale_size(1.5, 1.5)
    context = cv2.getRectSubPix(bgr, (round(region.w) + 1, round(region.h) + 1), box.centre)
    context = cv2.resize(context, (size + 2 * margin,) * 2, interpolation=cv2.INTER_AREA)
    labels, inside = np.zeros(context.shape[:2], np.uint8), np.s_[margin:-margin, margin:-margin]
    cv2.setRNGSeed(0)  # GrabCut initialises its colour models with k-means
    models = np.zeros((1, 65)), np.zeros((1, 65))
    cv2.grabCut(context, labels, (margin, margin, size, size), *models, 3, cv2.GC_INIT_WITH_RECT)
    mask = labels[inside] == cv2.GC_PR_FGD
    if mask.mean() < 0.1:  # segmentation failed; use the inscribed ellipse
        axis = np.linspace(-1, 1, size)
        mask = np.hypot(axis, axis[:, None]) <= 1
    lab = cv2.cvtColor(context[inside], cv2.COLOR_BGR2Lab).astype(int)
    lab[..., 0] += _LIGHTNESS_SHIFT if lab[mask][:, 0].mean() < 128 else -_LIGHTNESS_SHIFT
    lab[..., 1:] = 256 - lab[..., 1:]
    recoloured = cv2.cvtColor(lab.clip(0, 255).astype(np.uint8), cv2.COLOR_Lab2BGR)
    return cv2.flip(np.dstack([recoloured, mask.astype(np.uint8) * 255]), 1)


def _create_clock(stamp: float) -> np.ndarray:
    """Return a BGRA sprite of minutes and seconds, white with a black outline."""
    glyphs = np.zeros((64, 192), np.uint8)
    text = "{:02}:{:02}".format(*divmod(int(stamp + 754) % 3600, 60))
    cv2.putText(glyphs, text, (6, 52), cv2.FONT_HERSHEY_SIMPLEX, 2, 255, 5, cv2.LINE_AA)
    return np.dstack([glyphs, glyphs, glyphs, cv2.dilate(glyphs, np.ones((7, 7), np.uint8))])


def _create_lamp() -> np.ndarray:
    """Return a BGRA sprite of a street lamp. Its head is in the top quarter."""
    sprite = np.zeros((256, 64, 4), np.uint8)
    cv2.rectangle(sprite, (24, 32), (39, 255), (70, 70, 65, 255), cv2.FILLED)
    cv2.rectangle(sprite, (27, 32), (31, 255), (150, 150, 145, 255), cv2.FILLED)
    cv2.ellipse(sprite, (32, 32), (30, 22), 0, 0, 360, (80, 80, 75, 255), cv2.FILLED)
    cv2.ellipse(sprite, (32, 29), (25, 15), 0, 0, 360, (220, 228, 230, 255), cv2.FILLED)
    return sprite


def _get_box_transform(sprite: np.ndarray, box: Box) -> np.ndarray:
    """Return the 3x3 matrix that maps `sprite` onto `box`."""
    height, width = sprite.shape[:2]
    return np.array([[box.w / width, 0, box.x], [0, box.h / height, box.y], [0, 0, 1]])


def _transform_bounds(sprite: np.ndarray, transform: np.ndarray) -> Box:
    """Return the bounding box of `sprite` after the 3x3 affine `transform`."""
    height, width = sprite.shape[:2]
    corners = transform[:2] @ [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]
    return Box.from_corners(*corners.min(1), *corners.max(1))


def _draw_sprite(sample: Sample, sprite: np.ndarray, transform: np.ndarray) -> Sample:
    """Alpha-blend the BGRA `sprite`, mapped by the 3x3 affine `transform`, over the image."""
    bgr, scale = sample.image.bgr, np.linalg.norm(transform[:2, :2], axis=0).clip(1e-2)
    sigma_x, sigma_y = 0.4 / scale  # anti-aliasing
    smoothed = cv2.GaussianBlur(sprite, (0, 0), sigma_x, sigmaY=sigma_y)
    layer = cv2.warpAffine(smoothed, transform[:2], (bgr.shape[1], bgr.shape[0]))
    alpha = layer[..., 3].astype(np.float32) / 255
    blended = cv2.blendLinear(cv2.cvtColor(layer, cv2.COLOR_BGRA2BGR), bgr, alpha, 1 - alpha)
    return sample._replace(image=sample.image._replace(frame=Frame(blended)))


def _estimate_camera_poses(clip: _Clip) -> Iterator[np.ndarray]:
    """Yield the 3x3 similarity from the first frame to each frame, from the background's flow.

    This is independent of the tracker's estimator, so that a change to it alters no scenario.
    """
    scale, pose = _FLOW_WIDTH_PX / next(clip.iter_images()).frame.width, np.eye(3)
    greys = (
        cv2.resize(cv2.cvtColor(image.bgr, cv2.COLOR_BGR2GRAY), None, fx=scale, fy=scale)
        for image in clip.iter_images()
    )
    yield pose
    for (previous, current), box in zip(pairwise(greys), clip.boxes, strict=False):
        mask = np.full_like(previous, 255)
        target = Box(*box * scale).scale_size(1.3, 1.3)
        cv2.rectangle(mask, [round(value) for value in target], 0, cv2.FILLED)
        points = cv2.goodFeaturesToTrack(previous, 200, 0.01, 8, mask=mask)
        if points is not None and len(points) >= 10:  # otherwise the camera is assumed static
            moved, _, _ = cv2.calcOpticalFlowPyrLK(previous, current, points, points.copy())
            step, _ = cv2.estimateAffinePartial2D(points / scale, moved / scale)
            pose = pose if step is None else np.vstack([step, [0, 0, 1]]) @ pose
        yield pose
