"""The output files of an evaluation."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json

from odonet_ros.evaluation.flights import Flight
from odonet_ros.evaluation.metrics import compute_metrics
from odonet_ros.evaluation.report import render_report
from odonet_ros.evaluation.runner import Job, get_adapter
from odonet_ros.evaluation.runs import Run
from odonet_ros.evaluation.sequences import Sequence
from odonet_ros.geometry import Box
from odonet_ros.io.annotations import format_box
from odonet_ros.network.artifacts import write_atomically

_FORMAT_VERSION = 1


def write_results(
    directory: Path,
    runs: Mapping[Job, Run],
    errors: Mapping[Job, str],
    flight: Flight | None = None,
) -> dict[str, Any]:
    """Write the box files, `results.json` and `report.html`; return the content of the JSON."""
    runs_by_tracker: dict[str, dict[str, Run]] = defaultdict(dict)
    for (tracker, sequence, _), run in runs.items():
        runs_by_tracker[tracker.name][sequence.name] = run
        _write_boxes(directory / tracker.name / f"{sequence.name}.txt", run.frames["box"])
        _write_toolkit_files(directory / "toolkit" / tracker.name, sequence, run)
    descriptions = {job.tracker.name: get_adapter(job.tracker).description for job in runs}
    summary = {
        "format": _FORMAT_VERSION,
        "trackers": {
            tracker_name: {
                "description": descriptions[tracker_name],
                "overall": compute_metrics(list(tracker_runs.values())),
                "sequences": {name: compute_metrics([run]) for name, run in tracker_runs.items()},
            }
            for tracker_name, tracker_runs in runs_by_tracker.items()
        },
        "errors": [
            {"tracker": job.tracker.name, "sequence": job.sequence.name, "reason": message}
            for job, message in errors.items()
        ],
    }
    summary = write_json(directory / "results.json", summary)
    first_stamps = {each.name: each.read_first_stamp() for each in {job.sequence for job in runs}}
    page = render_report(summary, runs_by_tracker, first_stamps, flight)
    _write_lines(directory / "report.html", [page])
    return summary


def write_json(path: Path, content: dict[str, Any]) -> dict[str, Any]:
    """Write `content` atomically, with NaN and infinity as null; return it as written."""
    text = to_json(content, indent=2, inf_nan_mode="null").decode()
    _write_lines(path, [text])
    return dict(json.loads(text))


def _write_toolkit_files(directory: Path, sequence: Sequence, run: Run) -> None:
    """Write a box for every frame, and latencies in seconds, as benchmark toolkits require."""
    boxes, name = run.frames["box"], sequence.name
    last_valid_indices = np.maximum.accumulate(np.isfinite(boxes[:, 0]) * np.arange(len(boxes)))
    box_file, time_file = f"{name}.txt", f"times/{name}_time.txt"
    if sequence.dataset == "got10k":
        box_file, time_file = f"{name}/{name}_001.txt", f"{name}/{name}_time.txt"
    _write_boxes(directory / box_file, boxes[last_valid_indices])
    _write_lines(directory / time_file, (f"{ms / 1000:.6f}" for ms in run.frames["update_ms"]))


def _write_boxes(path: Path, boxes: np.ndarray) -> None:
    _write_lines(path, (format_box(Box(*box) if np.isfinite(box).all() else None) for box in boxes))


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
