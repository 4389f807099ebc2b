"""Detection of tracking failures, and metrics of how well an alarm predicts them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from odonet_ros.evaluation.runs import Run
from odonet_ros.tracking import State

GOOD_IOU, BAD_IOU = 0.5, 0.1
MIN_FAILURE_DURATION_S = WARNING_HORIZON_S = 0.5
TIME_TOLERANCE_S = 1e-3


class Failure(NamedTuple):
    """Frame indices: `start:stop` is the failure, and an alarm counts from `horizon_start` on."""

    horizon_start: int
    start: int
    stop: int


class WarningMetrics(NamedTuple):
    """The field names are keys of `results.json` and `stress.json`."""

    failures: int
    warned: float
    """Recall: the fraction of failures with an alarm on their first frame or up to 0.5 s before."""
    warned_before: float
    """The same, for alarms strictly before the first frame."""
    lead_s: float
    """The median time from the earliest of those alarms to the start of the failure."""
    false_alarms: float
    """The fraction of frames with IoU >= `GOOD_IOU` that have an alarm."""


def compute_mean(values: ArrayLike) -> float:
    """Return the mean of `values`, or NaN if there are none."""
    return float(np.mean(array)) if (array := np.asarray(values)).size else np.nan


def compute_median(values: ArrayLike) -> float:
    """Return the median of `values`, or NaN if there are none."""
    return float(np.median(array)) if (array := np.asarray(values)).size else np.nan


def pool_frames(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Concatenate the per-frame values of zero or more runs into one float array."""
    return np.concatenate([np.empty(0), *arrays])


def find_intervals(mask: np.ndarray) -> list[list[int]]:
    """Return the [start, stop] indices of each interval of true values; `stop` is exclusive."""
    return list(np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist())


def find_failures(run: Run) -> list[Failure]:
    """Return the intervals of at least 0.5 s of bad frames that directly follow an on-target box.

    A bad frame has a box with IoU < `BAD_IOU`, a box without a target, or a target without a box.
    """
    is_good = run.iou >= BAD_IOU
    return _find_onsets(run.frames["stamp"], is_good, ~is_good & (run.visible | run.reported))


def find_losses(run: Run) -> list[Failure]:
    """Return the intervals of at least 0.5 s in the lost state. They need no ground truth."""
    return _find_onsets(run.frames["stamp"], run.reported, run.has_state(State.LOST))


def _find_onsets(stamps: np.ndarray, is_good: np.ndarray, is_bad: np.ndarray) -> list[Failure]:
    horizon_stamps = stamps - WARNING_HORIZON_S - TIME_TOLERANCE_S
    return [
        Failure(int(stamps.searchsorted(horizon_stamps[start])), start, stop)
        for start, stop in find_intervals(is_bad)
        if start and is_good[start - 1]
        if stamps[stop - 1] - stamps[start - 1] >= MIN_FAILURE_DURATION_S - TIME_TOLERANCE_S
    ]


def evaluate_alarms(runs: Sequence[Run], alarms: Sequence[np.ndarray]) -> WarningMetrics:
    """Compare `alarms`, one boolean per frame of each run, with the failures of `runs`."""
    lead_times_s, false_alarms = [], []
    for run, alarm in zip(runs, alarms, strict=True):
        stamps = run.frames["stamp"]
        false_alarms.append(alarm[run.iou >= GOOD_IOU])
        for horizon_start, start, _ in find_failures(run):
            alarm_stamps = stamps[horizon_start : start + 1][alarm[horizon_start : start + 1]]
            lead_times_s.append(stamps[start] - alarm_stamps[0] if len(alarm_stamps) else np.nan)
    is_warned = np.isfinite(lead_times_s)
    return WarningMetrics(
        failures=len(lead_times_s),
        warned=compute_mean(is_warned),
        warned_before=compute_mean(np.greater(lead_times_s, 0)),
        lead_s=compute_median(np.compress(is_warned, lead_times_s)),
        false_alarms=compute_mean(pool_frames(false_alarms)),
    )


def evaluate_feature_alarm(
    runs: Sequence[Run], feature: str, sign: int, false_alarm_rate: float
) -> WarningMetrics:
    """Evaluate an alarm on `sign * feature` alone, thresholded to give `false_alarm_rate`."""
    scores = [sign * _get_feature_by_frame(run, feature) for run in runs]
    good_scores = [score[run.iou >= GOOD_IOU] for run, score in zip(runs, scores, strict=True)]
    threshold = np.nanquantile(np.concatenate(good_scores), 1 - false_alarm_rate)
    return evaluate_alarms(runs, [score > threshold for score in scores])


def _get_feature_by_frame(run: Run, feature: str) -> np.ndarray:
    """Return the feature of each frame's first candidate; NaN for a frame without candidates."""
    values = np.full(len(run.frames), np.nan)
    frame_indices, first_rows = np.unique(run.evidence["frame"], return_index=True)
    values[frame_indices] = run.evidence[feature][first_rows]
    return values
