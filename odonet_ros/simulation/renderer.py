"""Perspective rendering of the textured ground plane, the actors and the roof."""

import cv2
import numpy as np

from odonet_ros.simulation import textures
from odonet_ros.simulation.actor_models import FACES, Colour
from odonet_ros.simulation.camera import IMAGE_SIZE, CameraView

_PX_PER_M = 14.0
_HAZE_COLOUR = (215, 200, 185)
# Between these depths the ground fades to a downsampled texture, which prevents aliasing.
_NEAR_DEPTH_M, _FAR_DEPTH_M = 40.0, 90.0
_FACE_BRIGHTNESS = (1.1, 0.85, 0.75, 0.65, 0.9)  # in the order of `FACES`
_SUBPIXEL_BITS = 4
_TO_OPENCV = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])  # integer pixel centres


class Renderer:
    """`road_m` is the closed centre line (N, 2); `slope` is the gradient (east, north)."""

    def __init__(self, road_m: np.ndarray, slope: tuple[float, float], seed: int) -> None:
        random = np.random.default_rng(seed)
        road_px = road_m[:-1] * _PX_PER_M + textures.GROUND_PX / 2
        self._near_texture = textures.generate_ground(road_px, random)
        downsampled = cv2.pyrDown(cv2.pyrDown(self._near_texture))
        pad = len(downsampled)
        self._far_texture = cv2.copyMakeBorder(downsampled, pad, pad, pad, pad, cv2.BORDER_REFLECT)
        self._roof_texture = textures.generate_bridge(random)
        self._ground_axes = np.array([[1, 0], [0, 1], slope])
        self._columns, self._rows = (np.arange(side, dtype=np.float32) for side in IMAGE_SIZE)

    def render_ground(self, view: CameraView) -> np.ndarray:
        """Return a BGR image of the ground and the sky."""
        sides_m = self._ground_axes * (textures.GROUND_PX / _PX_PER_M)
        to_near = _compute_homography(view, self._near_texture, np.zeros(3), sides_m)
        to_far = _compute_homography(view, self._far_texture, np.zeros(3), sides_m * 3)
        image = cv2.warpPerspective(self._far_texture, to_far, IMAGE_SIZE, borderValue=_HAZE_COLOUR)
        near = image.copy()
        cv2.warpPerspective(
            self._near_texture, to_near, IMAGE_SIZE, near, borderMode=cv2.BORDER_TRANSPARENT
        )
        # On a plane, inverse depth is affine in pixel coordinates. It is negative in the sky.
        x_slope, y_slope, constant = np.linalg.inv(to_near)[2].tolist()
        inverse_depth = np.add.outer(y_slope * self._rows + constant, x_slope * self._columns)
        near_weight = (inverse_depth - 1 / _FAR_DEPTH_M) / (1 / _NEAR_DEPTH_M - 1 / _FAR_DEPTH_M)
        near_weight = near_weight.clip(0, 1)
        image = cv2.blendLinear(near, image, near_weight, 1 - near_weight)
        image[inverse_depth <= 0] = _HAZE_COLOUR
        return image

    def draw_actor(
        self, image: np.ndarray, view: CameraView, corners_m: np.ndarray, colours: list[Colour]
    ) -> None:
        """Draw cuboids with world corners (N, 8, 3) into `image`, culling their back faces."""
        pixels = view.project_points(corners_m)
        if pixels is None or not view.project_box(corners_m):
            return
        for cuboid, colour in zip(pixels - 0.5, colours, strict=True):
            for outline, brightness in zip(cuboid[FACES], _FACE_BRIGHTNESS, strict=True):
                if cv2.contourArea(outline.astype(np.float32), oriented=True) < 0:  # front face
                    points = np.rint(outline * 2**_SUBPIXEL_BITS).astype(np.int32)
                    face_colour = [brightness * value for value in colour]
                    cv2.fillConvexPoly(image, points, face_colour, cv2.LINE_AA, _SUBPIXEL_BITS)

    def draw_roof(
        self, image: np.ndarray, view: CameraView, centre_m: np.ndarray, sides_m: np.ndarray
    ) -> None:
        """Draw the roof into `image`. The columns of `sides_m` (3, 2) are its edge vectors."""
        corners_m = centre_m + np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]]) @ sides_m.T / 2
        if view.project_box(corners_m):
            matrix = _compute_homography(view, self._roof_texture, centre_m, sides_m)
            texture = self._roof_texture[..., :3]
            cv2.warpPerspective(
                texture, matrix, IMAGE_SIZE, image, borderMode=cv2.BORDER_TRANSPARENT
            )


def _compute_homography(
    view: CameraView, texture: np.ndarray, centre_m: np.ndarray, sides_m: np.ndarray
) -> np.ndarray:
    """Return the (3, 3) map from the pixels of a planar texture in the world to the image's."""
    corner_m = centre_m - sides_m.sum(1) / 2 - view.position_m
    return _TO_OPENCV @ view.projection @ np.c_[sides_m / texture.shape[1::-1], corner_m]
