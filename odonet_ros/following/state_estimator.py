"""The estimated state of the vehicle and the target, and whether it is recent enough to fly on."""

import math

import numpy as np

from odonet_ros.following.frozen_frame_detector import FrozenFrameDetector
from odonet_ros.following.geolocation import (
    Geolocator,
    Measurement,
    MeasurementError,
    TargetNotVisibleError,
)
from odonet_ros.following.pose_history import Pose, PoseHistory, find_telemetry_fault
from odonet_ros.following.range_estimator import RangeEstimator
from odonet_ros.following.settings import FollowerSettings
from odonet_ros.following.target_filter import TargetFilter
from odonet_ros.following.time_offset_estimator import TimeOffsetEstimator
from odonet_ros.following.vehicle import TargetState, Telemetry
from odonet_ros.tracking import Estimate, State

_DATUM_STEP_M = 0.5
_DIRECTION_STD_RAD = 0.02  # of the compass and the camera's mounting


class StateEstimator:
    """Ages are measured on the steady clock `now`, which runs even if the stamps' clock stalls."""

    def __init__(self, settings: FollowerSettings) -> None:
        self._settings = settings
        self.poses = PoseHistory(settings)
        self.target: TargetFilter | None = None
        self.range: RangeEstimator | None = None
        self.estimate = Estimate()
        self.occluded = False
        """Whether the last image was valid, and did not show the complete target."""
        self._geolocator = Geolocator(settings.field_of_view_deg)
        self._frozen_frames = FrozenFrameDetector()
        self._time_offset = TimeOffsetEstimator()
        self._height_datum_m: float | None = None
        self.telemetry: Telemetry | None = None
        """The newest valid sample."""
        self._telemetry_at = self._estimate_at = self._image_at = -math.inf
        self._position_at = self._measured_at = self._unoccluded_at = -math.inf
        self._telemetry_fault, self._loss_reason = "no telemetry", ""

    def add_telemetry(self, telemetry: Telemetry, now: float) -> None:
        """Validate and store a sample that arrived at `now`."""
        self._telemetry_fault = find_telemetry_fault(telemetry, self._settings.gimbal)
        if not self._telemetry_fault and self.poses.add_sample(telemetry):
            self.telemetry = telemetry
            self._telemetry_at, self._position_at = now, now - telemetry.position_age_s

    def set_focal_lengths(self, focal_widths: float, focal_heights: float) -> None:
        """Apply the calibration of the next estimate's image, in image widths and heights."""
        self._geolocator.set_focal_lengths(focal_widths, focal_heights)

    def add_estimate(self, estimate: Estimate, now: float, committed: bool) -> None:
        """While `committed`, a measurement outside the target filter's gate is rejected."""
        previous, self.estimate, self._estimate_at = self.estimate, estimate, now
        if estimate.target_id != previous.target_id:
            self.target = self.range = None
            self.reset_frozen_frame_detector()
        elif estimate.stamp == previous.stamp and self._image_at > -math.inf:
            return
        self._image_at = now
        try:
            measurement = self._measure_target(estimate, committed)
        except MeasurementError as error:
            self._loss_reason, self.occluded = str(error), isinstance(error, TargetNotVisibleError)
            return
        # The image was already old when it arrived.
        self._measured_at = now - max(self.to_stamp(now) - measurement.stamp, 0)
        self.occluded = not measurement.unoccluded
        self._loss_reason = "the target is partly covered" if self.occluded else ""
        self._unoccluded_at = self._unoccluded_at if self.occluded else self._measured_at

    def reset_frozen_frame_detector(self) -> None:
        """Discard the image history and clear a detected freeze."""
        self._frozen_frames = FrozenFrameDetector()

    def to_stamp(self, now: float) -> float:
        """Convert a time on the steady clock to the stamps' clock."""
        newest = self.poses.newest
        return newest.stamp + now - self._telemetry_at if newest else math.nan

    def get_measurement_age_s(self, now: float) -> float:
        """Return the time since the exposure of the last accepted measurement."""
        return now - self._measured_at

    def get_input_fault(self, now: float) -> str:
        """Which input has failed, if any."""
        if self._telemetry_fault:
            return self._telemetry_fault
        if not self._is_recent(now - self._position_at):
            return "telemetry is stale"
        if not self._is_recent(now - self._estimate_at):
            return "nothing comes from the tracker"
        if not self._is_recent(now - self._image_at):
            return "the images' stamps stand still"
        return "the picture is frozen" if self._frozen_frames.frozen else ""

    def get_loss_reason(self, now: float) -> str:
        """Why the target's position is not known well enough to fly on, if it is not."""
        if self.target and self._is_recent(now - self._unoccluded_at):
            return ""
        return self._loss_reason or "images are stale"

    def compute_target_state(self, now: float) -> TargetState | None:
        """Return the state at `now`, or None unless the target is in view and has a range."""
        target, pose, telemetry = self.target, self.poses.newest, self.telemetry
        if not (target and target.last.ranged and self.range and pose and telemetry):
            return None
        if not self.estimate.box or self.get_input_fault(now) or self.get_loss_reason(now):
            return None
        stamp, range_variance = self.to_stamp(now), self.range.relative_std**2
        offset_m, velocity_m_s = target.predict_relative_state(pose, stamp)
        along = np.outer(target.last.ray, target.last.ray)
        relative = range_variance * along + _DIRECTION_STD_RAD**2 * (np.eye(3) - along)
        relative_m_s = velocity_m_s - pose.velocity_m_s  # an error of the range scales it
        position_m, reference = target.predict_state(stamp)[0], telemetry.geodetic_reference
        covariance_m2 = target.position_covariance_m2 + target.last.range_m**2 * relative
        return TargetState(
            stamp,
            self.estimate.target_id,
            position_m - telemetry.frame_offset_m,
            offset_m,
            velocity_m_s,
            covariance_m2,
            target.velocity_covariance_m2_s2
            + range_variance * np.outer(relative_m_s, relative_m_s),
            reference and reference.convert_position(position_m, covariance_m2),
        )

    def _is_recent(self, age_s: float) -> bool:
        return abs(age_s) < self._settings.timeout_s

    def _measure_target(self, estimate: Estimate, committed: bool) -> Measurement:
        if estimate.state is State.IDLE:
            raise MeasurementError("no target is chosen")
        if estimate.state is State.LOST:
            raise TargetNotVisibleError("the target is lost")
        exposure_stamp = estimate.stamp - self._settings.camera_delay_s
        pose = self.poses.get_pose(exposure_stamp + self._time_offset.offset_s)
        if not pose:
            raise MeasurementError("no telemetry from the image's time; do they share a clock?")
        camera_rad_s = self.poses.compute_camera_rate(pose)
        observation = self._geolocator.build_observation(estimate, pose, camera_rad_s)
        if self.target:
            range_m, focal_widths = self.target.last.range_m, self._geolocator.focal_widths or 1
            self._frozen_frames.add_estimate(estimate, pose, range_m, focal_widths)
        if self._frozen_frames.frozen:
            raise MeasurementError("the picture is frozen")

        range_estimator = self._get_range_estimator(pose, committed)
        predicted_m = self.target.predict_state(pose.stamp)[0] if self.target else None
        candidate = range_estimator.evaluate_observation(observation, predicted_m)
        measurement = self._geolocator.locate_target(estimate, candidate)
        self.target = self._update_target(measurement, committed)
        if (factor := range_estimator.accept_candidate(candidate)) != 1:
            self.target.scale_range(factor, pose)
        # A gimbal turns only on command, which correlates its rotation with the box's noise.
        if measurement.unoccluded and not self._settings.gimbal:
            self._time_offset.add_sample(
                exposure_stamp,
                pose.position_m,
                measurement.ray,
                pose.camera @ camera_rad_s,
                measurement.range_m,
            )
        return measurement

    def _get_range_estimator(self, pose: Pose, committed: bool) -> RangeEstimator:
        """Start anew if the height's datum steps before following begins, as it does at arming."""
        previous_m = self._height_datum_m
        datum_m = None if pose.height_m is None else pose.position_m[2] - pose.height_m
        self._height_datum_m = datum_m
        if previous_m is None or datum_m is None:
            stepped = previous_m is not datum_m
        else:
            stepped = abs(datum_m - previous_m) > _DATUM_STEP_M
        if self.range is None or (stepped and not committed):
            self.range, self.target = RangeEstimator(self._settings, pose), None
        return self.range

    def _update_target(self, measurement: Measurement, committed: bool) -> TargetFilter:
        settings, target = self._settings, self.target
        step_s = measurement.stamp - target.last.stamp if target else math.nan
        recent = 0 < step_s <= settings.resume_within_s
        if target and recent and target.passes_gate(measurement, settings.resume_radius_m):
            if measurement.ranged == target.last.ranged:
                target.add_measurement(measurement)
                return target
        elif target and committed:
            raise TargetNotVisibleError("the target is not where it was expected")
        return TargetFilter(measurement)
