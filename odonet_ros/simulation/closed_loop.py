"""The closed loop of perception, follower and vehicle dynamics, in simulated time."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from odonet_ros.following.follower import Follower
from odonet_ros.following.vehicle import Decision, Telemetry
from odonet_ros.geometry import Box
from odonet_ros.simulation.camera import CameraView
from odonet_ros.simulation.perception import Perception
from odonet_ros.simulation.world import World
from odonet_ros.tracking import Estimate

TICK_S = 0.05
"""The period of the control loop and of telemetry."""
FPS = 10
TICKS_PER_FRAME = round(1 / FPS / TICK_S)
_STAMP_ERROR_FRACTION = 0.2  # of the telemetry's delay: the part that a link cannot measure


class FlightSample(NamedTuple):
    """Ground truth at one tick (in ENU), with the tracker's and the follower's outputs."""

    time_s: float
    view: CameraView
    velocity_m_s: np.ndarray
    yaw_rad: float
    yaw_rate_rad_s: float
    height_m: float
    target_m: np.ndarray
    target_speed_m_s: float
    is_occluded: bool
    decision: Decision
    estimate: Estimate | None
    """Of the frame captured at this tick, if any. The follower receives it `latency_s` later."""
    true_box: Box | None

    @property
    def standoff_m(self) -> float:
        """The horizontal distance from the camera to the target."""
        return math.dist(self.target_m[:2], self.view.position_m[:2])

    @classmethod
    def from_world(
        cls, world: World, decision: Decision, estimate: Estimate | None = None
    ) -> "FlightSample":
        """Sample the current state of `world`."""
        vehicle = world.vehicle
        return cls(
            world.time_s,
            world.get_view(),
            vehicle.velocity_m_s,
            vehicle.yaw_rad,
            vehicle.yaw_rate_rad_s,
            world.height_m,
            world.get_target_position_m(),
            world.traffic.get_target_speed_m_s(world.time_s),
            world.is_target_occluded(),
            decision,
            estimate,
            world.get_target_box() if estimate else None,
        )


def simulate_flight(
    world: World, follower: Follower, perception: Perception, duration_s: float
) -> Iterator[FlightSample]:
    """Enable `follower` and yield one sample per tick, with the scenario's delays applied."""
    pending_estimates: deque[Estimate] = deque()
    pending_telemetry: deque[Telemetry] = deque()
    for telemetry in world.sensors.generate_preflight(world.sample_telemetry()):
        follower.add_telemetry(telemetry, telemetry.stamp)
    follower.set_enabled(True)
    delay_s, latency_s = world.scenario.telemetry_delay_s, world.scenario.latency_s
    for tick in range(round(duration_s / TICK_S)):
        now = world.time_s
        estimate = perception(world) if tick % TICKS_PER_FRAME == 0 else None
        if estimate:
            pending_estimates.append(estimate)
        pending_telemetry.append(world.sample_telemetry())
        while pending_telemetry and pending_telemetry[0].stamp + delay_s < now + 1e-6:
            telemetry = pending_telemetry.popleft()
            stamp = telemetry.stamp + _STAMP_ERROR_FRACTION * delay_s
            follower.add_telemetry(replace(telemetry, stamp=stamp), now)
        while pending_estimates and pending_estimates[0].stamp + latency_s < now + 1e-6:
            follower.add_estimate(pending_estimates.popleft(), now)
        decision = follower.compute_decision(now)
        yield FlightSample.from_world(world, decision, estimate)
        world.advance_time(decision.command, TICK_S)
