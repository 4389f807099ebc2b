"""Metrics against analytically derived values, and against the got10k toolkit."""

import math

import numpy as np
import pytest
from got10k.experiments import ExperimentGOT10k, ExperimentUAV123
from got10k.utils.metrics import rect_iou

from odonet_ros.evaluation import calibration_fit
from odonet_ros.evaluation.failures import evaluate_alarms, find_failures
from odonet_ros.evaluation.metrics import (
    compute_metrics,
    compute_precision_curve,
    compute_success_curve,
)
from odonet_ros.evaluation.runs import EVIDENCE_DTYPE, FRAME_DTYPE, STATES, Run
from odonet_ros.tracking import State
from odonet_ros.tracking.verification.confidence_features import ConfidenceFeatures

BOX, DISJOINT, NO_BOX = [0, 0, 100, 10], [500, 0, 100, 10], [np.nan] * 4


def create_run(boxes, ground_truth, confidence=1.0):
    """Return a run at 10 Hz that is lost, with a warning, wherever its box is NaN."""
    frames = np.zeros(len(boxes), FRAME_DTYPE)
    frames["stamp"] = np.arange(len(boxes)) / 10
    frames["box"], frames["ground_truth"] = boxes, ground_truth
    is_lost = np.isnan(frames["box"][:, 0])
    frames["state"] = np.where(is_lost, STATES.index(State.LOST), STATES.index(State.TRACKING))
    frames["confidence"], frames["warning"] = confidence, is_lost
    return Run(frames, np.zeros(0, EVIDENCE_DTYPE))


def test_accuracy_excludes_absent_frames_and_counts_loss_as_miss():
    # IoU 1 exceeds 20 of the 21 thresholds. IoU 0.52 exceeds 11, with a centre error of 24 px.
    run = create_run([BOX, [0, 0, 52, 10], NO_BOX, BOX], [BOX, BOX, BOX, NO_BOX])
    metrics = compute_metrics([run])
    expected = {"auc": (20 + 11) / 21 / 3, "precision": 1 / 3, "normalised_precision": 1 / 3}
    expected |= {"ao": 0.26, "sr50": 0.5, "sr75": 0, "tpr": 2 / 3, "tnr": 0, "gm": 0}
    expected |= {"max_gm": math.sqrt(2 / 3 / 4)}  # attained by reporting half the frames as absent
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_ground_truth_with_absences_scores_perfectly_against_itself():
    ground_truth = [BOX] * 4 + [NO_BOX] * 3 + [BOX] * 3
    metrics = compute_metrics([create_run(ground_truth, ground_truth)])
    assert [metrics[name] for name in ("ao", "tnr", "gm", "max_gm", "f_score")] == [1] * 5
    assert [metrics[name] for name in ("refind_s", "failures", "calibration_error")] == [0] * 3


def test_f_score_uses_best_threshold_and_redetection_delay_is_measured():
    boxes, ground_truth = [BOX, DISJOINT, NO_BOX, NO_BOX, BOX], [BOX, NO_BOX, BOX, BOX, BOX]
    metrics = compute_metrics([create_run(boxes, ground_truth, [1, 0.2, 0, 0, 0.8])])
    assert metrics["f_score"] == pytest.approx(2 * 1 * 0.5 / 1.5)
    assert metrics["refind_s"] == pytest.approx(0.2)
    assert metrics["calibration_error"] == pytest.approx(0.2)


def test_identity_rates_are_means_over_runs_and_confidence_is_pooled():
    boxes = [BOX, DISJOINT, DISJOINT, BOX, NO_BOX, [0, 0, 20, 10]]
    ground_truth = [BOX, BOX, BOX, NO_BOX, NO_BOX, BOX]
    switched = create_run(boxes, ground_truth, [1, 0.8, 0.7, 0.9, 0, 1])
    switched.frames["warning"][1] = True
    switched.frames["state"][2] = STATES.index(State.UNCERTAIN)
    metrics = compute_metrics([switched, create_run([BOX] * 2, [BOX] * 2)])
    expected = {"wrong_box_rate": 3 / 6 / 2, "unwarned_wrong_box_rate": 1 / 6 / 2}
    expected |= {"true_positive_rate": (1 / 4 + 1) / 2, "true_negative_rate": 1 / 2}
    expected |= {"confident_wrong_fraction": 2 / 3}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_failure_lasts_half_a_second_and_alarms_count_only_within_horizon():
    boxes = [BOX] * 10 + [DISJOINT] * 4 + [BOX] * 10 + [DISJOINT] * 5 + [BOX] * 10 + [NO_BOX] * 5
    run = create_run(boxes, [BOX] * len(boxes))
    assert find_failures(run) == [(19, 24, 29), (34, 39, 44)]
    for alarm_indices, expected in [([18, 25], (2, 0, 0)), ([19, 39], (2, 1, 0.5))]:
        metrics = evaluate_alarms([run], [np.isin(np.arange(len(boxes)), alarm_indices)])
        assert (metrics.failures, metrics.warned, metrics.warned_before) == expected
        assert metrics.false_alarms == 1 / 30
    assert metrics.lead_s == pytest.approx(0.25)


def test_metrics_match_got10k_toolkit():
    rng = np.random.default_rng(0)
    ground_truth = rng.uniform(20, 200, (500, 4))
    boxes = abs(ground_truth + rng.normal(0, 15, (500, 4)))
    ground_truth[100:130] = np.nan
    run, visible = create_run(boxes, ground_truth), np.isfinite(ground_truth[:, 0])
    uav123 = object.__new__(ExperimentUAV123)  # its constructor requires the data set
    uav123.nbins_iou, uav123.nbins_ce = 21, 51
    success, precision = uav123._calc_curves(*uav123._calc_metrics(boxes, ground_truth))
    np.testing.assert_allclose(compute_success_curve(run), success)
    np.testing.assert_allclose(compute_precision_curve(run), precision)
    ious = rect_iou(boxes[visible], ground_truth[visible])[1:]
    ao, sr50, _, curve = ExperimentGOT10k._evaluate(None, ious, [])
    metrics = compute_metrics([run])
    assert (metrics["ao"], metrics["sr50"], metrics["sr75"]) == pytest.approx((ao, sr50, curve[75]))
    assert (metrics["auc"], metrics["precision"]) == pytest.approx((success.mean(), precision[20]))


def test_confidence_fit_recovers_weight_of_informative_feature():
    rng, evidence = np.random.default_rng(0), np.zeros(20_000, EVIDENCE_DTYPE)
    evidence["accepted"] = True
    for name in ("care", "distractor"):
        evidence[name] = rng.normal(size=len(evidence))
    evidence["iou"] = rng.random(len(evidence)) < 1 / (1 + np.exp(-1 - evidence["care"]))
    model = calibration_fit.fit_confidence([Run(np.zeros(0, FRAME_DTYPE), evidence)])
    assert model(ConfidenceFeatures(care=0, distractor=1)) == pytest.approx(0.731, abs=0.02)
    assert model(ConfidenceFeatures(care=-1)) == pytest.approx(0.5, abs=0.02)
