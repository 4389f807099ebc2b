"""3D models of cars and walkers as cuboids, in metres forward, left and up. Colours are BGR."""

from typing import NamedTuple

import numpy as np

Colour = tuple[int, int, int]

# Corner indices (one bit per axis) of a cuboid's top, front, back, left and right faces,
# anticlockwise as seen from outside.
FACES = np.array([[1, 5, 7, 3], [4, 6, 7, 5], [0, 1, 3, 2], [2, 3, 7, 6], [0, 4, 5, 1]])
_UNIT_CORNERS = np.array(list(np.ndindex(2, 2, 2))) - (0.5, 0.5, 0)
_DARK, _GLASS, _SKIN, _JEANS = (28, 28, 30), (70, 55, 45), (130, 160, 210), (95, 55, 35)


class ActorModel(NamedTuple):
    corners_m: np.ndarray
    """Shape (cuboid_count, 8, 3), in drawing order: from the ground up."""
    colours: list[Colour]

    @property
    def height_m(self) -> float:
        return float(self.corners_m[..., 2].max())


def build_car(colour: Colour) -> ActorModel:
    """Return a car, 4.45 m long and 1.5 m high, with its origin on the ground."""
    wheels = [((x, y, 0), (0.65, 0.25, 0.5), _DARK) for x in (-1.4, 1.4) for y in (-0.8, 0.8)]
    return _build_model(
        *wheels,
        ((0, 0, 0.25), (4.45, 1.7, 0.15), _DARK),
        ((0, 0, 0.4), (4.4, 1.8, 0.5), colour),
        *(((2.1, y, 0.9), (0.2, 0.4, 0.02), (225, 245, 250)) for y in (-0.62, 0.62)),
        *(((-2.1, y, 0.9), (0.2, 0.4, 0.02), (30, 30, 120)) for y in (-0.62, 0.62)),
        ((-0.3, 0, 0.9), (2.4, 1.6, 0.5), _GLASS),
        ((-0.3, 0, 1.4), (2.1, 1.55, 0.1), colour),
    )


def build_walker(colour: Colour) -> ActorModel:
    """Return a person, 1.75 m high, whose shirt has `colour`."""
    return _build_model(
        *(((x, -x, 0), (0.17, 0.17, 0.88), _JEANS) for x in (-0.11, 0.11)),
        *(((0, y, 0.8), (0.11, 0.11, 0.15), _SKIN) for y in (-0.27, 0.27)),
        *(((0, y, 0.95), (0.13, 0.12, 0.5), colour) for y in (-0.27, 0.27)),
        ((0, 0, 0.88), (0.26, 0.42, 0.6), colour),
        ((0, 0, 1.48), (0.19, 0.18, 0.17), _SKIN),
        ((0, 0, 1.65), (0.21, 0.2, 0.1), _DARK),
    )


def _build_model(*cuboids: tuple[tuple[float, ...], tuple[float, ...], Colour]) -> ActorModel:
    """Each cuboid is given as (centre of its base, size, colour)."""
    corners = np.array([base + _UNIT_CORNERS * size for base, size, _ in cuboids])
    return ActorModel(corners, [colour for *_, colour in cuboids])
