"""A flight's output files: the overlay video, a plot of the trajectories and a CSV trace."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure

from odonet_ros.geometry import Box
from odonet_ros.geometry.rotations import compute_norm
from odonet_ros.io import Frame
from odonet_ros.io.video_writer import VideoWriter
from odonet_ros.simulation.closed_loop import FPS, TICK_S, FlightSample
from odonet_ros.simulation.metrics import compute_pointing_error_deg
from odonet_ros.simulation.perception import TrackerPerception
from odonet_ros.simulation.scenario import Scenario
from odonet_ros.tracking import Estimate
from odonet_ros.tracking.output.overlay import draw_overlay

_BANNER_PX = 26


def record_video(
    flight: Iterable[FlightSample], perception: TrackerPerception, path: Path
) -> Iterator[FlightSample]:
    """Yield the samples of `flight`, writing each frame with its estimate and the status."""
    with closing(VideoWriter(path, FPS)) as video:
        for sample in flight:
            if sample.estimate and perception.image is not None:
                canvas = draw_overlay(Frame.from_image(perception.image), sample.estimate)
                canvas[-_BANNER_PX:] //= 4
                state = sample.decision.holding or "following"
                status = f"{compute_norm(sample.velocity_m_s):4.1f} m/s  {state}"
                corner, font = (8, len(canvas) - 8), cv2.FONT_HERSHEY_SIMPLEX
                cv2.putText(canvas, status, corner, font, 0.5, (255, 255, 255), 1, cv2.LINE_AA)
                video.write_frame(canvas)
            yield sample


def write_trace(flight: Sequence[FlightSample], path: Path) -> None:
    """Write one CSV row per frame, to diagnose a failure without repeating the flight."""
    rows = [_format_row(sample, sample.estimate) for sample in flight if sample.estimate]
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def _format_row(sample: FlightSample, estimate: Estimate) -> dict[str, str]:
    def format_box(box: Box | None) -> str:
        return " ".join(f"{value:.0f}" for value in box or ())

    numbers = {
        "time_s": sample.time_s,
        "standoff_m": sample.standoff_m,
        "height_m": sample.height_m,
        "speed_m_s": compute_norm(sample.velocity_m_s),
        "target_speed_m_s": sample.target_speed_m_s,
        "left_deg": compute_pointing_error_deg(sample, both_axes=False),
        "off_centre_deg": compute_pointing_error_deg(sample, both_axes=True),
    }
    return {
        **{name: f"{value:.1f}" for name, value in numbers.items()},
        "covered": str(int(sample.is_occluded)),
        "true_box": format_box(sample.true_box),
        "state": estimate.state.value,
        "box_or_expected": format_box(estimate.expected_box),
        "weighed": "; ".join(
            f"{format_box(measurement.box)} ({measurement.features.care:.2f})"
            for measurement in estimate.evidence
        ),
        "holding": sample.decision.holding,
    }


def plot_paths(flight: Sequence[FlightSample], scenario: Scenario, path: Path) -> None:
    """Save a plot of both trajectories from above, and of the stand-off over time."""
    times_s = [sample.time_s for sample in flight]
    vehicle_m = np.array([sample.view.position_m[:2] for sample in flight])
    target_m = np.array([sample.target_m[:2] for sample in flight])
    figure = Figure((11, 5), layout="constrained")
    camera = "gimbal" if scenario.gimbal else "fixed camera"
    figure.suptitle(f"Seed {scenario.seed}: {scenario.target}, {camera}")
    map_axes, standoff_axes = figure.subplots(1, 2)

    for name, xy_m in (("vehicle", vehicle_m), ("target", target_m)):
        map_axes.plot(*xy_m.T, marker="o", markersize=4, markevery=round(5 / TICK_S), label=name)
    map_axes.set(title="From above; a dot every 5 s", xlabel="east (m)", ylabel="north (m)")
    map_axes.set_aspect("equal", adjustable="datalim")

    distances_m = [sample.standoff_m for sample in flight]
    standoff_axes.plot(times_s, distances_m, label="actual")
    standoff_axes.axhline(scenario.standoff_m, color="black", linestyle=":", label="setpoint")
    holding = [bool(sample.decision.holding) for sample in flight]
    standoff_axes.fill_between(times_s, distances_m, where=holding, color="0.85", label="holding")
    standoff_axes.set(title="Stand-off", xlabel="time (s)", ylabel="horizontal distance (m)")
    for axes in (map_axes, standoff_axes):
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path)
