"""The grid search for the baseline's gains: `python -m odonet_ros.simulation.pid_search`."""

from itertools import product

import numpy as np
from joblib import Parallel, delayed

from odonet_ros.simulation.metrics import compute_pointing_rms_deg
from odonet_ros.simulation.monte_carlo import simulate_pid_flight
from odonet_ros.simulation.perception import GroundTruthPerception
from odonet_ros.simulation.pid import PidGains
from odonet_ros.simulation.scenario import Scenario

_GRIDS = {  # proportional, integral and derivative gains, keyed by `Scenario.gimbal`
    False: ((2, 3.5, 5), (0.5, 2, 5), (0.7, 1, 1.4, 1.9)),
    True: ((2, 3.5, 5, 7), (2, 5, 10, 16), (0.3, 0.6, 1)),
}
_SEEDS = range(16)


def _compute_error_deg(gains: PidGains, gimbal: bool) -> float:
    scenarios = [
        scenario for scenario in map(Scenario.from_seed, _SEEDS) if scenario.gimbal == gimbal
    ]
    errors = [
        compute_pointing_rms_deg(
            simulate_pid_flight(scenario, 30, gains, GroundTruthPerception(scenario.seed)), gimbal
        )
        for scenario in scenarios
    ]
    return float(np.sqrt(np.mean(np.square(errors))))


def main() -> None:
    """Print the five gain sets with the lowest RMS pointing error for each camera mount."""
    for gimbal, axes in _GRIDS.items():
        grid = [PidGains(*gains) for gains in product(*axes)]
        errors = Parallel(n_jobs=-1)(delayed(_compute_error_deg)(gains, gimbal) for gains in grid)
        for error_deg, gains in sorted(zip(errors, grid, strict=True))[:5]:
            print(f"{gimbal=}  {error_deg:.2f} degrees  {gains}")


if __name__ == "__main__":
    main()
