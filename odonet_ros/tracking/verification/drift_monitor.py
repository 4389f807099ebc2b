"""The reliability test of an accepted measurement, and the drift warning with its causes."""

from odonet_ros.geometry import Box
from odonet_ros.tracking.estimate import Drift, Level
from odonet_ros.tracking.settings import TrackingSettings
from odonet_ros.tracking.verification.calibration import Logistic
from odonet_ros.tracking.verification.confidence_features import FEATURE_SPECS, ConfidenceFeatures

FEATURES_BY_CAUSE = {
    spec.cause: [name for name, other in FEATURE_SPECS.items() if other.cause == spec.cause]
    for spec in FEATURE_SPECS.values()
}
PROBATION = ("just_found",)
"""The causes of a measurement that is unreliable only because it awaits verification."""
LOST_DRIFT = Drift(1.0, Level.CRITICAL, ("lost",))
_TIME_TOLERANCE_S = 1e-4
_CRITICAL_RISK = 0.85
_MIN_CAUSE_FRACTION = 0.4  # of the strongest cause's contribution


class DriftMonitor:
    """Decides when to warn, and when a measurement is too unreliable for CARE to learn from.

    The two decisions use different models. CARE's score is the best predictor of failure, but only
    learning can raise it: if it also stopped the learning, a target whose appearance changes
    quickly would never be reliable again.
    """

    def __init__(self, risk: Logistic, uncertainty: Logistic, settings: TrackingSettings) -> None:
        self._risk, self._uncertainty, self._settings = risk, uncertainty, settings
        self._hold_s, self._causes = 0.0, tuple[str, ...]()

    def assess_measurement(
        self,
        features: ConfidenceFeatures,
        confidence: float,
        distractor: Box | None,
        step_s: float,
        identity_causes: tuple[str, ...] = (),
    ) -> tuple[bool, Drift]:
        """Return whether the measurement is reliable, and its warning. Call once for each.

        With any `identity_causes`, the measurement is unreliable whatever its features.
        """
        settings = self._settings
        if identity_causes:
            self._hold_unreliable(identity_causes, 0)
        if confidence < settings.uncertain_below:
            self._hold_unreliable(("weak_match",), 0)
        if settings.care and features.care < settings.care_agrees_from:
            self._hold_unreliable(("care_disagrees",), 0)
        if self._uncertainty(features) > settings.doubt_above:
            self._hold_unreliable(_rank_causes(features, self._uncertainty), settings.settle_s)
        risk = self._risk(features)
        level = Level.CRITICAL if risk >= _CRITICAL_RISK else Level.WARNING
        if self._hold_s > 0:
            self._hold_s -= step_s + _TIME_TOLERANCE_S
            return False, Drift(risk, level, self._causes, distractor)
        if risk > settings.warn_above:
            return True, Drift(risk, level, _rank_causes(features, self._risk), distractor)
        return True, Drift(risk, rival=distractor)

    def _hold_unreliable(self, causes: tuple[str, ...], duration_s: float) -> None:
        """Mark this measurement unreliable, and also those of the next `duration_s`."""
        self._hold_s, self._causes = max(self._hold_s, duration_s, _TIME_TOLERANCE_S), causes


def _rank_causes(features: ConfidenceFeatures, model: Logistic) -> tuple[str, ...]:
    terms = model.compute_terms(features)
    totals = {
        cause: sum(terms.get(name, 0) for name in names)
        for cause, names in FEATURES_BY_CAUSE.items()
    }
    ranked = sorted(totals, key=totals.__getitem__, reverse=True)
    threshold = min(totals[ranked[0]], _MIN_CAUSE_FRACTION * totals[ranked[0]])
    return tuple(cause for cause in ranked if totals[cause] >= threshold)
