"""Monte Carlo trials: each scenario is run with the follower and with the PID baseline."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from joblib import Parallel, delayed

from odonet_ros.following.follower import Follower
from odonet_ros.following.settings import FollowerSettings
from odonet_ros.simulation import metrics
from odonet_ros.simulation.closed_loop import TICK_S, FlightSample, simulate_flight
from odonet_ros.simulation.metrics import Flight
from odonet_ros.simulation.perception import GroundTruthPerception, Perception, TrackerPerception
from odonet_ros.simulation.pid import BEST_GAINS, PidFollower, PidGains
from odonet_ros.simulation.recording import plot_paths, record_video, write_trace
from odonet_ros.simulation.scenario import Scenario
from odonet_ros.simulation.world import World
from odonet_ros.tracking import Tracker

FlightResult = dict[str, Any]
"""One entry of `flights.json`; `docs/simulation.md` lists the fields."""
_BASELINE_KEYS = (
    "pid_pointing_rms",
    "pid_right_target",
    "true_box_pid_pointing_rms",
    "pid_off_centre_rms",
)


def run_trials(
    video_paths: Mapping[int, Path | None],
    duration_s: float,
    job_count: int,
    tracker_arguments: Mapping[str, Any],
    trace_directory: Path | None = None,
    with_baseline: bool = True,
) -> Iterator[FlightResult]:
    """Yield one result per key (seed) of `video_paths`, in order.

    A seed with a path also writes its video there, and a trajectory plot with suffix `.png`.
    """
    arguments = {**tracker_arguments, "threads": 1} if job_count > 1 else tracker_arguments
    return Parallel(n_jobs=job_count, return_as="generator")(
        delayed(_run_trial)(seed, duration_s, arguments, video_path, trace_directory, with_baseline)
        for seed, video_path in video_paths.items()
    )


def simulate_pid_flight(
    scenario: Scenario, duration_s: float, gains: PidGains, perception: Perception
) -> list[FlightSample]:
    """Run `scenario` with the PID baseline in control of pointing."""
    world = World(scenario)
    follower = PidFollower(FollowerSettings.from_values(world.get_follower_settings()), gains)
    return list(simulate_flight(world, follower, perception, duration_s))


def score_flight(
    flight: Flight, scenario: Scenario, settings: FollowerSettings, perception: Perception | None
) -> FlightResult:
    """Return the metrics of `flight` and of the PID baseline on the same scenario.

    `perception` drives the baseline: an unused source of the type that `flight` had, or None to
    skip the baseline.
    """
    errors = metrics.compute_standoff_errors(flight, scenario.standoff_m)
    violations = metrics.find_limit_violations(flight, settings)
    positions = metrics.score_positions(flight)
    return {
        "seed": scenario.seed,
        "in_frame": metrics.compute_in_frame_fraction(flight),
        "right_target": metrics.ends_on_correct_target(flight),
        "limit_violations": len(violations),
        "broken_limits": sorted(set(violations)),
        "standoff_error": float(np.mean(errors)) if errors else None,
        "worst_standoff_error": max(errors, default=None),
        "position_error": float(np.median(positions[:, 0])) if len(positions) else None,
        "ellipse_coverage": float(positions[:, 1].mean()) if len(positions) else None,
        "pointing_rms": metrics.compute_pointing_rms_deg(flight, scenario.gimbal),
        "off_centre_rms": metrics.compute_pointing_rms_deg(flight, both_axes=True),
        **_score_baseline(scenario, flight[-1].time_s + TICK_S, perception),
        "longest_cover_s": metrics.compute_longest_occlusion_s(flight),
        "holding_at_end": flight[-1].decision.holding,
        "scenario": asdict(scenario),
    }


def _score_baseline(
    scenario: Scenario, duration_s: float, perception: Perception | None
) -> FlightResult:
    if perception is None:
        return dict.fromkeys(_BASELINE_KEYS)
    gains = BEST_GAINS[scenario.gimbal]
    baseline = simulate_pid_flight(scenario, duration_s, gains, perception)
    ground_truth = GroundTruthPerception(scenario.seed)
    ground_truth_flight = simulate_pid_flight(scenario, duration_s, gains, ground_truth)
    values = (
        metrics.compute_pointing_rms_deg(baseline, scenario.gimbal),
        metrics.ends_on_correct_target(baseline),
        metrics.compute_pointing_rms_deg(ground_truth_flight, scenario.gimbal),
        metrics.compute_pointing_rms_deg(baseline, both_axes=True),
    )
    return dict(zip(_BASELINE_KEYS, values, strict=True))


def format_summary(results: Sequence[FlightResult]) -> str:
    """Return the metrics aggregated over all flights, one per line."""

    def get_column(name: str) -> np.ndarray:
        return np.array([result[name] for result in results if result[name] is not None])

    def compute_rms(name: str) -> float:
        return float(np.sqrt(np.mean(get_column(name) ** 2)))

    errors = get_column("standoff_error")
    standoff = f"{errors.mean():.1%}; worst flight {errors.max():.1%}" if len(errors) else "unknown"
    baseline = ""
    if len(get_column("pid_pointing_rms")):
        ratio = np.median(get_column("pointing_rms") / get_column("pid_pointing_rms"))
        pid_rms_deg = compute_rms("pid_pointing_rms")
        baseline = f"; PID {pid_rms_deg:.2f}°; {ratio:.2f} of the PID's in the median flight"
    return (
        f"in frame: {get_column('in_frame').mean():.1%}\n"
        f"ended on the right target: {get_column('right_target').sum()} of {len(results)}\n"
        f"stand-off error in steady motion: {standoff}\n"
        f"limit violations: {get_column('limit_violations').sum()}\n"
        f"pointing error: {compute_rms('pointing_rms'):.2f}° RMS{baseline}"
    )


@lru_cache(maxsize=1)
def _load_tracker(**arguments: Any) -> Tracker:
    """Return the worker process's tracker. `Tracker.start` resets it for each flight."""
    if arguments.get("threads") == 1:
        cv2.setNumThreads(1)
    return Tracker(**arguments)


def _run_trial(
    seed: int,
    duration_s: float,
    arguments: Mapping[str, Any],
    video_path: Path | None,
    trace_directory: Path | None,
    with_baseline: bool,
) -> FlightResult:
    tracker = _load_tracker(**arguments)
    world, perception = World(seed), TrackerPerception(tracker)
    settings = FollowerSettings.from_values(world.get_follower_settings())
    samples = simulate_flight(world, Follower(settings), perception, duration_s)
    flight = list(record_video(samples, perception, video_path) if video_path else samples)
    if video_path:
        plot_paths(flight, world.scenario, video_path.with_suffix(".png"))
    if trace_directory:
        write_trace(flight, trace_directory / f"{seed}.csv")
    baseline_perception = TrackerPerception(tracker) if with_baseline else None
    return score_flight(flight, world.scenario, settings, baseline_perception)
