"""The logistic models that map confidence features to match, confidence, uncertainty and risk."""

import json
import math
from typing import Any, Literal

from pydantic import Field, field_validator

from odonet_ros.errors import InputError
from odonet_ros.network.artifacts import Model
from odonet_ros.network.artifacts.model_directory import CALIBRATION_FILE
from odonet_ros.settings import Settings
from odonet_ros.tracking.verification.confidence_features import FEATURE_SPECS, ConfidenceFeatures

_FORMAT_1_KEYS = {"doubt": "uncertainty"} | {
    spec.legacy_name: name for name, spec in FEATURE_SPECS.items() if spec.legacy_name
}


class Logistic(Settings):
    """Calling it returns a probability."""

    bias: float
    weights: dict[str, float]
    typical: dict[str, float] = Field(default_factory=dict)
    """Each feature's median on correct boxes. The weights apply to the difference from it."""

    @field_validator("weights")
    @classmethod
    def _reject_unknown_features(cls, weights: dict[str, float]) -> dict[str, float]:
        if unknown := weights.keys() - FEATURE_SPECS.keys():
            raise ValueError(f"expected one of {', '.join(FEATURE_SPECS)}; got '{min(unknown)}'")
        return weights

    def compute_terms(self, features: ConfidenceFeatures) -> dict[str, float]:
        """Return each feature's contribution to the logit."""
        return {
            name: weight * (getattr(features, name) - self.typical.get(name, 0))
            for name, weight in self.weights.items()
        }

    def __call__(self, features: ConfidenceFeatures) -> float:
        return (1 + math.tanh((self.bias + sum(self.compute_terms(features).values())) / 2)) / 2


class Calibration(Settings):
    """The contents of a model's `calibration.json`."""

    format: Literal[2] = 2
    match: Logistic
    """Whether a box is on the correct object at all. It decides when the target is lost."""
    match_when_lost: Logistic
    """The same for the re-detector's candidates."""
    confidence: Logistic
    uncertainty: Logistic
    risk: Logistic
    confidence_without_care: Logistic
    risk_without_care: Logistic

    def get_drift_models(self, has_care: bool) -> tuple[Logistic, Logistic]:
        """Return the models of drift risk and of uncertainty. Without CARE, they are the same."""
        return (self.risk, self.uncertainty) if has_care else (self.risk_without_care,) * 2


# An uncalibrated model uses its raw score, and CARE's score to verify re-detections.
_HIGH_SCORE = Logistic(bias=0, weights={"score": 1})
_LOW_SCORE = Logistic(bias=-0.4, weights={"score": -1, "distractor": 0.5})
UNCALIBRATED = Calibration(
    match=_HIGH_SCORE,
    match_when_lost=Logistic(bias=-2, weights={"score": 1, "care": 4, "distance": -0.5}),
    confidence=_HIGH_SCORE,
    uncertainty=_LOW_SCORE,
    risk=_LOW_SCORE,
    confidence_without_care=_HIGH_SCORE,
    risk_without_care=_LOW_SCORE,
)


def load_calibration(model: Model) -> Calibration:
    """Read the model's `calibration.json`, in any format. Without one, return `UNCALIBRATED`."""
    if not (path := model.find_optional_file(CALIBRATION_FILE)):
        return UNCALIBRATED
    try:
        return Calibration.from_values(json.loads(path.read_bytes(), object_hook=_upgrade_format_1))
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _upgrade_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Rename the keys of one JSON object. Format 2 reuses no old name, so it passes unchanged."""
    upgraded = {_FORMAT_1_KEYS.get(key, key): value for key, value in stored.items()}
    return upgraded | {"format": 2} if stored.get("format") == 1 else upgraded
