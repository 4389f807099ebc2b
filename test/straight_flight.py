"""A simulated flight behind a walker on a straight line, with the follower's default limits."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from odonet_ros.following.follower import Follower
from odonet_ros.following.settings import SIMULATION_PROFILE, FollowerSettings
from odonet_ros.simulation.closed_loop import FlightSample, simulate_flight
from odonet_ros.simulation.perception import NoisyPerception, Perception
from odonet_ros.simulation.scenario import Scenario
from odonet_ros.simulation.traffic import GroundPose
from odonet_ros.simulation.world import World

STANDOFF_M = 20.0
BASE_SCENARIO = replace(
    Scenario.from_seed(
        3
    ),  # a walker, a fixed camera, 200 ms of latency and 100 ms of telemetry delay
    standoff_m=STANDOFF_M,
    height_m=10.0,
    slope=(0, 0),
    wind_m_s=(2, 1),
    mounting_error_deg=(0, 0, 0),
    rangefinder=False,
    barometer_error_m=0,
    barometer_drift_m=0,
    home_reset_m=2,
)


class StraightWorld(World):
    """The walker waits for 1 s, then accelerates at 0.5 m/s² away from the vehicle."""

    def __init__(self, grade: float = 0, speed_m_s: float = 1.5, **changes: Any) -> None:
        scenario = replace(BASE_SCENARIO, **changes)
        east, north, heading = World(scenario).traffic.get_target_pose(0)
        cos, sin = math.cos(heading), math.sin(heading)
        super().__init__(replace(scenario, slope=(grade * cos, grade * sin)))

        def compute_placement(time_s: float) -> GroundPose:
            elapsed_s = max(time_s - 1, 0)
            ramp_s = min(elapsed_s, abs(speed_m_s) / 0.5)
            distance_m = math.copysign(ramp_s**2 / 4, speed_m_s) + speed_m_s * (elapsed_s - ramp_s)
            return GroundPose(east + distance_m * cos, north + distance_m * sin, heading)

        self.traffic.get_target_pose = compute_placement

    def is_target_occluded(self) -> bool:
        return False


def fly_with_defaults(
    world: World, seconds: float, perception: Perception | None = None, **changes: Any
) -> Iterator[FlightSample]:
    """Fly in closed loop with the default limits instead of `SIMULATION_PROFILE`."""
    settings = {
        name: value
        for name, value in world.get_follower_settings().items()
        if name not in SIMULATION_PROFILE
    }
    follower = Follower(FollowerSettings.from_values(settings | changes))
    return simulate_flight(world, follower, perception or NoisyPerception(), seconds)


def get_true_range_m(moment: FlightSample) -> float:
    return math.dist(moment.target_m, moment.view.position_m)
