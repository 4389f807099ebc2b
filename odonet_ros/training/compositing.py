"""Compositing a crop from warped images and pasted objects, and simulating a camera's defects."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from odonet_ros.errors import InputError
from odonet_ros.geometry import Box
from odonet_ros.io.image_files import read_image
from odonet_ros.training.datasets import Annotation


class Pose(NamedTuple):
    """An object's placement in a crop. `centre` (x, y) and `size` are in crop fractions."""

    centre: np.ndarray
    size: float
    angle_rad: float = 0.0
    stretch: float = 1.0
    is_mirrored: bool = False


@dataclass(frozen=True)
class ObjectImage:
    """An RGB image with one object's box in pixels, and its mask (0 or 255) if it has one."""

    rgb: np.ndarray
    box: Box
    mask: np.ndarray | None

    @classmethod
    def from_annotation(cls, annotation: Annotation) -> ObjectImage:
        """Read the image and the mask, and clip the box to the image."""
        path, box, load_mask = annotation
        rgb = cv2.cvtColor(read_image(path), cv2.COLOR_BGR2RGB)
        mask = load_mask().view(np.uint8) * np.uint8(255) if load_mask else None
        if mask is not None and mask.shape != rgb.shape[:2]:
            raise InputError(f"{path} needs a mask of shape {rgb.shape[:2]}; got {mask.shape}")
        return cls(rgb, box.clip_to_image(rgb.shape[1], rgb.shape[0]) or box, mask)

    def as_background(self) -> ObjectImage:
        """Return the same image with a box around all of it."""
        return ObjectImage(self.rgb, Box(0, 0, self.rgb.shape[1], self.rgb.shape[0]), None)

    def sample_part(self, rng: np.random.Generator) -> ObjectImage:
        """Return the same image with a box on a random part of the object, such as a door."""
        centre = self.box.centre + rng.uniform(-0.3, 0.3, 2) * self.box[2:]
        if self.mask is not None:
            centre = rng.choice(np.argwhere(self.mask))[::-1]
        w, h = self.box.size * rng.uniform(0.2, 0.5) * rng.lognormal(0, 0.2, 2)
        part = Box.from_centre(centre[0], centre[1], w, h).clip_to_image(*self.rgb.shape[1::-1])
        return ObjectImage(self.rgb, part or self.box, None)

    @property
    def max_size(self) -> float:
        """The largest `Pose.size` at which the longer side keeps the tracker's margin."""
        return self.box.size / (1.5 * max(self.box.w, self.box.h))

    @property
    def touches_border(self) -> bool:
        left, top, right, bottom = self.box.corners
        return min(left, top, self.rgb.shape[1] - right, self.rgb.shape[0] - bottom) < 3

    def warp_image(
        self, pose: Pose, crop_px: int, fill: tuple[int, ...] | None = None
    ) -> np.ndarray:
        """Return the RGB crop with the object at `pose`, padded with `fill` or by reflection."""
        matrix, size = self._compute_affine(pose, crop_px), (crop_px, crop_px)
        mode = cv2.BORDER_CONSTANT if fill else cv2.BORDER_REFLECT
        return cv2.warpAffine(self.rgb, matrix, size, borderMode=mode, borderValue=fill or (0,) * 3)

    def warp_mask(self, pose: Pose, crop_px: int) -> np.ndarray:
        """Return the object's alpha (0 to 1) in the crop. Without a mask, its box is opaque."""
        mask = self.mask
        if mask is None:
            left, top, right, bottom = map(round, self.box.corners)
            mask = np.zeros(self.rgb.shape[:2], np.uint8)
            mask[top:bottom, left:right] = 255
        warped = cv2.warpAffine(mask, self._compute_affine(pose, crop_px), (crop_px, crop_px))
        return warped / np.float32(255)

    def paste_onto(self, crop: np.ndarray, pose: Pose, colour_gains: np.ndarray) -> np.ndarray:
        """Blend the object, scaled by the RGB `colour_gains`, into `crop`. Return its alpha."""
        alpha = self.warp_mask(pose, len(crop))
        feathered = cv2.GaussianBlur(alpha, (3, 3), 0.6)
        foreground = cv2.transform(self.warp_image(pose, len(crop)), np.diag(colour_gains))
        crop[:] = cv2.blendLinear(foreground, crop, feathered, 1 - feathered)
        return alpha

    def _compute_affine(self, pose: Pose, crop_px: int) -> np.ndarray:
        cos, sin = np.cos(pose.angle_rad), np.sin(pose.angle_rad)
        shape = np.diag([-pose.stretch if pose.is_mirrored else pose.stretch, 1 / pose.stretch])
        linear = np.array([[cos, -sin], [sin, cos]]) @ shape * pose.size * crop_px / self.box.size
        # Pixel centres are at integers in OpenCV, and at half-integers in box coordinates.
        shift = pose.centre * crop_px - 0.5 - linear @ (np.array(self.box.centre) - 0.5)
        return np.column_stack([linear, shift])


class CameraEffects:
    """One clip's image quality. A drone's target is often a few blurred, compressed pixels."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._resolution = min(1.0, float(np.exp(rng.uniform(np.log(0.2), np.log(2.2)))))
        self._jpeg_quality = int(rng.integers(12, 96))
        contrast = rng.uniform(0.45, 1.15)
        self._colour_matrix = contrast * np.diag(rng.lognormal(0, 0.06, 3))
        if rng.random() < 0.15:  # greyscale, inverted in a third of cases to imitate thermal images
            channel_weights = rng.dirichlet([2, 2, 2]) * rng.choice([1, 1, -1])
            self._colour_matrix = contrast * np.tile(channel_weights, (3, 1))
        self._black_level = rng.uniform(70, 140) - 110 * self._colour_matrix.sum(1).mean()

    def degrade_image(self, rgb: np.ndarray) -> np.ndarray:
        """Apply motion blur, downsampling, a colour transform and JPEG compression to a crop."""
        rng, crop_px = self._rng, len(rgb)
        if rng.random() < 0.15:  # motion blur
            blur_kernel = np.zeros((13, 13), np.float32)
            x, y = rng.integers(-6, 7, 2).tolist()
            cv2.line(blur_kernel, (6 - x, 6 - y), (6 + x, 6 + y), 1)
            rgb = cv2.filter2D(rgb, -1, blur_kernel / blur_kernel.sum())
        reduced_px = round(crop_px * self._resolution)
        image = cv2.resize(rgb, (reduced_px, reduced_px), interpolation=cv2.INTER_AREA)
        gain = rng.lognormal(0, 0.25 if rng.random() < 0.1 else 0.05)
        image = cv2.transform(image, gain * np.c_[self._colour_matrix, [self._black_level] * 3])
        _, encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, self._jpeg_quality])
        return cv2.resize(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR)), (crop_px,) * 2)
