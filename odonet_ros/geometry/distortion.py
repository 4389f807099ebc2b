"""OpenCV's lens models, and their inversion.

A point is the complex number x + iy, in focal lengths from the principal point. OpenCV's own
`undistortPoints` returns a wrong point where it does not converge, and cannot represent a ray
more than 90 degrees off the axis.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from odonet_ros.errors import InputError

# As in image_geometry, the first two names mean the same model.
_MAX_COEFFICIENT_COUNTS = {"plumb_bob": 14, "rational_polynomial": 14, "equidistant": 4}
_MAX_ITERATIONS, _TOLERANCE, _DIFFERENCE_STEP = 50, 1e-10, 1e-7


@dataclass(frozen=True)
class Distortion:
    """The default is an ideal pinhole."""

    coefficients: tuple[float, ...] = (0.0,) * 14
    """k1, k2, p1, p2, k3 to k6, s1 to s4, τx, τy. For a fisheye, k1 to k4 and then zeros."""
    is_fisheye: bool = False

    @classmethod
    def from_model(cls, model: str, coefficients: Sequence[float]) -> Distortion:
        """Convert `distortion_model` and `d` of a `CameraInfo`. Missing coefficients are zero."""
        if any(coefficients[_MAX_COEFFICIENT_COUNTS.get(model, 0) :]):
            raise InputError(
                f"unsupported distortion model '{model}' with {len(coefficients)} coefficients; "
                f"expected a model and at most this many: {_MAX_COEFFICIENT_COUNTS}"
            )
        return cls((*map(float, coefficients), *cls.coefficients)[:14], model == "equidistant")

    def compute_ray(self, observed: complex) -> np.ndarray | None:
        """Return the unit vector that the lens projects to `observed`, or None if there is none."""
        try:
            point = self._undistort_point(self._remove_tilt(observed))
        except ArithmeticError:  # a pole of the model, or an overflow
            return None
        if point is None:
            return None
        # In the equidistant model, the radius is the angle from the optical axis.
        radius = abs(point)
        angle = radius if self.is_fisheye else math.atan(radius)
        if angle >= math.pi:
            return None
        lateral = point * math.sin(angle) / (radius or 1)
        return np.array([lateral.real, lateral.imag, math.cos(angle)])

    def _undistort_point(self, observed: complex) -> complex | None:
        """Newton's method from the optical axis, which stays inside the model's first fold."""
        point, step, error_norm = 0j, observed, math.inf
        for _ in range(_MAX_ITERATIONS):
            trial = point + step
            distorted = self._distort_point(trial)
            error = observed - distorted
            by_x = (self._distort_point(trial + _DIFFERENCE_STEP) - distorted) / _DIFFERENCE_STEP
            by_y = self._distort_point(trial + 1j * _DIFFERENCE_STEP) - distorted
            by_y /= _DIFFERENCE_STEP
            determinant = _compute_cross(by_x, by_y)
            if not (determinant > 0 and by_x.real + by_y.imag > 0 and abs(error) < error_norm):
                step /= 2
                continue
            point, error_norm = trial, abs(error)
            if error_norm < _TOLERANCE:
                return point
            step = complex(_compute_cross(error, by_y), _compute_cross(by_x, error)) / determinant
        return None

    def _distort_point(self, point: complex) -> complex:
        x, y = point.real, point.imag
        r2 = x * x + y * y
        if self.is_fisheye:
            k1, k2, k3, k4 = self.coefficients[:4]
            return point * (1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4))))
        k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4 = self.coefficients[:12]
        radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        tangential = 2 * (p2 * x + p1 * y) * point + r2 * complex(p2, p1)
        thin_prism = r2 * complex(s1 + r2 * s2, s3 + r2 * s4)
        return point * radial + tangential + thin_prism

    def _remove_tilt(self, point: complex) -> complex:
        x, y, z = (a * point.real + b * point.imag + c for a, b, c in self._inverse_tilt)
        return complex(x, y) / z

    @cached_property
    def _inverse_tilt(self) -> list[list[float]]:
        """The homography from a tilted sensor to one that is normal to the optical axis."""
        tilt = self.coefficients[12:]
        (cos_x, cos_y), (sin_x, sin_y) = map(math.cos, tilt), map(math.sin, tilt)
        matrix = [[cos_x, 0, 0], [-sin_x * sin_y, cos_y, 0], [sin_y, -sin_x * cos_y, cos_x * cos_y]]
        return list(np.linalg.pinv(matrix).tolist())


def _compute_cross(first: complex, second: complex) -> float:
    return first.real * second.imag - first.imag * second.real
