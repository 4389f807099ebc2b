"""Procedural top-down textures: ground, cars and a bridge. Colours are BGR."""

import cv2
import numpy as np
from numpy.random import Generator

GROUND_PX = 3000
ROAD_WIDTH_PX = 170
_FIELD_COLOURS = [(70, 125, 95), (60, 105, 70), (95, 150, 160), (75, 110, 130), (80, 140, 120)]


def generate_ground(road_px: np.ndarray, random: Generator) -> np.ndarray:
    """Return a square BGR texture of farmland around a closed road with centre line (N, 2)."""
    image = np.zeros((GROUND_PX, GROUND_PX, 3), np.uint8)
    _draw_fields(image, random)
    line = [np.rint(road_px * 16).astype(np.int32)]
    layers = [((120, 145, 150), 26), ((205, 205, 205), 0), ((92, 90, 88), -7)]
    for colour, margin_px in layers:
        cv2.polylines(image, line, True, colour, ROAD_WIDTH_PX + margin_px, cv2.LINE_AA, shift=4)
    dashes = [line[0][start : start + 5] for start in range(0, len(road_px), 10)]
    cv2.polylines(image, dashes, False, (215, 215, 215), 3, cv2.LINE_AA, shift=4)
    for position in random.uniform(0, GROUND_PX, (900, 2)):
        clearance_px = np.linalg.norm(road_px - position, axis=1).min() - ROAD_WIDTH_PX / 2
        if clearance_px > 120 and random.random() < 0.06:
            _draw_house(image, position, random)
        elif clearance_px > 50:
            _draw_tree(image, position, random)
    return _add_brightness_noise(image, random)


def generate_car(colour: tuple[int, int, int]) -> np.ndarray:
    """Return a premultiplied BGRA sprite that faces right, at twice the ground's scale."""
    image = np.zeros((72, 160, 4), np.uint8)
    roof_colour = tuple(min(255, round(1.12 * value + 10)) for value in colour)
    parts = [
        (colour, [(16, 16), (140, 16), (146, 26), (146, 46), (140, 56), (16, 56)], 26),
        ((50, 42, 38), [(30, 16), (112, 13), (118, 36), (112, 59), (30, 56)], 6),
        (roof_colour, [(46, 18), (94, 18), (94, 54), (46, 54)], 8),
        ((225, 245, 250), [(150, 12), (155, 20)], 5),
        ((225, 245, 250), [(150, 60), (155, 52)], 5),
    ]
    for part_colour, outline, thickness_px in parts:
        points = [np.array(outline, np.int32)]
        cv2.fillPoly(image, points, (*part_colour, 255), cv2.LINE_AA)
        cv2.polylines(image, points, True, (*part_colour, 255), thickness_px, cv2.LINE_AA)
    return image


def generate_bridge(random: Generator) -> np.ndarray:
    """Return a BGRA sprite that spans a left-to-right road, at twice the ground's scale."""
    image = np.full((4 * ROAD_WIDTH_PX, 220, 3), (150, 158, 162), np.uint8)
    image[:, 30:-30] = (118, 120, 122)
    image[::34, 30:-30] = image[:, :8] = image[:, -8:] = (80, 82, 85)
    return cv2.cvtColor(_add_brightness_noise(image, random), cv2.COLOR_BGR2BGRA)


def _draw_fields(image: np.ndarray, random: Generator) -> None:
    edges = np.linspace(0, GROUND_PX, 9, dtype=int)
    for row, column in np.ndindex(8, 8):
        field = image[edges[row] : edges[row + 1], edges[column] : edges[column + 1]]
        furrows = 6 * np.sin(np.arange(len(field)) * random.uniform(0.3, 0.7))[:, None, None]
        colour = _FIELD_COLOURS[random.integers(len(_FIELD_COLOURS))] + random.normal(0, 4, 3)
        field[:] = colour + (furrows if random.random() < 0.5 else furrows.swapaxes(0, 1))
        field[:6] = field[:, :6] = (50, 85, 60)


def _draw_tree(image: np.ndarray, centre: np.ndarray, random: Generator) -> None:
    radius = random.uniform(14, 32)
    shadow_centre = _round_point(centre + radius / 3)
    cv2.circle(image, shadow_centre, round(radius), (35, 55, 45), -1, cv2.LINE_AA)
    for offset in random.uniform(-0.55, 0.55, (14, 2)):
        colour = np.array([42, 92, 55]) * (1 - 0.35 * offset.sum() + random.normal(0, 0.08))
        foliage_centre = _round_point(centre + radius * offset)
        cv2.circle(image, foliage_centre, round(radius / 2.4), colour.tolist(), -1, cv2.LINE_AA)


def _draw_house(image: np.ndarray, centre: np.ndarray, random: Generator) -> None:
    half_size = random.uniform((45, 30), (80, 50))
    roof_colour = np.array([70, 90, 160] if random.random() < 0.6 else [130, 125, 120])
    for start, end, colour in (
        (centre - half_size + 12, centre + half_size + 12, [40, 55, 50]),  # shadow
        (centre - half_size, centre + half_size, roof_colour.tolist()),
        (centre - half_size * (1, 0), centre + half_size, (0.75 * roof_colour).tolist()),
    ):
        cv2.rectangle(image, _round_point(start), _round_point(end), colour, -1)


def _add_brightness_noise(image: np.ndarray, random: Generator) -> np.ndarray:
    height, width = image.shape[:2]
    gain = np.ones((height, width), np.float32)
    for grain_px in (2, 9, 70):
        noise = random.normal(0, 0.035, (height // grain_px, width // grain_px)).astype(np.float32)
        gain += cv2.resize(noise, (width, height))
    return cv2.multiply(image, cv2.merge([gain] * 3), dtype=cv2.CV_8U)


def _round_point(point: np.ndarray) -> tuple[int, int]:
    return round(point[0]), round(point[1])
