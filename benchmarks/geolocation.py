"""Measure the target's position error and ellipse coverage in simulated flights.

python benchmarks/geolocation.py FIRST_SEED FLIGHT_COUNT
"""

import numpy as np
import typer

from odonet_ros.following.follower import Follower
from odonet_ros.following.settings import FollowerSettings
from odonet_ros.simulation.closed_loop import simulate_flight
from odonet_ros.simulation.metrics import score_positions
from odonet_ros.simulation.perception import NoisyPerception
from odonet_ros.simulation.world import World

DURATION_S = 30


def main(first_seed: int, flight_count: int, mode: str = "follow") -> None:
    """Print a Markdown table over all control cycles that have a target position."""
    groups: dict[str, list[np.ndarray]] = {"all": []}
    for seed in range(first_seed, first_seed + flight_count):
        world = World(seed)
        follower = Follower(FollowerSettings(**world.get_follower_settings() | {"mode": mode}))
        flight = list(simulate_flight(world, follower, NoisyPerception(seed), DURATION_S))
        sensor = "rangefinder" if world.scenario.rangefinder else "barometer"
        for name in ("all", f"{world.scenario.target}, {sensor}"):
            groups.setdefault(name, []).append(score_positions(flight))
    print("| | flights | median error | 95th percentile | in the 95% ellipse |")
    print("|---|---|---|---|---|")
    for name, flights in sorted(groups.items()):
        errors, is_covered = np.concatenate(flights).T
        figures = (*np.percentile(errors, [50, 95]), is_covered.mean())
        print(f"| {name} | {len(flights)} | {' | '.join(f'{x:.1%}' for x in figures)} |")


if __name__ == "__main__":
    typer.run(main)
