"""Temporally distant views of one object, as before a target loss and at its re-detection."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from odonet_ros.geometry import Box
from odonet_ros.training.compositing import CameraEffects, ObjectImage, Pose
from odonet_ros.training.sampling import Datasets, generate_samples, sample_track


class ObjectViews(NamedTuple):
    source_id: int
    track_id: int
    views: list[tuple[np.ndarray, Box]]
    """RGB crops and boxes in crop fractions: two of a still, or four of a video, of which the
    first two are at most eight frames apart."""


def generate_object_views(
    datasets: Datasets, crop_px: int, rng: np.random.Generator
) -> Iterator[ObjectViews]:
    """Yield augmented views of randomly sampled objects, endlessly."""

    def sample_views() -> ObjectViews | None:
        source, track = sample_track(datasets, rng)
        first_index, *far_indices = rng.integers(len(track), size=3)
        near_index = np.clip(first_index + rng.integers(-8, 9), 0, len(track) - 1)
        is_still = len(track) == 1
        camera, is_mirrored = CameraEffects(rng), rng.random() < 0.5
        angle = source.overhead * rng.integers(4) * np.pi / 2
        views = []
        for index in (0, 0) if is_still else (first_index, near_index, *far_indices):
            background = image = ObjectImage.from_annotation(track[index])
            pose = Pose(
                centre=rng.normal(0.5, 0.05, 2),
                size=min(0.25 * rng.lognormal(0, 0.2), image.max_size),
                angle_rad=angle + rng.normal(0, 0.3 if source.overhead else 0.08),
                stretch=rng.lognormal(0, 0.06),
                is_mirrored=is_mirrored != (rng.random() < 0.15),
            )
            # A still's object could otherwise be recognised by its unchanged background.
            if image.mask is not None and rng.random() < (0.9 if is_still else 0.3):
                if is_still:
                    background = ObjectImage.from_annotation(sample_track(datasets, rng)[1][0])
                background_pose = Pose(rng.uniform(-0.4, 0.4, 2), rng.uniform(1.5, 4))
                rgb = background.as_background().warp_image(background_pose, crop_px)
                alpha = image.paste_onto(rgb, pose, np.full(3, rng.lognormal(0, 0.1)))
            else:
                rgb, alpha = image.warp_image(pose, crop_px), image.warp_mask(pose, crop_px)
            if not (box := Box.from_mask(alpha > 0.5)):
                return None
            box = box.scale_coordinates(1 / crop_px, 1 / crop_px)
            views.append((camera.degrade_image(rgb), box))
        return ObjectViews(id(source), id(track), views)

    return generate_samples(sample_views)
