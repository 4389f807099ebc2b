"""An open-loop 2D scene: cars on a ring road, under a camera that roughly follows one."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from odonet_ros.geometry import Box
from odonet_ros.simulation import textures

_LAP_S = 42.0
_BRIDGE_AT_S = 9.0
_LANE_PX = textures.ROAD_WIDTH_PX / 4
_SPRITE_SCALE = 0.5


class _Car(NamedTuple):
    sprite: np.ndarray
    start_s: float
    """The initial position, as the time at which the target passes it."""
    relative_speed: float
    """The ratio to the target's speed; negative for oncoming cars."""


class Scene:
    """A target, distractors and one occluding bridge. `size` is (width, height) in pixels."""

    def __init__(self, seed: int = 0, size: tuple[int, int] = (1280, 720)) -> None:
        random = np.random.default_rng(seed)
        self._size, self._phases = size, random.uniform(0, 2 * math.pi, 6)
        times_s = np.linspace(0, _LAP_S, 700, endpoint=False)
        road = np.array([self._get_road_point(time_s) for time_s in times_s])
        self._ground = textures.generate_ground(road, random)
        self._bridge = textures.generate_bridge(random)
        red = (45, 45, 190)
        self._target = _Car(textures.generate_car(red), 0, 1)
        colours = [red, (225, 225, 222), (55, 60, 175), (150, 95, 45), red, (70, 70, 72)]
        starts = [(-2.0, 1.0), (2.4, 1.0), *((6 + 4.6 * index, -0.9) for index in range(9))]
        self._distractors = [
            _Car(textures.generate_car(colours[index % len(colours)]), *start)
            for index, start in enumerate(starts)
        ]

    def render_image(self, time_s: float) -> np.ndarray:
        """Return the camera's BGR image, of shape (height, width, 3)."""
        camera = self._compute_camera_transform(time_s)
        image = cv2.warpAffine(self._ground, camera[:2], self._size, borderMode=cv2.BORDER_REFLECT)
        for car in (*self._distractors, self._target):
            _composite_sprite(image, car.sprite, camera @ self._compute_car_transform(car, time_s))
        bridge_transform = self._compute_sprite_transform(self._bridge, _BRIDGE_AT_S, 0)
        _composite_sprite(image, self._bridge, camera @ bridge_transform)
        return image

    def get_target_box(self, time_s: float) -> Box | None:
        """Return the ground-truth box in pixels; None while the bridge occludes its centre."""
        bridge_offset_px = self._get_road_point(time_s) - self._get_road_point(_BRIDGE_AT_S)
        if np.linalg.norm(bridge_offset_px) < self._bridge.shape[1] * _SPRITE_SCALE / 2:
            return None
        camera = self._compute_camera_transform(time_s)
        matrix = camera @ self._compute_car_transform(self._target, time_s)
        return _compute_bounds(np.argwhere(self._target.sprite[..., 3] > 127)[:, ::-1], matrix)

    def _get_road_point(self, time_s: float) -> np.ndarray:
        angle = 2 * math.pi * time_s / _LAP_S
        radius = 760 + 70 * math.sin(3 * angle + self._phases[0])
        return textures.GROUND_PX / 2 + radius * np.array([math.cos(angle), math.sin(angle)])

    def _compute_car_transform(self, car: _Car, time_s: float) -> np.ndarray:
        road_time_s = car.start_s + car.relative_speed * time_s
        lane = math.copysign(1, car.relative_speed)
        return self._compute_sprite_transform(car.sprite, road_time_s, lane)

    def _compute_sprite_transform(
        self, sprite: np.ndarray, road_time_s: float, lane: float
    ) -> np.ndarray:
        """Return the (3, 3) map from sprite pixels to ground pixels."""
        position = self._get_road_point(road_time_s)
        heading = math.atan2(*(self._get_road_point(road_time_s + 0.01) - position)[::-1])
        position = position + lane * _LANE_PX * np.array([-math.sin(heading), math.cos(heading)])
        centre = np.array(sprite.shape[1::-1]) / 2
        return _build_similarity(centre, position, heading + math.pi * (lane < 0), _SPRITE_SCALE)

    def _compute_camera_transform(self, time_s: float) -> np.ndarray:
        """Return the (3, 3) map from ground pixels to image pixels."""
        frequencies_rad_s = np.array([0.5, 0.37, 0.3, 0.23, 5])
        x, y, yaw, zoom, shake = np.sin(frequencies_rad_s * time_s + self._phases[1:])
        aim_point = self._get_road_point(time_s - 0.3) + np.array([130 * x + 2 * shake, 90 * y])
        scale = self._size[0] / 1280 * (1.05 + 0.2 * zoom)
        return _build_similarity(aim_point, np.array(self._size) / 2, 0.5 * yaw, scale)


def _build_similarity(
    source: np.ndarray, destination: np.ndarray, angle: float, scale: float
) -> np.ndarray:
    cos, sin = scale * math.cos(angle), scale * math.sin(angle)
    linear = np.array([[cos, -sin], [sin, cos]])
    return np.vstack([np.c_[linear, destination - linear @ source], [0, 0, 1]])


def _compute_bounds(points: np.ndarray, matrix: np.ndarray) -> Box:
    warped = points @ matrix[:2, :2].T + matrix[:2, 2] + 0.5
    return Box.from_corners(*warped.min(0).tolist(), *warped.max(0).tolist())


def _composite_sprite(image: np.ndarray, sprite: np.ndarray, matrix: np.ndarray) -> None:
    """Blend a premultiplied BGRA `sprite`, warped by `matrix`, into `image`."""
    height, width = sprite.shape[:2]
    corners = np.array([[0, 0], [width, 0], [0, height], [width, height]])
    if area := _compute_bounds(corners, matrix).clip_to_image(image.shape[1], image.shape[0]):
        left, top, right, bottom = map(int, area.corners)
        local_matrix = matrix[:2] - [[0, 0, left], [0, 0, top]]
        warped = cv2.warpAffine(sprite, local_matrix, (right - left, bottom - top))
        region = image[top:bottom, left:right]
        alpha = warped[..., 3:] / np.float32(255)
        region[:] = (warped[..., :3] + region * (1 - alpha)).clip(0, 255)
