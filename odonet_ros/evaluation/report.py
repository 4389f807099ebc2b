"""The self-contained HTML report: metric tables, plots, timelines, failures and flights."""

import base64
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from odonet_ros.evaluation import glossary, metrics
from odonet_ros.evaluation.flight_report import describe_flight
from odonet_ros.evaluation.flights import Flight
from odonet_ros.evaluation.plots import COLOURS, create_axes, encode_svg
from odonet_ros.evaluation.run_report import describe_run
from odonet_ros.evaluation.runs import Run, select_labelled

RunsByTracker = Mapping[str, Mapping[str, Run]]


def render_report(
    summary: dict[str, Any],
    runs: RunsByTracker,
    first_stamps: Mapping[str, float] | None = None,
    flight: Flight | None = None,
) -> str:
    """Return the page for `summary` (the content of `results.json`) and `runs[tracker][name]`.

    `first_stamps` has the origin of each sequence's time axis; the default is the run's start.
    """
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.globals |= {"colours": COLOURS, "drift_causes": glossary.DRIFT_CAUSES}
    sequences: dict[str, dict[str, Any]] = {}
    for tracker, tracker_runs in runs.items():
        for name, run in tracker_runs.items():
            first_stamp = (first_stamps or {}).get(name, run.frames["stamp"][0])
            sequences.setdefault(name, {})[tracker] = describe_run(run, first_stamp)
    rows = [tracker["overall"] for tracker in summary["trackers"].values()]
    return environment.get_template("report.html").render(
        summary,
        columns={key: text for key, text in glossary.METRICS.items() if any(r[key] for r in rows)},
        curves=_plot_curves(runs),
        sequences=sequences,
        flight=flight,
        explain_hold=glossary.explain_hold,
        report=flight and describe_flight(flight.log),
    )


def _plot_curves(runs: RunsByTracker) -> dict[str, bytes]:
    """Return the success and precision plots as SVG by title; none without ground truth."""
    labelled = {name: each for name in runs if (each := select_labelled(runs[name].values()))}

    def plot_curve(
        compute_curve: Callable[[Run], np.ndarray],
        compute_score: Callable[[np.ndarray], float],
        thresholds: np.ndarray,
        label: str,
    ) -> bytes:
        axes = create_axes(xlabel=label, ylabel="fraction of frames")
        for name, tracker_runs in labelled.items():
            curve = np.mean([compute_curve(run) for run in tracker_runs], 0)
            axes.plot(thresholds, curve, label=f"{name} ({compute_score(curve):.3f})")
        axes.set(xlim=(0, thresholds[-1]), ylim=(0, 1.01))
        axes.legend()
        return encode_svg(axes)

    if not labelled:
        return {}
    return {
        "Success: frames whose IoU exceeds the threshold, with the AUC": plot_curve(
            metrics.compute_success_curve, np.mean, metrics.IOU_THRESHOLDS, "IoU threshold"
        ),
        "Precision: frames within the threshold, with the value at 20 px": plot_curve(
            metrics.compute_precision_curve,
            lambda curve: curve[metrics.PRECISION_THRESHOLD_PX],
            metrics.DISTANCE_THRESHOLDS_PX,
            "centre error threshold (px)",
        ),
    }
