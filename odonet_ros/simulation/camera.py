"""The simulated pinhole camera. World axes are east, north, up (ENU)."""

import math
from dataclasses import dataclass

import numpy as np

from odonet_ros.geometry import Box
from odonet_ros.geometry.rotations import OPTICAL_TO_MOUNT

IMAGE_SIZE = 640, 480
FIELD_OF_VIEW_DEG = 80.0
FOCAL_PX = IMAGE_SIZE[0] / 2 / math.tan(math.radians(FIELD_OF_VIEW_DEG / 2))
_INTRINSICS = np.array(
    [[FOCAL_PX, 0, IMAGE_SIZE[0] / 2], [0, FOCAL_PX, IMAGE_SIZE[1] / 2], [0, 0, 1]]
)
_NEAR_PLANE_M = 0.5


@dataclass(frozen=True)
class CameraView:
    """The camera's pose at one instant, and the projection that follows from it."""

    position_m: np.ndarray
    rotation: np.ndarray
    """Shape (3, 3), from the camera's forward, left and up axes to world axes."""

    @property
    def projection(self) -> np.ndarray:
        """The (3, 3) map from a world offset to homogeneous pixels, scaled by the depth."""
        return _INTRINSICS @ (self.rotation @ OPTICAL_TO_MOUNT).T

    def project_points(self, points_m: np.ndarray) -> np.ndarray | None:
        """Map world points (..., 3) to pixels (..., 2); None if any is behind the near plane."""
        homogeneous = (points_m - self.position_m) @ self.projection.T
        depths_m = homogeneous[..., 2:]
        return homogeneous[..., :2] / depths_m if depths_m.min() > _NEAR_PLANE_M else None

    def project_box(self, points_m: np.ndarray) -> Box | None:
        """Return the bounding box of world points (..., 3), clipped to the image, or None."""
        pixels = self.project_points(points_m.reshape(-1, 3))
        if pixels is None:
            return None
        bounds = Box.from_corners(*pixels.min(0).tolist(), *pixels.max(0).tolist())
        return bounds.clip_to_image(*IMAGE_SIZE)

    def is_in_frame(self, point_m: np.ndarray) -> bool:
        """Return whether a world point projects inside the image."""
        pixel = self.project_points(point_m)
        return pixel is not None and bool(((pixel >= 0) & (pixel <= IMAGE_SIZE)).all())
