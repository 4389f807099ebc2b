"""Rotations, angles and vector norms. Quaternions are ordered x, y, z, w, as in ROS."""

import math

import numpy as np
from numpy.typing import ArrayLike
from transforms3d.euler import euler2quat
from transforms3d.quaternions import quat2mat

OPTICAL_TO_MOUNT = np.array([[0.0, 0.0, 1.0], [-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]])
"""The rotation from optical axes (right, down, forward) to mount axes (forward, left, up)."""


def compute_rotation_matrix(quaternion: ArrayLike) -> np.ndarray:
    """Return the 3×3 matrix of a non-zero quaternion, which need not be normalised."""
    x, y, z, w = np.asarray(quaternion, float).tolist()
    return quat2mat((w, x, y, z))


def compute_quaternion(roll: float, pitch: float, yaw: float) -> tuple[float, float, float, float]:
    """Convert radians about the forward, left and up axes. A positive `pitch` is nose down."""
    w, x, y, z = euler2quat(roll, pitch, yaw, "sxyz").tolist()
    return x, y, z, w


def compute_azimuth(vector: np.ndarray) -> float:
    """Return the angle from the x axis towards the y axis, in radians."""
    return math.atan2(vector[1], vector[0])


def compute_elevation(vector: np.ndarray) -> float:
    """Return the angle above the xy plane, in radians."""
    return math.atan2(vector[2], math.hypot(vector[0], vector[1]))


def wrap_angle(angle_rad: float) -> float:
    """Return the equivalent angle in [-π, π)."""
    return (angle_rad + math.pi) % math.tau - math.pi


def compute_norm(vector: np.ndarray) -> float:
    """Return the Euclidean norm of a one-dimensional array."""
    return math.hypot(*vector)


def limit_norm(vector: np.ndarray, max_norm: float) -> np.ndarray:
    """Scale `vector` down to `max_norm` if its norm is larger."""
    norm = compute_norm(vector)
    return vector * (max_norm / norm) if norm > max_norm else vector


def limit_magnitude(value: float, max_magnitude: float) -> float:
    """Clamp `value` to ±`max_magnitude`."""
    return float(min(max(value, -max_magnitude), max_magnitude))
