"""Conversion of a box in an image to a position measurement in world axes."""

import math
from dataclasses import dataclass

import numpy as np

from odonet_ros.following.pose_history import Pose
from odonet_ros.following.range_estimator import Observation, RangeCandidate
from odonet_ros.geometry.camera import Camera
from odonet_ros.geometry.rotations import OPTICAL_TO_MOUNT, compute_norm
from odonet_ros.tracking import Estimate

_NOMINAL_RANGE_M = 30.0  # pointing works with any range that stays constant
_SIZE_RANGE_STD = 0.08  # frame-to-frame noise of a range from the box's size, as a fraction
_HEIGHT_STD_M = 0.2
_ANGLE_STD_RAD = 0.004  # of the attitude and the box's centre together
_SYNC_STD_S = 0.04  # between the stamps of images and telemetry; it turns rotation into error
_SIDE_STD, _SIDE_STD_PX = 0.02, 0.7
_WARNING_STD_FACTOR = 3
_TILT_BOUND_RAD, _MAX_RANGE_BOUND = 0.02, 0.3
_MAX_COORDINATE_PX = 1e5


class MeasurementError(Exception):
    """An estimate gives no position for the target. The message states why."""


class TargetNotVisibleError(MeasurementError):
    """All inputs are valid, but the image does not show the target."""


@dataclass(frozen=True)
class Measurement:
    """The target's position in world axes at `stamp`, from one image."""

    stamp: float
    position_m: np.ndarray
    ray: np.ndarray
    """The unit vector from the camera, in world axes."""
    range_m: float
    range_error_bound_m: float
    """How far mounting errors and uneven ground may move the range between two positions."""
    covariance_m2: np.ndarray
    """The frame-to-frame noise. The range estimator holds the slowly varying error."""
    velocity_m_s: np.ndarray
    """From the target's motion against the background; zero if that is unknown."""
    on_ground: bool
    ranged: bool
    """False if only the direction is known, and the range is nominal."""
    unoccluded: bool
    half_view_rad: float | None
    """From the image's centre to its top, if the focal length is known."""


class Geolocator:
    """Holds the focal length: each image's own, `field_of_view_deg`'s, or one from bearings."""

    def __init__(self, field_of_view_deg: float) -> None:
        self._has_field_of_view = bool(field_of_view_deg)
        self.focal_widths: float | None = None
        """The focal length in image widths."""
        if field_of_view_deg:
            self.focal_widths = Camera.from_field_of_view(field_of_view_deg, 1, 1).focal_px[0]
        self._first_projection: tuple[np.ndarray, np.ndarray] | None = None
        self._first_focal_widths: float | None = None
        self._zoom = 1.0
        """The calibrated focal length over the first one."""
        self._view_aspect: float | None = None
        """The view's calibrated height over its width, whatever the shape of the pixels."""

    def set_focal_lengths(self, focal_widths: float, focal_heights: float) -> None:
        """Apply the calibration of the next image: fx in image widths and fy in image heights."""
        self._view_aspect = focal_widths / focal_heights
        self._first_focal_widths = self._first_focal_widths or focal_widths
        self.focal_widths, self._zoom = focal_widths, focal_widths / self._first_focal_widths

    def build_observation(
        self, estimate: Estimate, pose: Pose, camera_rad_s: np.ndarray
    ) -> Observation:
        """Convert the box to angles. Raise `MeasurementError` if it or the bearing is invalid."""
        box, (width, height) = estimate.box, estimate.image_size
        valid = box and all(abs(value) < _MAX_COORDINATE_PX for value in box)
        if not box or not valid or min(box[2:]) < 0.1 or min(width, height) <= 0:
            raise MeasurementError("the target's box is not valid")
        bearing = self._compute_bearing(estimate, box.centre)
        ray = pose.camera @ OPTICAL_TO_MOUNT @ bearing
        # A lens magnifies towards its edges. The floors keep the correction sane for a fisheye.
        shrinkage = max(bearing[2], 0.7) * np.sqrt((1 - bearing[:2] ** 2).clip(0.5))
        # The bounding box of a target that appears rotated includes part of the other side.
        rotation = abs(np.cross(ray, pose.camera[:, 2])[2])
        sides_px = self._get_pixel_shape(estimate) * box[2:]
        side_stds = np.hypot(_SIDE_STD, (_SIDE_STD_PX + rotation * sides_px[::-1]) / sides_px)
        factor = _WARNING_STD_FACTOR if estimate.drift.warning else 1
        sides = sides_px / width * shrinkage / self._zoom
        focal_widths = self._first_focal_widths or self.focal_widths
        angle_stds_rad = np.hypot(_ANGLE_STD_RAD * factor, _SYNC_STD_S * camera_rad_s[[2, 1]])
        return Observation(pose, ray, sides, side_stds * factor, angle_stds_rad, focal_widths)

    def locate_target(self, estimate: Estimate, candidate: RangeCandidate) -> Measurement:
        """Convert the candidate's ray and range to a position and its covariance."""
        pose, ray = candidate.observation.pose, candidate.observation.ray
        pixel_shape, focal = self._get_pixel_shape(estimate), self.focal_widths
        width, height = (pixel_shape * estimate.image_size).tolist()
        range_m = candidate.range_m or _NOMINAL_RANGE_M
        # A step along an image axis moves the target over the ground, or else across the ray.
        axes = (pose.camera @ OPTICAL_TO_MOUNT).T[:2]
        if candidate.on_ground:
            descent = max(candidate.range_filter.compute_descent(ray), 0.02)
            along = [candidate.range_filter.compute_descent(axis) / descent for axis in axes]
            along_std_m, bound = _HEIGHT_STD_M / descent, _TILT_BOUND_RAD / descent
        else:
            along, along_std_m, bound = axes @ ray, range_m * _SIZE_RANGE_STD, 1
        steps = axes - np.outer(along, ray)
        errors_m = np.vstack(
            [steps * range_m * candidate.angle_stds_rad[:, None], along_std_m * ray]
        )

        velocity_m_s = np.zeros(3)
        own_px_s = estimate.motion and estimate.motion.own_velocity_px_s
        if focal and own_px_s and all(abs(value) < width for value in own_px_s):
            depth_m = range_m * (ray @ pose.camera[:, 0])
            velocity_m_s = np.dot(pixel_shape * own_px_s, steps) * depth_m / (focal * width)
        return Measurement(
            pose.stamp,
            pose.position_m + range_m * ray,
            ray,
            range_m,
            range_m * min(bound, _MAX_RANGE_BOUND),
            errors_m.T @ errors_m,
            velocity_m_s,
            on_ground=candidate.on_ground,
            ranged=candidate.range_m is not None,
            unoccluded=candidate.unoccluded,
            half_view_rad=math.atan(height / width / 2 / focal) if focal else None,
        )

    def _get_pixel_shape(self, estimate: Estimate) -> np.ndarray:
        """Return a pixel's width and height, in pixel widths."""
        width, height = estimate.image_size
        return np.array([1, self._view_aspect * width / height if self._view_aspect else 1.0])

    def _compute_bearing(self, estimate: Estimate, centre: tuple[float, float]) -> np.ndarray:
        width, height = estimate.image_size
        offset = np.subtract(centre, (width / 2, height / 2)) / width
        if estimate.bearing is None:
            if not self._has_field_of_view:
                raise MeasurementError("no camera_info and no field_of_view_deg")
            ray = np.append(offset, self.focal_widths or 0)
            return ray / compute_norm(ray)
        bearing = np.array(estimate.bearing, float)
        if not 0.9 < compute_norm(bearing) < 1.1:
            raise MeasurementError("the target's bearing is not valid")
        if not (self._has_field_of_view or self._first_focal_widths) and bearing[2] > 0.1:
            self._infer_focal_length(offset, bearing[:2] / bearing[2])
        return bearing / compute_norm(bearing)

    def _infer_focal_length(self, offset: np.ndarray, tangents: np.ndarray) -> None:
        """From a box far off the centre, or else from two boxes, whatever the principal point."""
        if min(compute_norm(offset), compute_norm(tangents)) > 0.1:
            self.focal_widths = compute_norm(offset) / compute_norm(tangents)
        elif self._first_projection is None:
            self._first_projection = offset, tangents
        elif self.focal_widths is None:
            shift = compute_norm(offset - self._first_projection[0])
            tangent_shift = compute_norm(tangents - self._first_projection[1])
            if shift > 1e-3 and tangent_shift > 1e-6:
                self.focal_widths = shift / tangent_shift
