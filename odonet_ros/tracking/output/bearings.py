"""The target's bearing and angular rates, for a calibrated camera."""

from dataclasses import replace

import numpy as np

from odonet_ros.geometry.camera import Camera
from odonet_ros.tracking.estimate import Estimate, Vector

_STEP_PX = 0.01  # of the finite differences


def add_bearings(estimate: Estimate, camera: Camera, image_size: tuple[int, int]) -> Estimate:
    """Return `estimate` with a unit bearing and rates in rad/s, in the camera's optical frame.

    It is unchanged if it has no box, or if the lens model is not valid at the box's centre.
    """
    if not estimate.box or not estimate.motion:
        return estimate
    (x, y), motion = estimate.box.centre, estimate.motion
    pixels = (x, y), (x + _STEP_PX, y), (x, y + _STEP_PX)
    bearing, right, down = (camera.compute_bearing(pixel, image_size) for pixel in pixels)
    if bearing is None or right is None or down is None:
        return estimate
    rotation_per_px = np.cross(bearing, [right, down]) / _STEP_PX

    def to_angular_rate(velocity_px_s: Vector | None) -> Vector | None:
        return velocity_px_s and tuple((velocity_px_s @ rotation_per_px).tolist())

    motion = replace(
        motion,
        angular_rate_rad_s=to_angular_rate(motion.velocity_px_s),
        own_angular_rate_rad_s=to_angular_rate(motion.own_velocity_px_s),
    )
    return replace(estimate, bearing=tuple(bearing.tolist()), motion=motion)
