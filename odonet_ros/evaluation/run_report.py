"""The report's section on one run: its timeline, and a description of each failure."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from odonet_ros.evaluation.failures import (
    BAD_IOU,
    TIME_TOLERANCE_S,
    WARNING_HORIZON_S,
    Failure,
    find_failures,
    find_losses,
)
from odonet_ros.evaluation.runs import CAUSES, Run, select_labelled
from odonet_ros.evaluation.timeline import Timeline, to_intervals
from odonet_ros.tracking import State


class FailureReport(NamedTuple):
    title: str
    frame_index: int
    start_s: float
    stop_s: float
    lead_s: float | None
    """From the first warning or reported loss to the start; negative if late, None if neither."""
    causes: list[str]
    """The drift causes within 0.5 s of the start, or else of the first warning; strongest first."""
    jpeg: bytes | None


class RunReport(NamedTuple):
    timeline: Timeline
    failures: list[FailureReport]
    """Without ground truth, these are the reported losses."""


def describe_run(run: Run, first_stamp: float) -> RunReport:
    """Times are relative to `first_stamp`, the stamp of the source's first image."""
    steps_s = np.diff(run.frames["stamp"]).clip(0)  # stamps decrease when a bag loops
    last_step_s = (np.median(steps_s) if len(steps_s) else 0) or 0.1
    start_s = max(run.frames["stamp"][0] - first_stamp, 0)
    edges_s = start_s + np.cumsum([0, *steps_s, last_step_s])
    failures = [_describe_failure(run, edges_s, failure) for failure in _list_failures(run)]
    timeline = _build_timeline(run, edges_s)
    for failure in failures:
        timeline.add_marker(failure.start_s, failure.stop_s)
    return RunReport(timeline, failures)


def _list_failures(run: Run) -> list[Failure]:
    """Return indices into all frames of `run`, labelled or not."""
    if not (labelled := select_labelled([run])):
        return find_losses(run)
    indices = [*run.is_labelled.nonzero()[0].tolist(), len(run.frames)]
    return [Failure(*(indices[index] for index in failure)) for failure in find_failures(*labelled)]


def _describe_failure(run: Run, edges_s: np.ndarray, failure: Failure) -> FailureReport:
    horizon_start, start, stop = failure
    if not run.reported[start]:
        title = "Lost a visible target" if run.visible[start] else "Lost the target"
    else:
        title = "Box off the target" if run.visible[start] else "Box without a target"
    times_s, frames = edges_s[horizon_start:stop], run.frames[horizon_start:stop]
    alarm_times_s = times_s[frames["warning"] | ~run.reported[horizon_start:stop]]
    lead_s, causes = None, []
    if len(alarm_times_s):
        lead_s = edges_s[start] - alarm_times_s[0]
        window_stop_s = max(edges_s[start], alarm_times_s[0]) + WARNING_HORIZON_S + TIME_TOLERANCE_S
        causes = rank_causes([CAUSES[i] for i in frames["causes"][times_s <= window_stop_s].flat])
    jpeg = run.thumbnails.get(start)
    return FailureReport(title, start, edges_s[start], edges_s[stop], lead_s, causes, jpeg)


def rank_causes(causes: list[str]) -> list[str]:
    """Return the distinct causes by frequency. `lost` is omitted if another cause explains it."""
    ranked = [cause for cause, _ in Counter(filter(None, causes)).most_common()]
    return [cause for cause in ranked if cause != "lost"] or ranked


def _build_timeline(run: Run, edges_s: np.ndarray) -> Timeline:
    timeline, times_s = Timeline(edges_s[0], edges_s[-1]), edges_s[:-1]
    has_ground_truth = bool(select_labelled([run]))
    lines = {"confidence": (times_s, run.frames["confidence"])}
    if run.frames["risk"].any():
        lines["drift risk"] = times_s, run.frames["risk"]
    if has_ground_truth:
        ious = np.where(run.visible, run.iou, np.nan)
        lines["IoU"] = times_s[run.is_labelled], ious[run.is_labelled]
    timeline.add_lines("", lines, (0, 1))

    masks = {state.value: run.has_state(state) for state in State}
    # A label's result applies until the next label.
    last_label = np.maximum.accumulate(run.is_labelled * np.arange(len(times_s)))
    is_off_target = (run.reported & (run.iou < BAD_IOU))[last_label] & run.reported
    masks = {label: mask & ~is_off_target for label, mask in masks.items()}
    masks["off target"] = is_off_target
    timeline.add_band("state", {label: to_intervals(edges_s, masks[label]) for label in masks})
    is_absent = run.is_labelled & ~run.visible
    timeline.add_band("ground truth", {"target absent": to_intervals(edges_s, is_absent)})
    return timeline
