"""Tracking metrics of one or more runs. A metric with no applicable frames is NaN."""

import math
from collections.abc import Sequence

import numpy as np

from odonet_ros.evaluation.failures import (
    BAD_IOU,
    GOOD_IOU,
    compute_mean,
    compute_median,
    evaluate_alarms,
    find_intervals,
    pool_frames,
)
from odonet_ros.evaluation.runs import FRAME_DTYPE, STATES, Run, select_labelled
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.tracking import State

IOU_THRESHOLDS = np.linspace(0, 1, 21)
DISTANCE_THRESHOLDS_PX = np.arange(51)
PRECISION_THRESHOLD_PX = 20
_NORMALISED_PRECISION_THRESHOLD = 0.2
_HIGH_CONFIDENCE = 0.8
_CONFIDENCE_THRESHOLDS = np.linspace(0, 1, 101)


def compute_metrics(runs: Sequence[Run]) -> dict[str, float]:
    """Return the metrics of `results.json`, which docs/evaluation.md defines.

    Following each benchmark's protocol, some are means over runs and others pool all frames.
    """
    labelled = select_labelled(runs)
    redetection_times_s = [time_s for run in labelled for time_s in compute_redetection_times(run)]
    alarms = [run.frames["warning"] | ~run.reported for run in labelled]
    frames = np.concatenate([np.empty(0, FRAME_DTYPE), *(run.frames[1:] for run in runs)])
    latencies_ms = frames["update_ms"] if len(frames) else np.zeros(1)
    return {
        **_compute_accuracy(labelled),
        **compute_presence_metrics(labelled),
        **compute_identity_metrics(labelled),
        "f_score": _compute_f_score(labelled) if labelled else math.nan,
        "refind_s": compute_median(redetection_times_s),
        "calibration_error": compute_calibration_error(labelled),
        **evaluate_alarms(labelled, alarms)._asdict(),
        "uncertain_share": compute_mean(frames["state"] == STATES.index(State.UNCERTAIN)),
        "lost_share": compute_mean(frames["state"] == STATES.index(State.LOST)),
        "update_ms": float(latencies_ms.mean()),
        "update_p99_ms": float(np.percentile(latencies_ms, 99)),
    }


def compute_success_curve(run: Run) -> np.ndarray:
    """Return the fraction of visible frames above each of `IOU_THRESHOLDS`; no box is IoU 0."""
    return np.asarray((_compute_visible_iou(run)[:, None] > IOU_THRESHOLDS).mean(0))


def compute_precision_curve(run: Run) -> np.ndarray:
    """Return the fraction of visible frames within each of `DISTANCE_THRESHOLDS_PX`."""
    distances_px = np.hypot(*_compute_centre_errors(run).T)
    return np.asarray((distances_px[:, None] <= DISTANCE_THRESHOLDS_PX).mean(0))


def compute_presence_metrics(runs: Sequence[Run]) -> dict[str, float]:
    """Return OxUvA's TPR, TNR, GM and MaxGM, over the runs in which the target is ever absent."""
    runs = [run for run in runs if not run.visible.all()]
    tpr, tnr = _compute_tpr(runs), _compute_tnr(runs)
    # MaxGM lets a tracker report a random fraction of its boxes as absent.
    kept_fraction = min(1, 0.5 / (1 - tnr)) if tnr < 1 else 1
    max_gm = math.sqrt(kept_fraction * tpr * (kept_fraction * tnr + 1 - kept_fraction))
    return {"tpr": tpr, "tnr": tnr, "gm": math.sqrt(tpr * tnr), "max_gm": max_gm}


def compute_identity_metrics(runs: Sequence[Run]) -> dict[str, float]:
    """Return the metrics of wrong boxes: reported ones with IoU < `BAD_IOU` or without a target.

    Each rate is a mean over `runs`, which must have only labelled frames.
    """
    wrong_rates, unwarned_rates, confidences = [], [], []
    for run in runs:
        is_wrong = run.reported & (run.iou < BAD_IOU)
        is_trusted = run.has_state(State.TRACKING) & ~run.frames["warning"]
        wrong_rates.append(is_wrong.mean())
        unwarned_rates.append((is_wrong & is_trusted).mean())
        confidences.append(run.frames["confidence"][is_wrong])
    return {
        "wrong_box_rate": compute_mean(wrong_rates),
        "unwarned_wrong_box_rate": compute_mean(unwarned_rates),
        "true_positive_rate": _compute_tpr(runs),
        "true_negative_rate": _compute_tnr(runs),
        "confident_wrong_fraction": compute_mean(pool_frames(confidences) >= _HIGH_CONFIDENCE),
    }


def compute_redetection_times(run: Run) -> list[float]:
    """Return the seconds from each reappearance to IoU >= 0.5; inf if the target leaves first."""
    stamps, times_s = run.frames["stamp"], []
    for start, stop in find_intervals(run.visible)[1:]:
        good_stamps = stamps[start:stop][run.iou[start:stop] >= GOOD_IOU]
        times_s.append(good_stamps[0] - stamps[start] if len(good_stamps) else math.inf)
    return times_s


def compute_calibration_error(runs: Sequence[Run], confidences: Sequence[np.ndarray] = ()) -> float:
    """Return the expected calibration error, in ten bins, of confidence as P(IoU >= 0.5).

    `confidences`, one value per frame of each run, replace the recorded ones.
    """
    pairs = zip(runs, confidences or [run.frames["confidence"] for run in runs], strict=True)
    rows = [np.c_[values, run.iou >= GOOD_IOU][run.reported][1:] for run, values in pairs]
    confidence, is_good = np.concatenate([np.empty((0, 2)), *rows]).T
    errors = np.bincount(np.minimum(confidence.clip(0) * 10, 9).astype(int), confidence - is_good)
    return float(abs(errors).sum() / len(is_good)) if len(is_good) else math.nan


def _compute_accuracy(runs: Sequence[Run]) -> dict[str, float]:
    ious = pool_frames(_compute_visible_iou(run)[1:] for run in runs)
    precisions = [compute_precision_curve(run)[PRECISION_THRESHOLD_PX] for run in runs]
    return {
        "auc": compute_mean([compute_success_curve(run).mean() for run in runs]),
        "precision": compute_mean(precisions),
        "normalised_precision": compute_mean([_compute_normalised_precision(run) for run in runs]),
        "ao": compute_mean(ious),
        "sr50": compute_mean(ious > 0.5),
        "sr75": compute_mean(ious > 0.75),
        "missed_share": compute_mean(ious < 0.1),
    }


def _compute_tpr(runs: Sequence[Run]) -> float:
    return compute_mean([compute_mean(run.iou[run.visible] >= GOOD_IOU) for run in runs])


def _compute_tnr(runs: Sequence[Run]) -> float:
    absences = [run.reported[~run.visible] for run in runs if not run.visible.all()]
    return compute_mean([compute_mean(~reported) for reported in absences])


def _compute_normalised_precision(run: Run) -> float:
    errors = _compute_centre_errors(run) / run.frames["ground_truth"][run.visible, 2:]
    return compute_mean(np.hypot(*errors.T) <= _NORMALISED_PRECISION_THRESHOLD)


def _compute_f_score(runs: Sequence[Run]) -> float:
    """Return VOT's long-term F-score, maximised over the confidence threshold."""
    precisions, recalls = [], []
    for run in runs:
        selected = (run.frames["confidence"] >= _CONFIDENCE_THRESHOLDS[:, None]) & run.reported
        iou_sums = selected @ run.iou
        precisions.append(np.where(selected.any(1), iou_sums / np.maximum(selected.sum(1), 1), 1))
        recalls.append(iou_sums / run.visible.sum())
    precision, recall = np.mean(precisions, 0), np.mean(recalls, 0)
    return float((2 * precision * recall / np.maximum(precision + recall, 1e-9)).max())


def _compute_visible_iou(run: Run) -> np.ndarray:
    """Unlike `Run.iou`, this counts the box of a lost estimate."""
    return compute_iou(run.frames["box"][run.visible], run.frames["ground_truth"][run.visible])


def _compute_centre_errors(run: Run) -> np.ndarray:
    """Return the (N, 2) centre offsets in pixels on the visible frames."""
    difference = (run.frames["box"] - run.frames["ground_truth"])[run.visible]
    return np.asarray(difference[:, :2] + difference[:, 2:] / 2)
