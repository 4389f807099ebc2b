"""Fits a model's calibration to runs with ground truth."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import optimize, special

from odonet_ros.errors import InputError
from odonet_ros.evaluation.failures import BAD_IOU, GOOD_IOU, find_failures
from odonet_ros.evaluation.runs import Run
from odonet_ros.tracking import TrackingSettings
from odonet_ros.tracking.verification.calibration import Calibration, Logistic
from odonet_ros.tracking.verification.confidence_features import FEATURE_SPECS, compute_logit

_SAME_OBJECT_IOU = 0.35
_L2_PENALTY = 0.008
# A re-detection is judged on these alone. With all features, the fit generalises less well.
_IDENTITY_FEATURES = (
    *("score", "presence", "mask_quality", "care", "distance", "exited"),
    *("colour", "colour_margin", "size_mismatch"),
)
_FALSE_ACCEPT_COST = 10  # so that the fit concentrates on distractors, not on empty background
_CARE_RISK_WEIGHT = 0.7
_MIN_CLASS_SAMPLES = 10
# The error rates at the default thresholds, which then mean the same for every model.
_FALSE_LOSS_RATE = 0.003
_FALSE_ACCEPT_RATE = 0.005  # on one frame; a re-detection must also be confirmed
DEFAULT_WARNING_RATE = 0.033  # `settle_s` extends warnings, which raises this to about 4.5%
_UNCERTAIN_FRACTION = 0.6  # of the false warnings, which also make the box uncertain
_DEFAULTS = TrackingSettings()


def fit_calibration(
    with_care: Sequence[Run],
    without_care: Sequence[Run],
    warning_rate: float = DEFAULT_WARNING_RATE,
) -> Calibration:
    """Fit all the models, so that `warning_rate` of the correct boxes have a warning.

    Raise `InputError` if the runs have too few failures.
    """
    uncertainty = fit_uncertainty(with_care, warning_rate)
    return Calibration(
        match=_fit_match(with_care, is_lost=False),
        match_when_lost=_fit_match(with_care, is_lost=True),
        confidence=fit_confidence(with_care),
        uncertainty=uncertainty,
        risk=fit_risk(with_care, uncertainty, warning_rate),
        confidence_without_care=fit_confidence(without_care),
        risk_without_care=fit_uncertainty(without_care, warning_rate),
    )


def fit_confidence(runs: Sequence[Run]) -> Logistic:
    """Fit the probability that an accepted box has an IoU of at least `GOOD_IOU`."""
    rows = _get_accepted_rows(runs)
    return _fit_logistic(rows, rows["iou"] >= GOOD_IOU, np.ones(len(rows)), _L2_PENALTY / 8)


def fit_uncertainty(runs: Sequence[Run], warning_rate: float = DEFAULT_WARNING_RATE) -> Logistic:
    """Separate wrong boxes, and those that precede a failure, from correct boxes."""
    parts, labels, weights = [], [], []
    for run in runs:
        precedes_failure = np.zeros(len(run.frames), bool)
        for horizon_start, onset, _ in find_failures(run):
            precedes_failure[horizon_start : onset + 1] = True
        rows = _get_accepted_rows([run])
        is_early = precedes_failure[rows["frame"]]
        is_failing = is_early | (rows["iou"] < BAD_IOU)
        keep = is_failing | (rows["iou"] >= GOOD_IOU)
        parts.append(rows[keep])
        labels.append(~is_failing[keep])
        weights.append(_compute_group_weights((is_failing.astype(int) + is_early)[keep]))
    rows, is_correct = np.concatenate(parts), np.concatenate(labels)
    inverse = _fit_logistic(rows, is_correct, _balance_classes(np.concatenate(weights), is_correct))
    negated = {name: -weight for name, weight in inverse.weights.items()}
    model = Logistic(bias=0, weights=negated, typical=inverse.typical)
    reliable_fraction = 1 - _UNCERTAIN_FRACTION * warning_rate
    return _set_bias(model, _get_correct_rows(runs), reliable_fraction, _DEFAULTS.doubt_above)


def fit_risk(
    runs: Sequence[Run], uncertainty: Logistic, warning_rate: float = DEFAULT_WARNING_RATE
) -> Logistic:
    """Blend `uncertainty` with CARE's score, which predicts failures better than any fit so far."""
    rows = _get_accepted_rows(runs)
    weights = {name: (1 - _CARE_RISK_WEIGHT) * each for name, each in uncertainty.weights.items()}
    scale = float(_compute_logits(uncertainty, rows).std() / rows["care"].std())
    weights["care"] = weights.get("care", 0) - _CARE_RISK_WEIGHT * scale
    risk = Logistic(
        bias=0,
        weights={name: round(weight, 4) for name, weight in weights.items()},
        typical={"care": round(float(np.median(rows["care"])), 4), **uncertainty.typical},
    )
    correct = _get_correct_rows(runs)
    max_logit = compute_logit(_DEFAULTS.doubt_above)
    reliable = correct[_compute_logits(uncertainty, correct) <= max_logit]
    unwarned_fraction = min((1 - warning_rate) * len(correct) / len(reliable), 1)
    return _set_bias(risk, reliable, unwarned_fraction, _DEFAULTS.warn_above)


def _fit_match(runs: Sequence[Run], is_lost: bool) -> Logistic:
    """Separate the target from other objects, among re-detection candidates or the other boxes."""
    parts = []
    for run in runs:
        rows = run.evidence
        has_label = (rows["iou"] < BAD_IOU) | (rows["iou"] >= _SAME_OBJECT_IOU)
        parts.append(rows.compress(has_label & ((rows["lost_duration"] > 0) == is_lost)))
    rows = np.concatenate(parts)
    is_correct = rows["iou"] >= _SAME_OBJECT_IOU
    groups = [_compute_group_weights(part["iou"] >= _SAME_OBJECT_IOU) for part in parts]
    weights = _balance_classes(np.concatenate(groups), is_correct)
    if not is_lost:
        model = _fit_logistic(rows, is_correct, weights)
        return _set_bias(model, rows[is_correct], _FALSE_LOSS_RATE, _DEFAULTS.lost_below)
    weights *= np.where(is_correct, 1, _FALSE_ACCEPT_COST)
    penalty = 2 * _L2_PENALTY / weights.sum()
    model = _fit_logistic(rows, is_correct, weights, penalty, _IDENTITY_FEATURES)
    return _set_bias(model, rows[~is_correct], 1 - _FALSE_ACCEPT_RATE, _DEFAULTS.found_from)


def _get_accepted_rows(runs: Sequence[Run]) -> np.ndarray:
    rows: np.ndarray = np.concatenate([run.evidence for run in runs])
    return rows.compress(rows["accepted"])


def _get_correct_rows(runs: Sequence[Run]) -> np.ndarray:
    rows = _get_accepted_rows(runs)
    return rows.compress(rows["iou"] >= GOOD_IOU)


def _fit_logistic(
    rows: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    penalty: float = _L2_PENALTY,
    candidate_names: Iterable[str] = FEATURE_SPECS,
) -> Logistic:
    """`labels` are true for correct boxes.

    Each weight is constrained to its feature's direction, which regularises a fit to few failures.
    """
    positive_count, negative_count = int(labels.sum()), int((~labels).sum())
    if min(positive_count, negative_count) < _MIN_CLASS_SAMPLES:
        raise InputError(
            f"calibration requires at least {_MIN_CLASS_SAMPLES} samples per class; "
            f"got {positive_count=}, {negative_count=}; add sequences"
        )
    names = [name for name in candidate_names if rows[name].std() > 1e-6]
    features = np.column_stack([rows[name] for name in names]).astype(np.float64)
    medians = np.median(features[labels], 0).round(4)
    scale = features.std(0) * [FEATURE_SPECS[name].direction for name in names]
    design = np.c_[np.ones(len(rows)), (features - medians) / scale]
    weights = weights / weights.sum()

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logits, slopes = design @ parameters, np.r_[0, parameters[1:]]
        loss = weights @ (np.logaddexp(0, logits) - labels * logits) + penalty * slopes @ slopes
        return loss, design.T @ (weights * (special.expit(logits) - labels)) + 2 * penalty * slopes

    bounds = [(None, None), *[(0, None)] * len(names)]
    result = optimize.minimize(compute_loss, np.zeros(len(bounds)), jac=True, bounds=bounds)
    bias, *slopes = result.x
    fitted = dict(zip(names, (slopes / scale).round(4), strict=True))
    return Logistic(
        bias=round(bias, 4),
        weights={name: weight for name, weight in fitted.items() if weight},
        typical={name: value for name, value in zip(names, medians, strict=True) if fitted[name]},
    )


def _set_bias(model: Logistic, rows: np.ndarray, fraction: float, threshold: float) -> Logistic:
    """Return `model` with the bias at which `fraction` of `rows` are below `threshold`."""
    shift = compute_logit(threshold) - float(np.quantile(_compute_logits(model, rows), fraction))
    return model.model_copy(update={"bias": round(model.bias + shift, 4)})


def _compute_logits(model: Logistic, rows: np.ndarray) -> np.ndarray:
    terms = (weight * (rows[name] - model.typical[name]) for name, weight in model.weights.items())
    return np.asarray(sum(terms, np.full(len(rows), model.bias)))


def _compute_group_weights(groups: np.ndarray) -> np.ndarray:
    """Give n rows of one group a total weight of √n, so that no long interval dominates the fit."""
    return np.asarray(np.bincount(groups, minlength=1)[groups.astype(int)] ** -0.5)


def _balance_classes(weights: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.asarray(weights / np.bincount(labels, weights)[labels.astype(int)])
