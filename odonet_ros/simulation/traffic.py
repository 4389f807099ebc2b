"""Poses on the ring road of the target, its distractors and the roof that occludes it."""

import math
from typing import NamedTuple

import numpy as np

from odonet_ros.simulation.scenario import Scenario

ROOF_HEIGHT_M, ROOF_WIDTH_M = 2.2, 14.0
_RADIUS_M = 72.0
_PERIOD_S = 40.0  # of the speed profile, which starts and ends at rest and has one stop
_STEP_S = 0.05
_OVERRUN_S = 0.3  # the vehicle's braking distance shortens the occlusion by about this


class GroundPose(NamedTuple):
    """A position in world axes, and a heading anticlockwise from east."""

    east_m: float
    north_m: float
    heading_rad: float


class Traffic:
    """Trajectories that depend only on the scenario and the time."""

    def __init__(self, scenario: Scenario) -> None:
        random = np.random.default_rng([scenario.seed, 1])
        self._is_car = scenario.target == "car"
        self._bend_phase, self._weave_phase, start = random.uniform(0, math.tau, 3)
        angles = start + random.choice([-1, 1]) * np.linspace(0, math.tau, 701)
        radii = _RADIUS_M + 7 * np.sin(3 * angles + self._bend_phase)
        self.road_m = np.c_[radii * np.cos(angles), radii * np.sin(angles)]
        """The closed centre line: shape (701, 2), east and north."""
        segment_lengths_m = np.linalg.norm(np.diff(self.road_m, axis=0), axis=1)
        self._arc_lengths_m = np.r_[0, segment_lengths_m.cumsum()]
        tangents = np.gradient(self.road_m, self._arc_lengths_m, axis=0)
        self._centre_line = self.road_m @ (1, 1j)  # complex: `np.interp` handles both axes at once
        self._left_normals = tangents @ (1j, -1)

        self._times_s = np.arange(0, _PERIOD_S + _STEP_S / 2, _STEP_S)
        self._speeds_m_s = _compute_speed_profile(scenario, self._times_s)
        self._travelled_m = self._speeds_m_s.cumsum() * _STEP_S
        self._cruise_m_s = scenario.speed_m_s

        occlusion_s = scenario.cover_at_s, scenario.cover_at_s + scenario.cover_s + _OVERRUN_S
        entry_m, exit_m = map(self._get_progress_m, occlusion_s)
        self.roof_pose = self._compute_pose((entry_m + exit_m) / 2, 0, weave_m=0)
        # The roof is nearer to the camera than the ground, so it occludes more than its length.
        self.roof_length_m = (exit_m - entry_m) * (1 - ROOF_HEIGHT_M / scenario.height_m)

    def get_target_pose(self, time_s: float) -> GroundPose:
        """Return the target's pose."""
        if self._is_car:
            return self._compute_pose(self._get_progress_m(time_s), -2.8, weave_m=0.5)
        return self._compute_pose(self._get_progress_m(time_s), -1.5, weave_m=2.5)

    def get_target_speed_m_s(self, time_s: float) -> float:
        """Return the target's speed along the road."""
        return float(np.interp(time_s % _PERIOD_S, self._times_s, self._speeds_m_s))

    def get_distractor_poses(self, time_s: float) -> list[GroundPose]:
        """Return ten poses: one behind the target, one ahead of it, then eight oncoming."""
        gap_m, spacing_m, lane_m = (13, 55, -2.8) if self._is_car else (5, 14, -1.5)
        offset_m = gap_m * (1 + 0.3 * math.sin(0.4 * time_s))
        target_m = self._get_progress_m(time_s)
        poses = [self._compute_pose(target_m + sign * offset_m, lane_m, 0.5) for sign in (-1, 1)]
        for index in range(8):
            arc_length_m = (index + 1) * spacing_m - 0.8 * self._cruise_m_s * time_s
            east, north, heading = self._compute_pose(arc_length_m, 2.6, weave_m=0.5)
            poses.append(GroundPose(east, north, heading + math.pi))
        return poses

    def _get_progress_m(self, time_s: float) -> float:
        periods, remainder_s = divmod(time_s, _PERIOD_S)
        within_m = np.interp(remainder_s, self._times_s, self._travelled_m)
        return float(periods * self._travelled_m[-1] + within_m)

    def _compute_pose(self, arc_length_m: float, left_m: float, weave_m: float) -> GroundPose:
        ends_m = arc_length_m + np.array([-0.4, 0.4])
        wavelength_m = 60 if self._is_car else 18
        offsets_m = left_m + weave_m * np.sin(math.tau * ends_m / wavelength_m + self._weave_phase)
        ends_m %= self._arc_lengths_m[-1]
        points = np.interp(ends_m, self._arc_lengths_m, self._centre_line)
        normals = np.interp(ends_m, self._arc_lengths_m, self._left_normals)
        rear, front = (points + offsets_m * normals).tolist()
        centre, direction = (rear + front) / 2, front - rear
        return GroundPose(centre.real, centre.imag, math.atan2(direction.imag, direction.real))


def _compute_speed_profile(scenario: Scenario, times_s: np.ndarray) -> np.ndarray:
    acceleration_m_s2 = 2.5 if scenario.target == "car" else 1.5
    from_stop_s = abs(times_s - scenario.stop_at_s - scenario.stop_s / 2) - scenario.stop_s / 2
    from_rest_s = np.minimum.reduce([times_s - 0.5, from_stop_s, _PERIOD_S - times_s])
    return np.clip(acceleration_m_s2 * from_rest_s, 0, scenario.speed_m_s)
