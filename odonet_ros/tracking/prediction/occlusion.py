"""Occlusion detection, the occluded target's predicted path, and gating of distractors."""

import math
from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np
import numpy.ma  # `np.quantile` would import it on its first call, and stall that frame

from odonet_ros.geometry import Box

_TRAJECTORY_S = 3.0  # the longest transition from unoccluded to occluded that is detected
_UNOCCLUDED_FROM, _OCCLUDED_BELOW = 0.9, 0.75  # fractions of a side's baseline length
_VELOCITY_SPAN_S, _STRAIGHTNESS_SPAN_S = 0.7, 1.5  # of the two line fits to the trajectory
_OCCLUSION_TIMEOUT_S = 4.0
_RECEDING_S = 4.0  # assumed time in which the target's range doubles, which slows it in the image
_MIN_SIZE_PX = 24  # the position error of a smaller target is no smaller

# Lengths are in target sizes.
_IMAGE_MARGIN = 1.2
_MAX_PATH_RESIDUAL = 0.2  # RMS about a straight line; a less regular path has no predictive value
_MIN_SPEED_HZ = 0.2  # a slower target has no usable heading
_REACHABLE_SPEED_HZ = 0.7  # any target can reach this image speed by turning across the view
_GATE_RADIUS, _MAX_CANDIDATE_SIZE, _REACH_MARGIN = 0.9, 1.2, 1.2
_MIN_SPEED_RATIO, _MAX_SPEED_RATIO = 0.25, 1.4  # relative to the predicted speed
_MAX_TURN_RAD = math.radians(80)
_MIN_DEPARTURE, _MIN_APPROACH = 0.1, 0.25  # displacements that show a candidate's direction
_ASSOCIATION_RADIUS, _TRACKLET_TIMEOUT_S = 0.7, 0.7


class GateResult(IntEnum):
    """Whether a candidate's motion allows it to be the occluded target. Higher is better."""

    DISTRACTOR = 0
    UNCONFIRMED = 1
    CONSISTENT = 2


@dataclass
class _Tracklet:
    """An object that resembles the target, associated from one candidate to the next."""

    positions: np.ndarray
    """(2, 2): its first and last centres, in pixels of the newest frame."""
    last_seen_s: float
    is_distractor: bool


class Occlusion:
    """Separates the target from identical distractors by position and heading.

    Positions are in pixels of the newest frame, and move with the ground as the camera moves.
    """

    def __init__(self, unoccluded_box: Box, velocity_px_s: np.ndarray) -> None:
        self._box, self._age_s = unoccluded_box, 0.0
        self._size_px = max(unoccluded_box.size, _MIN_SIZE_PX)
        start = np.array([*unoccluded_box.centre, 1])
        self._path = np.array([start, np.append(velocity_px_s, 0) + start / _RECEDING_S])
        """(2, 3): entry point and velocity, homogeneous so that a homography transforms both."""
        self._tracklets: list[_Tracklet] = []
        self._has_distractors = False

    @property
    def expected_box(self) -> Box:
        x, y = self._predict_position(self._age_s).tolist()
        return Box.from_centre(x, y, self._box.w, self._box.h)

    def advance_frame(self, homography: np.ndarray | None, step_s: float) -> bool:
        """Apply the camera's 3 x 3 motion. Return whether the predicted path is still valid."""
        self._age_s = age_s = self._age_s + step_s
        if homography is None or age_s > _OCCLUSION_TIMEOUT_S:
            return False
        self._path = self._path @ homography.T
        self._tracklets = [
            each for each in self._tracklets if age_s - each.last_seen_s < _TRACKLET_TIMEOUT_S
        ]
        for tracklet in self._tracklets:
            tracklet.positions = cv2.perspectiveTransform(tracklet.positions[None], homography)[0]
        depths = [(1, 0), (1, age_s)] @ self._path[:, 2]
        return bool(depths.min() > 0)  # otherwise the path is behind the camera

    def gate_candidate(self, box: Box) -> GateResult:
        """Add `box` to its tracklet, and test whether that tracklet can be the target."""
        tracklet, entry = self._associate_tracklet(box), self._predict_position(0)
        tracklet.positions[1], tracklet.last_seen_s = box.centre, self._age_s
        first, last = np.linalg.norm(tracklet.positions - entry, axis=1) / self._size_px
        if tracklet.is_distractor or (first > _GATE_RADIUS and last < first - _MIN_APPROACH):
            self._has_distractors = True
            return GateResult.DISTRACTOR
        if box.size > _MAX_CANDIDATE_SIZE * self._size_px:  # it may include a neighbour
            return GateResult.UNCONFIRMED
        is_consistent = self._is_in_gate(box) or last > first + _MIN_DEPARTURE
        return GateResult.CONSISTENT if is_consistent else GateResult.UNCONFIRMED

    def _is_in_gate(self, box: Box) -> bool:
        """At the prediction or, with no distractors, at the entry point: a target may reverse."""
        ages_s = [self._age_s] if self._has_distractors else [self._age_s, 0]
        distance_px = min(math.dist(box.centre, self._predict_position(age)) for age in ages_s)
        return distance_px < _GATE_RADIUS * self._size_px

    def _is_reachable(self, box: Box) -> bool:
        """Whether the target can have reached `box` by turning or by changing its speed."""
        entry, age_s = self._predict_position(0), self._age_s
        observed = (box.centre - entry) / self._size_px
        predicted = (self._predict_position(age_s) - entry) / self._size_px
        distance, expected = math.hypot(*observed), math.hypot(*predicted)
        is_ahead = observed @ predicted >= distance * expected * math.cos(_MAX_TURN_RAD)
        reach = max(expected * (1 + age_s / _RECEDING_S), _REACHABLE_SPEED_HZ * age_s)
        in_range = _MIN_SPEED_RATIO * expected < distance < _MAX_SPEED_RATIO * reach + _REACH_MARGIN
        return self._is_in_gate(box) or bool(is_ahead and in_range)

    def _predict_position(self, age_s: float) -> np.ndarray:
        *position, depth = (1, age_s) @ self._path
        return np.divide(position, depth)

    def _associate_tracklet(self, box: Box) -> _Tracklet:
        age_s, base_radius_px = self._age_s, _ASSOCIATION_RADIUS * self._size_px
        speed_px_s = math.dist(*map(self._predict_position, (age_s, age_s - 0.1))) / 0.1

        def compute_cost(tracklet: _Tracklet) -> float:
            radius_px = base_radius_px + speed_px_s * (age_s - tracklet.last_seen_s)
            return math.dist(box.centre, tracklet.positions[1]) / radius_px

        tracklet = min(self._tracklets, key=compute_cost, default=None)
        if not tracklet or compute_cost(tracklet) > 1:
            tracklet = _Tracklet(np.array([box.centre] * 2), age_s, not self._is_reachable(box))
            self._tracklets.append(tracklet)
        return tracklet


class Trajectory:
    """The target's recent visible boxes, in pixels of the newest frame."""

    def __init__(self) -> None:
        self._rows = np.empty((0, 5))  # time, centre x, centre y, width, height

    def add_box(self, time_s: float, visible_box: Box) -> None:
        """Append a measurement, and drop those older than `_TRAJECTORY_S`."""
        recent = self._rows[self._rows[:, 0] > time_s - _TRAJECTORY_S]
        self._rows = np.vstack([recent, (time_s, *visible_box.centre, *visible_box[2:])])

    def apply_warp(self, warp: np.ndarray | None) -> None:
        """Apply one frame's 2 x 3 camera motion. If that is unknown, clear the trajectory."""
        if warp is None:
            self._rows = self._rows[:0]
        else:
            self._rows[:, 1:3] = self._rows[:, 1:3] @ warp[:, :2].T + warp[:, 2]

    def is_unoccluded(self) -> bool:
        """Whether the newest box has about its baseline size."""
        return bool(self._compute_visible_fractions()[-1] >= _UNOCCLUDED_FROM)

    def detect_occlusion(self, image_size: tuple[int, int]) -> Occlusion | None:
        """Return an occlusion if the target kept a constant velocity while its box shrank."""
        times_s, centres, sides = self._rows[:, 0], self._rows[:, 1:3], self._rows[:, 3:]
        if (
            not len(times_s)
            or (visible := self._compute_visible_fractions())[-1] >= _OCCLUDED_BELOW
        ):
            return None
        if (abs(2 * centres[-1] - image_size) + _IMAGE_MARGIN * sides[-1] > image_size).any():
            return None  # the image border has truncated the box
        onset = np.flatnonzero(visible >= _UNOCCLUDED_FROM)[-1]

        # The occluder truncates the front of the box, so the target's centre is ahead of the box's.
        path, truncations = centres.copy(), (sides[onset] - sides[onset:]).clip(0)
        axis = truncations[-1].argmax()
        direction = np.sign(centres[onset, axis] - centres[0, axis])
        path[onset:, axis] += direction * truncations[:, axis] / 2

        velocity, _ = _fit_line(times_s, path, _VELOCITY_SPAN_S)
        _, residual_px = _fit_line(times_s, path, _STRAIGHTNESS_SPAN_S)
        box = Box.from_centre(*path[-1].tolist(), *sides[onset].tolist())
        is_moving = math.hypot(*velocity) > _MIN_SPEED_HZ * box.size
        is_straight = residual_px < _MAX_PATH_RESIDUAL * box.size
        return Occlusion(box, velocity) if is_moving and is_straight else None

    def _compute_visible_fractions(self) -> np.ndarray:
        """Each box's side over its baseline length, on the axis that has shrunk more."""
        fractions = self._rows[:, 3:] / np.quantile(self._rows[:, 3:], 0.75, axis=0)
        return np.asarray(fractions[:, fractions[-1].argmin()])


def _fit_line(times_s: np.ndarray, path: np.ndarray, span_s: float) -> tuple[np.ndarray, float]:
    """Return the velocity over the last `span_s` of `path`, and the fit's RMS residual."""
    recent = times_s >= min(times_s[-1] - span_s, times_s[-2])
    offsets_s = times_s[recent] - times_s[-1]
    velocity, end = np.polyfit(offsets_s, path[recent], 1)
    residuals = path[recent] - end - np.outer(offsets_s, velocity)
    return velocity, math.sqrt(np.square(residuals).sum(1).mean())
