"""Detection of an image that repeats an earlier one around the target, up to noise."""

import math
from dataclasses import replace

import cv2
import numpy as np

from odonet_ros.geometry import Box, CropRegion
from odonet_ros.io import Frame
from odonet_ros.tracking.estimate import Estimate

_PATCH_PX, _MIN_SIDE_PX, _CONTEXT_FACTOR = 48, 48, 1.5
_MAX_SHIFT_PX = 0.04  # of the patch; no vehicle holds a live target this still
_MAX_FLOW_WIDTHS_S = 0.005  # a faster background is more than noise
_SHIFT_SIGMAS = 4
_MAX_RESIDUAL_FRACTION = 0.25  # of the patch's variance
_NOISE_CORRELATION_PX2 = 12  # the area over which the blur correlates noise


class StaticImageDetector:
    """Compares each image with a reference patch, which it replaces whenever they differ."""

    def __init__(self) -> None:
        self._reference: tuple[CropRegion, np.ndarray] | None = None

    def correct_camera_motion(self, estimate: Estimate, frame: Frame) -> Estimate:
        """Report no camera motion for a static image, whose optical flow is noise or unknown."""
        box, motion = estimate.box, estimate.motion
        if not box or not motion:
            return estimate
        if math.hypot(*motion.camera_velocity_px_s or ()) > _MAX_FLOW_WIDTHS_S * frame.width:
            self._reference = None
        elif self._is_static(frame, box):
            motion = replace(motion, camera_velocity_px_s=(0.0, 0.0), camera_scale_rate_hz=0.0)
        return replace(estimate, motion=motion)

    def _is_static(self, frame: Frame, box: Box) -> bool:
        if self._reference:
            crop_region, reference = self._reference
            offset_px = abs(np.subtract(box.centre, crop_region[:2]) - crop_region.side / 2).max()
            is_near = offset_px < crop_region.side / 4
            if is_near and _is_same_image(reference, _extract_patch(frame, crop_region)):
                return True
        crop_region = CropRegion.from_box(
            box, max(_CONTEXT_FACTOR * max(box.w, box.h), _MIN_SIDE_PX)
        )
        self._reference = crop_region, _extract_patch(frame, crop_region)
        return False


def _extract_patch(frame: Frame, crop_region: CropRegion) -> np.ndarray:
    grey = cv2.cvtColor(frame.crop_rgb(crop_region, _PATCH_PX, (0, 0, 0)), cv2.COLOR_RGB2GRAY)
    return cv2.GaussianBlur(grey.astype(np.float32), (5, 5), 1)


def _is_same_image(reference: np.ndarray, patch: np.ndarray) -> bool:
    """Fit a shift and a zoom to the difference. Noise, which fits neither, averages out."""
    difference = (patch - reference).ravel()
    difference -= difference.mean()
    if difference.var() > _MAX_RESIDUAL_FRACTION * reference.var():
        return False
    by_row, by_column = np.gradient((reference + patch) / 2)
    offsets = np.linspace(-1, 1, _PATCH_PX, dtype=np.float32)
    by_zoom = by_column * offsets + by_row * offsets[:, None]
    jacobian = np.stack([by_column.ravel(), by_row.ravel(), by_zoom.ravel()])
    covariance = np.linalg.inv(jacobian @ jacobian.T + np.eye(3))
    shifts_px = covariance @ (jacobian @ difference)
    noise_variance = (difference - shifts_px @ jacobian).var() * _NOISE_CORRELATION_PX2
    stds_px = np.sqrt(covariance.diagonal() * noise_variance)
    return bool((abs(shifts_px) < np.maximum(_MAX_SHIFT_PX, _SHIFT_SIGMAS * stds_px)).all())
