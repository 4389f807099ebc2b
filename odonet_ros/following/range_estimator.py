"""The range to one target, fused from every source, with its uncertainty."""

import math
from typing import NamedTuple

import numpy as np

from odonet_ros.following.parallax import ParallaxWindow
from odonet_ros.following.pose_history import Pose
from odonet_ros.following.range_filter import RangeFilter
from odonet_ros.following.settings import FollowerSettings
from odonet_ros.geometry.rotations import compute_norm

_MIN_RANGE_M, _MAX_RANGE_M = 0.5, 2000.0
_LOWER_BOUND_SIGMAS = 2.0
_MAX_STEP_FACTOR = 1.02  # by which one box's size may change a range that counts as motion
# The standard deviations below are of logarithms, which makes them relative errors.
_START_RANGE_STD, _TARGET_SIZE_STD, _TARGET_HEIGHT_STD = 0.1, 0.08, 0.1
_PARALLAX_OVERLAP_FACTOR = 1.5  # on the standard deviation: consecutive windows share samples
_SETTLING_S, _SETTLING_STD = 0.5, 0.2  # the first box is the user's, and the tracker refits it
_BASELINE_TIME_S, _COMPARISON_TIME_S = 4.0, 1.0
_DISAGREE_ABOVE, _AGREE_BELOW = math.log(1.3), math.log(1.2)
_UNOCCLUDED_FRACTION, _UNTRUNCATED_FRACTION = 0.8, 0.95  # of the baseline size, and of each side
_TRUNCATION_ERROR_FACTOR = 2
_PERSON_DEPTH_PER_WIDTH, _VEHICLE_DEPTH_PER_WIDTH = 0.6, 2.3
_BOX_MARGIN_FACTOR = 1.05  # a tracker's box is 0 to 10% taller than the target


class Observation(NamedTuple):
    """One box as angles. Each pair is horizontal, then vertical."""

    pose: Pose
    ray: np.ndarray
    """The unit vector from the camera to the box's centre, in world axes."""
    sides: np.ndarray
    """The box's width and height in image widths, as they would be at the image's centre."""
    side_stds: np.ndarray
    """Of the sides' logarithms."""
    angle_stds_rad: np.ndarray
    focal_widths: float | None
    """The focal length in image widths, if known. It and `sides` are normalised to one zoom."""


class RangeCandidate(NamedTuple):
    """What an observation implies, before it is accepted as the target's."""

    observation: Observation
    range_filter: RangeFilter
    range_m: float | None
    on_ground: bool
    unoccluded: bool
    angle_stds_rad: np.ndarray
    """Of the box's centre. A box that an occluder truncates is off centre along that side."""
    size_log_range: float | None


class RangeEstimator:
    """Call `evaluate_observation` for each box, and `accept_candidate` for the target's."""

    def __init__(self, settings: FollowerSettings, pose: Pose) -> None:
        self._settings, self._first_stamp = settings, pose.stamp
        self._filter, self._parallax = RangeFilter(pose, settings.target_height_m), ParallaxWindow()
        self._min_descent = math.sin(math.radians(settings.ground_from_deg))
        self._baseline_sides: np.ndarray | None = None
        """The moving average of the observed sides times the range."""
        self._recent_range_m, self._sample_count, self._stamp = 0.0, 0, pose.stamp
        self._has_size_prior = False
        self._source_errors: dict[str, float] = {}
        """For each source, the logarithm of its range over the fused range."""
        self.disagreement = ""
        """Names the sources of the shortest and the longest range while they are far apart."""
        self.scale_correction, self.height_correction_m = 1.0, 0.0
        """The accumulated effect of the size prior and parallax, which is not target motion."""

    @property
    def slope(self) -> np.ndarray:
        return self._filter.slope

    @property
    def relative_std(self) -> float:
        """The standard deviation of the range, as a fraction of it."""
        return self._filter.log_range_std

    @property
    def lower_bound_fraction(self) -> float:
        """The lower bound over the range. It covers every source while they disagree."""
        source_errors = self._source_errors.values() if self.disagreement else ()
        return math.exp(min([-_LOWER_BOUND_SIGMAS * self.relative_std, *source_errors]))

    def get_height_m(self, pose: Pose) -> float:
        """The vehicle's height above the ground under it."""
        if pose.rangefinder_height_m is not None:
            return pose.rangefinder_height_m
        return self._filter.get_height_m(pose)

    def evaluate_observation(
        self, observation: Observation, target_m: np.ndarray | None
    ) -> RangeCandidate:
        """Fuse an observation into a copy of the state. `target_m` is the predicted position."""
        pose, ray, sides = observation.pose, observation.ray, observation.sides
        range_filter = self._filter.copy()
        range_filter.predict_state(pose, target_m)
        range_filter.update_height()
        ground_m = range_filter.intersect_ground(ray, self._min_descent)

        expected_sides = self._predict_sides(sides, ground_m)
        shortfall = (_UNTRUNCATED_FRACTION * expected_sides - sides).clip(0)
        errors = _TRUNCATION_ERROR_FACTOR * shortfall
        angle_stds_rad = np.hypot(
            observation.angle_stds_rad, errors / (observation.focal_widths or 1)
        )
        unoccluded = bool(sides.prod() >= _UNOCCLUDED_FRACTION**2 * expected_sides.prod())

        ranged = self._baseline_sides is not None or ground_m is not None
        if ground_m is not None:
            range_filter.update_ground(ray, float(angle_stds_rad[1]))
        if self._baseline_sides is None and (start := self._get_start_range(observation, ranged)):
            range_filter.update_range(math.log(start[0]), start[1])
            ranged = True
        range_m = size_log_range = None
        if ranged:
            extra_stds = 2 * errors / expected_sides
            if not unoccluded or abs(pose.stamp - self._first_stamp) < _SETTLING_S:
                extra_stds = np.hypot(extra_stds, _SETTLING_STD if ground_m else 0)
            size_log_range = range_filter.update_size(
                ray, sides, observation.side_stds, extra_stds, observation.focal_widths
            )
            range_m = _get_range_m(range_filter)
            if ground_m and self._baseline_sides is not None:
                # The rest of a larger step revises the terrain, as `accept_candidate` does.
                range_m = float(
                    np.clip(range_m, ground_m / _MAX_STEP_FACTOR, ground_m * _MAX_STEP_FACTOR)
                )
        on_ground = ground_m is not None
        return RangeCandidate(
            observation,
            range_filter,
            range_m,
            on_ground,
            unoccluded,
            angle_stds_rad,
            size_log_range,
        )

    def accept_candidate(self, candidate: RangeCandidate) -> float:
        """Keep a candidate's state. Return the factor by which its range was then corrected."""
        observation = candidate.observation
        pose, self._filter = observation.pose, candidate.range_filter
        step_s, self._stamp = min(abs(pose.stamp - self._stamp), 0.2), pose.stamp
        if candidate.range_m is None:
            return 1.0
        range_m = _get_range_m(self._filter)
        self._sample_count += 1
        weight = max(step_s / _BASELINE_TIME_S, 1 / self._sample_count)
        sides = observation.sides * range_m
        baseline = sides if self._baseline_sides is None else self._baseline_sides
        self._baseline_sides = baseline + weight * (sides - baseline)
        recent_weight = max(step_s / _COMPARISON_TIME_S, 1 / self._sample_count)
        self._recent_range_m += recent_weight * (range_m - self._recent_range_m)
        if not candidate.unoccluded or abs(pose.stamp - self._first_stamp) < _SETTLING_S:
            return range_m / candidate.range_m

        prior = self._get_size_prior(candidate, self._baseline_sides / range_m)
        self._compare_sources(candidate, range_m, prior, step_s / _COMPARISON_TIME_S)
        log_range, height_m = self._filter.log_range, self._filter.get_height_m(pose)
        if prior and not self._has_size_prior:
            self._fuse_absolute(math.log(prior[1] / range_m), prior[2])
            self._has_size_prior = True
        self._parallax.add_sample(pose.stamp, pose.position_m, range_m * observation.ray)
        if fix := self._parallax.triangulate_target():
            self._source_errors["parallax"] = fix.log_range_error
            error = fix.log_range_error + log_range - self._filter.log_range
            self._fuse_absolute(error, fix.std * _PARALLAX_OVERLAP_FACTOR)
        correction = self._filter.log_range - log_range
        if correction:
            self.height_correction_m += self._filter.get_height_m(pose) - height_m
            self._correct_scale(correction)
        return _get_range_m(self._filter) / candidate.range_m

    def _predict_sides(self, sides: np.ndarray, ground_m: float | None) -> np.ndarray:
        """The sides that the unoccluded target would have."""
        if self._baseline_sides is None:
            return sides
        # An occluder shortens a side, so the side that implies the shorter range is the intact one.
        size_m = max(float((self._baseline_sides / sides).min()), self._recent_range_m)
        return self._baseline_sides / (ground_m or size_m)

    def _get_start_range(
        self, observation: Observation, ranged: bool
    ) -> tuple[float, float] | None:
        """A first range from the settings, and its standard deviation."""
        settings, focal_widths = self._settings, observation.focal_widths
        if settings.start_range_m:
            return settings.start_range_m, _START_RANGE_STD
        if settings.target_size_m and focal_widths and not ranged:
            size = math.sqrt(observation.sides.prod())
            return settings.target_size_m * focal_widths / size, _SETTLING_STD
        return None

    def _get_size_prior(
        self, candidate: RangeCandidate, sides: np.ndarray
    ) -> tuple[str, float, float] | None:
        """The setting that gives the target's metric size, the range by it, and its error."""
        settings, observation = self._settings, candidate.observation
        if not observation.focal_widths:
            return None
        width_rad, height_rad = (sides / observation.focal_widths).tolist()
        if settings.target_size_m:
            size_rad = math.sqrt(width_rad * height_rad)
            return "target_size_m", settings.target_size_m / size_rad, _TARGET_SIZE_STD
        # From above, a box includes the target's depth. It gives the height only of a target that
        # is upright: taller than wide, even if it were as long as a car.
        top_rad = width_rad * abs(observation.ray[2])
        upright = height_rad - _VEHICLE_DEPTH_PER_WIDTH * top_rad > 0.9 * width_rad
        if not (upright and candidate.on_ground and settings.target_height_m):
            return None
        horizontal = compute_norm(observation.ray[:2])
        projected_m = _BOX_MARGIN_FACTOR * settings.target_height_m * horizontal
        range_m = projected_m / (height_rad - _PERSON_DEPTH_PER_WIDTH * top_rad)
        return "target_height_m", range_m, _TARGET_HEIGHT_STD

    def _fuse_absolute(self, log_range_error: float, std: float) -> None:
        """An implausibly long range is discounted: believing it would close on the target."""
        sigmas = log_range_error / math.hypot(std, self.relative_std)
        std *= max(sigmas, 1) ** 2
        self._filter.update_range(self._filter.log_range + log_range_error, std)

    def _correct_scale(self, log_factor: float) -> None:
        factor = math.exp(log_factor)
        self.scale_correction *= factor
        self._recent_range_m *= factor
        self._parallax.scale_range(factor)
        if self._baseline_sides is not None:
            self._baseline_sides = self._baseline_sides * factor
        for source in self._source_errors.keys() - {"box size"}:
            self._source_errors[source] -= log_factor

    def _compare_sources(
        self,
        candidate: RangeCandidate,
        range_m: float,
        prior: tuple[str, float, float] | None,
        weight: float,
    ) -> None:
        pose, ray = candidate.observation.pose, candidate.observation.ray
        log_ranges = {"box size": candidate.size_log_range or 0}
        if prior:
            log_ranges[prior[0]] = math.log(prior[1])
        # This source takes the link's height as it is. Only a rangefinder measures the slope.
        height_m = (pose.measured_height_m or 0) - self._settings.target_height_m / 2
        descent = (
            -ray[2] if pose.rangefinder_height_m is None else self._filter.compute_descent(ray)
        )
        if candidate.on_ground and min(height_m, descent) > 0:
            log_ranges["ground intersection"] = math.log(height_m / descent)

        previous = self._source_errors
        errors = self._source_errors = {}
        if "parallax" in previous:  # a fix becomes obsolete as the terrain changes
            errors["parallax"] = previous["parallax"] * (1 - weight / 10)
        for source, log_range in log_ranges.items():
            error = log_range - math.log(range_m)
            errors[source] = error + (1 - weight) * (previous.get(source, error) - error)
        shortest, longest = min(errors, key=errors.__getitem__), max(errors, key=errors.__getitem__)
        spread = errors[longest] - errors[shortest]
        if spread < _AGREE_BELOW:
            self.disagreement = ""
        elif spread > _DISAGREE_ABOVE and not self.disagreement:
            self.disagreement = f"range sources disagree: {shortest} is nearer than {longest}"


def _get_range_m(range_filter: RangeFilter) -> float:
    return math.exp(np.clip(range_filter.log_range, math.log(_MIN_RANGE_M), math.log(_MAX_RANGE_M)))
