"""The clip generator: short sequences of augmented search crops, from videos and from stills."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from torch.utils.data import IterableDataset, get_worker_info

from odonet_ros.geometry import Box
from odonet_ros.geometry.grid import apply_delta, compute_offset_field
from odonet_ros.network.artifacts import Architecture
from odonet_ros.training.compositing import CameraEffects, ObjectImage, Pose
from odonet_ros.training.datasets import Track
from odonet_ros.training.label_synthesis import BoxStyle, build_mask_label, sample_click
from odonet_ros.training.sampling import Datasets, generate_samples, sample_track

CLIP_LENGTH = 8
"""Frames per clip. The first initialises the target, and the network searches the others."""
_MIN_SIZE_FOR_PARTS_PX = 90  # a part of a larger object is a plausible target in itself


class ClipFrame(NamedTuple):
    """One frame of a clip. Boxes are (x, y, w, h) and `click` is (x, y), in crop fractions."""

    crop: np.ndarray
    box: np.ndarray
    prompt_box: np.ndarray
    online_offset: np.ndarray
    is_visible: bool
    mask: np.ndarray
    has_mask: bool
    """Whether `mask` comes from a segmentation label rather than from a box."""
    click: np.ndarray


class _Distractor(NamedTuple):
    """A pasted object. Its pose and velocity per frame are relative to the target and its size."""

    image: ObjectImage
    pose: Pose
    velocity: np.ndarray
    colour_gains: np.ndarray
    is_occluder: bool


class ClipDataset(IterableDataset[list[ClipFrame]]):
    """An endless stream of clips, determined by `seed` and the data loader's worker id."""

    def __init__(self, datasets: Datasets, architecture: Architecture, seed: list[int]) -> None:
        self._datasets, self._architecture, self._seed = datasets, architecture, seed
        self._rng = np.random.default_rng(seed)

    def __iter__(self) -> Iterator[list[ClipFrame]]:
        if worker := get_worker_info():
            self._rng = np.random.default_rng([*self._seed, worker.id + 1])
        return generate_samples(self._sample_clip)

    def _sample_clip(self) -> list[ClipFrame] | None:
        clip = list(self._generate_frames())
        return clip if clip[0].is_visible else None

    def _generate_frames(self) -> Iterator[ClipFrame]:
        rng, crop_px = self._rng, self._architecture.crop_px
        source, track = sample_track(self._datasets, rng)
        images, is_still = self._sample_images(track), len(track) == 1
        if is_still and images[0].box.size > _MIN_SIZE_FOR_PARTS_PX and self._sample_flag(0.12):
            images = [images[0].sample_part(rng)] * CLIP_LENGTH
        first, has_mask = images[0], images[0].mask is not None
        # An object that fills a still has no surroundings to move in, so it gets a background.
        fills_image = is_still and first.box.size > min(first.rgb.shape[:2]) / 3
        is_pasted = has_mask and self._sample_flag(0.85 if fills_image else 0.15)
        background = self._sample_image().as_background() if is_pasted else None
        # Match the target's sharpness, which would otherwise be a shortcut for the network.
        zoom = rng.uniform(0.6, 1.4) * background.box.size / crop_px if background else 2
        background_pose = Pose(rng.uniform(-0.2, 0.2, 2) * zoom, zoom)
        background_velocity = rng.normal(0, 0.05, 2)
        fill = self._architecture.fill if first.touches_border or self._sample_flag(0.4) else None
        distractors, camera = self._sample_distractors(track, has_mask), CameraEffects(rng)
        style = BoxStyle.sample_style(rng, has_mask)

        poses, previous_shift = self._generate_poses(first, source.overhead), np.zeros(2)
        for index, (image, (pose, shift)) in enumerate(zip(images, poses, strict=True)):
            if background:
                centre = background_pose.centre + pose.centre + index * background_velocity
                rgb = background.warp_image(background_pose._replace(centre=centre), crop_px)
                alpha = image.paste_onto(rgb, pose, np.ones(3))
            else:
                rgb, alpha = image.warp_image(pose, crop_px, fill), image.warp_mask(pose, crop_px)
            visible_alpha = alpha.copy()
            if index and self._sample_flag(0.07):  # another object replaces the target
                rgb, visible_alpha = self._render_replacement(background_pose, pose), 0 * alpha
            for distractor in distractors:
                visible_alpha *= 1 - _paste_distractor(rgb, distractor, pose, index, alpha)

            label = style.compute_box(alpha)
            box = label or Box.from_centre(0.5, 0.5, 0.25, 0.25)
            motion = shift * bool(label)
            prompt = self._sample_prompt(box, motion) if index else self._jitter_box(box)
            # Simulate the previous frame's δ: its motion plus noise. A zero field models a loss.
            delta = np.r_[previous_shift, 0, 0] + rng.normal(0, 0.01, 4)
            field = compute_offset_field(
                prompt, apply_delta(prompt, delta.tolist()), self._architecture.cells
            )
            previous_shift = shift.clip(-0.4, 0.4)
            min_visible_area = max(0.2 * alpha.sum(), 0.02 * (pose.size * crop_px) ** 2)
            yield ClipFrame(
                crop=camera.degrade_image(rgb),
                box=np.array(box, np.float32),
                prompt_box=np.array(prompt, np.float32),
                online_offset=field * np.float32(self._sample_flag(0.9)),
                is_visible=bool(visible_alpha.sum() > min_visible_area),
                mask=build_mask_label(visible_alpha, box, has_mask),
                has_mask=has_mask,
                click=np.zeros(2, np.float32) if index else sample_click(visible_alpha, rng),
            )

    def _generate_poses(
        self, first: ObjectImage, overhead: bool
    ) -> Iterator[tuple[Pose, np.ndarray]]:
        """Yield the target's pose in each crop, and its displacement since the previous frame."""
        rng = self._rng
        size = min(0.25 * rng.lognormal(0, 0.12), first.max_size)
        # Without a mask, a box stays tight only under rotations by multiples of 90 degrees.
        angle_std = 0.0 if first.mask is None else 0.05
        angular_velocity = rng.normal(0, 5 * angle_std) * self._sample_flag(0.15)
        angle = (rng.integers(4) + 20 * angle_std * rng.random()) * np.pi / 2 if overhead else 0
        pose = Pose(np.full(2, 0.5), size, angle, 1.0, self._sample_flag(0.5))
        yield pose, np.zeros(2)

        speed = 0.035 * rng.lognormal(0, 0.9)  # heavy-tailed, as between frames at 10 fps
        velocity = rng.normal(0, speed, 2)
        predicted_fraction = rng.random() if self._sample_flag(0.4) else 0.0
        for index in range(1, CLIP_LENGTH):
            # In half the clips, the first frame is much older than the second.
            time_step = 4 if index == 1 and self._sample_flag(0.5) else 1
            velocity = 0.8 * velocity + rng.normal(0, 0.5 * speed, 2)
            shift = (velocity + self._sample_flag(0.08) * rng.normal(0, 0.2, 2)).clip(-0.42, 0.42)
            pose = pose._replace(
                centre=0.5 + (1 - predicted_fraction) * shift,
                size=size * rng.lognormal(0, 0.25 if self._sample_flag(0.15) else 0.08),
                angle_rad=pose.angle_rad + rng.normal(angular_velocity, angle_std * time_step),
                stretch=pose.stretch * rng.lognormal(0, 0.03 * time_step),
            )
            if self._sample_flag(0.05):  # the target is outside the crop
                yield pose._replace(centre=0.5 + self._sample_offset(0.9, 1.3)), shift
            else:
                yield pose, shift

    def _jitter_box(self, box: Box) -> Box:
        """Add the error of a user's initial box, which the later boxes must not reproduce."""
        noise = self._rng.normal(0, 0.025, 4) * [box.w, box.h, box.w, box.h]
        return Box.from_corners(*(box.corners + noise).tolist())

    def _sample_prompt(self, box: Box, shift: np.ndarray) -> Box:
        """Return the previous frame's box, with size errors so that the network cannot copy it."""
        size_std = 0.35 if self._sample_flag(0.35) else 0.08
        centre_x, centre_y = (box.centre - shift).clip(0.1, 0.9).tolist()
        scale_x, scale_y = self._rng.lognormal(0, size_std, 2).tolist()
        return Box.from_centre(centre_x, centre_y, box.w * scale_x, box.h * scale_y)

    def _render_replacement(self, background_pose: Pose, pose: Pose) -> np.ndarray:
        """Return a crop with another object at `pose`, in its own image or on a background."""
        other, crop_px = self._sample_image(), self._architecture.crop_px
        if other.mask is None or other.box.size < min(other.rgb.shape[:2]) / 3:
            return other.warp_image(pose, crop_px)
        rgb = self._sample_image().as_background().warp_image(background_pose, crop_px)
        other.paste_onto(rgb, pose, np.ones(3))
        return rgb

    def _sample_distractors(self, track: Track, has_mask: bool) -> list[_Distractor]:
        """Return up to three copies of the target, and possibly an unrelated occluder."""
        rng = self._rng
        copy_count = int(rng.integers(1, 4)) if has_mask and self._sample_flag(0.45) else 0
        copy = ObjectImage.from_annotation(track[rng.integers(len(track))]) if copy_count else None
        candidates = [(copy, self._sample_flag(0.25))] * copy_count
        if self._sample_flag(0.35):
            candidates.append((self._sample_image(), True))
        distractors = []
        for image, is_occluder in candidates:
            # All start clear of the target. An occluder moves towards it; the others drift.
            start = self._sample_offset(0.8, 2.0)
            velocity = rng.normal(0, 0.13, 2) - is_occluder * start / rng.uniform(3, 8)
            if not is_occluder and self._sample_flag(0.4):  # it approaches, and ends up touching
                start = self._sample_offset(0.8, 1.2)
                velocity = 0.2 * velocity - 0.05 * start
            size = rng.lognormal(0 if image is copy else 0.15, 0.15)
            pose = Pose(start, size, rng.normal(0, 0.1), 1.0, self._sample_flag(0.5))
            colour_gains = rng.lognormal(0, 0.1) * rng.lognormal(0, 0.08, 3)
            if image:
                distractors.append(_Distractor(image, pose, velocity, colour_gains, is_occluder))
        return distractors

    def _sample_images(self, track: Track) -> list[ObjectImage]:
        rng, load = self._rng, lru_cache(ObjectImage.from_annotation)
        stride = int(rng.integers(1, 4)) * int(rng.choice([-1, 1]))
        indices = rng.integers(len(track)) + stride * np.arange(CLIP_LENGTH)
        if self._sample_flag(0.5):
            indices[0] += rng.integers(-40, 41)
        last = len(track) - 1  # indices beyond either end of the track are reflected
        return [load(track[abs((index + last) % max(2 * last, 1) - last)]) for index in indices]

    def _sample_image(self) -> ObjectImage:
        _, track = sample_track(self._datasets, self._rng)
        return ObjectImage.from_annotation(track[self._rng.integers(len(track))])

    def _sample_offset(self, min_length: float, max_length: float) -> np.ndarray:
        angle = self._rng.uniform(0, 2 * np.pi)
        return self._rng.uniform(min_length, max_length) * np.array([np.cos(angle), np.sin(angle)])

    def _sample_flag(self, probability: float) -> bool:
        return bool(self._rng.random() < probability)


def _paste_distractor(
    rgb: np.ndarray, distractor: _Distractor, target: Pose, index: int, target_alpha: np.ndarray
) -> np.ndarray | float:
    """Paste it into frame `index` of the clip, and return the occluded fraction of each pixel."""
    pose = distractor.pose._replace(
        centre=target.centre + target.size * (distractor.pose.centre + index * distractor.velocity),
        size=target.size * distractor.pose.size,
        angle_rad=target.angle_rad + distractor.pose.angle_rad,
    )
    original = rgb.copy()
    alpha = distractor.image.paste_onto(rgb, pose, distractor.colour_gains)
    if distractor.is_occluder and index:
        return alpha
    rgb[:] = cv2.blendLinear(original, rgb, target_alpha, 1 - target_alpha)
    return 0.0
