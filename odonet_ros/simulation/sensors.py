"""The autopilot's estimate of the simulated vehicle's state, with its errors."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from odonet_ros.following.vehicle import Quaternion, Telemetry
from odonet_ros.simulation.multicopter import Multicopter
from odonet_ros.simulation.scenario import DRIFT_DURATION_S, Scenario

_POSITION_STD_M, _VELOCITY_STD_M_S, _RANGEFINDER_STD_M = 0.02, 0.03, 0.05
_QUATERNION_STD = 0.0005  # 0.06 degrees about each axis
_CLIMB_DURATION_S = 10


class Sensors:
    """`home_m` is the true take-off point, above which the barometric height is reported."""

    def __init__(self, scenario: Scenario, home_m: np.ndarray, random: np.random.Generator) -> None:
        self._scenario, self._random = scenario, random
        self._home_altitude_m = float(home_m[2]) + scenario.home_reset_m

    def get_barometer_error_m(self, time_s: float) -> float:
        """Return the excess of the reported altitude that has accumulated since arming."""
        drift_m = self._scenario.barometer_drift_m * min(time_s / DRIFT_DURATION_S, 1)
        return self._scenario.barometer_error_m + drift_m

    def measure_telemetry(self, vehicle: Multicopter, height_m: float, time_s: float) -> Telemetry:
        """Return a noisy sample. Only a rangefinder reports `height_m`, the true clearance."""
        scenario, add_noise = self._scenario, self._random.normal
        error_m = scenario.home_reset_m + self.get_barometer_error_m(time_s)
        east, north, up = add_noise(vehicle.position_m, _POSITION_STD_M).tolist()
        velocity = add_noise(vehicle.velocity_m_s, _VELOCITY_STD_M_S).tolist()
        rangefinder_m = add_noise(height_m, _RANGEFINDER_STD_M)
        return Telemetry(
            stamp=time_s,
            position_m=(east, north, up + error_m),
            velocity_m_s=(velocity[0], velocity[1], velocity[2]),
            attitude=self._perturb_attitude(vehicle.attitude),
            height_m=up + error_m - self._home_altitude_m,
            in_external_mode=True,
            gimbal_attitude=self._perturb_attitude(vehicle.gimbal_attitude)
            if scenario.gimbal
            else None,
            rangefinder_height_m=rangefinder_m if scenario.rangefinder else None,
        )

    def generate_preflight(self, hover: Telemetry) -> Iterator[Telemetry]:
        """Yield 1 Hz telemetry before `hover`: on the ground, home reset at arming, climb."""
        east, north, _ = hover.position_m
        hover_height_m = hover.height_m or 0
        for index in range(-2, _CLIMB_DURATION_S):
            height_m = hover_height_m * max(index, 0) / _CLIMB_DURATION_S
            yield replace(
                hover,
                stamp=hover.stamp + index - _CLIMB_DURATION_S,
                position_m=(east, north, self._home_altitude_m + height_m),
                velocity_m_s=(0, 0, hover_height_m / _CLIMB_DURATION_S * (index >= 0)),
                height_m=height_m if index >= 0 else self._scenario.home_reset_m,
                in_external_mode=False,
                rangefinder_height_m=None,
            )

    def _perturb_attitude(self, attitude: Quaternion) -> Quaternion:
        noisy = self._random.normal(attitude, _QUATERNION_STD)
        return tuple((noisy / np.linalg.norm(noisy)).tolist())
