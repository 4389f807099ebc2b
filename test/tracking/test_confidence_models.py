"""The confidence features, the drift monitor, and the formats of `calibration.json`."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from odonet_ros.errors import InputError
from odonet_ros.geometry import Box
from odonet_ros.tracking import Drift, Level, TrackingSettings
from odonet_ros.tracking.verification.calibration import UNCALIBRATED, load_calibration
from odonet_ros.tracking.verification.confidence_features import (
    ConfidenceFeatures,
    compute_deflection,
)
from odonet_ros.tracking.verification.drift_monitor import FEATURES_BY_CAUSE, DriftMonitor

FORMAT_1_FEATURES = (
    "score score_drop presence mask_quality mask_missing rival fused_gram offline_gram pull "
    "surprise distance reshaping shrinkage at_edge care care_drop care_rival resemblance "
    "resemblance_drop familiarity scene_change lost_for"
)
FORMAT_1_MODELS = (
    "match match_when_lost confidence doubt risk confidence_without_care risk_without_care"
)


@pytest.mark.parametrize("fps", [10, 30, 60])
def test_warning_duration_is_independent_of_frame_rate(fps):
    monitor = DriftMonitor(
        UNCALIBRATED.risk, UNCALIBRATED.uncertainty, TrackingSettings(settle_s=0.5, care=False)
    )
    _, first = monitor.assess_measurement(ConfidenceFeatures(score=-4), 0.9, None, 1 / fps)
    assert (first.level, first.causes) == (Level.CRITICAL, ("weak_match",))
    later = [
        monitor.assess_measurement(ConfidenceFeatures(score=4), 0.9, None, 1 / fps)[1]
        for _ in range(fps)
    ]
    assert 1 + sum(drift.warning for drift in later) == fps / 2
    assert later[-1] == Drift(later[-1].risk)


def test_each_feature_belongs_to_one_cause():
    assert sorted(name for names in FEATURES_BY_CAUSE.values() for name in names) == sorted(
        ConfidenceFeatures._fields
    )


def test_deflection_is_positive_when_the_offset_field_points_at_the_distractor():
    prompt, left, right = (Box.from_centre(x, 0.5, 0.2, 0.2) for x in (0.5, 0.3, 0.8))
    rightwards = np.broadcast_to([0, 0.1], (14, 14, 2))
    assert compute_deflection(rightwards, prompt, left, right) > 1.7
    assert compute_deflection(rightwards, prompt, right, left) < -1.7


@pytest.fixture
def load_stored(tmp_path):
    """Return a function that writes its argument as `calibration.json`, and loads that."""

    def write_and_load(contents):
        (tmp_path / "calibration.json").write_text(json.dumps(contents))
        return load_calibration(SimpleNamespace(find_optional_file=tmp_path.joinpath))

    return write_and_load


@pytest.mark.parametrize("header", [{"format": 1}, {}])
def test_format_1_calibration_keeps_every_value_under_its_new_name(load_stored, header):
    values = {name: index for index, name in enumerate(FORMAT_1_FEATURES.split())}
    models = {
        name: {"bias": index, "weights": values, "typical": values}
        for index, name in enumerate(FORMAT_1_MODELS.split())
    }
    calibration = load_stored(header | models)
    expected = dict(zip(ConfidenceFeatures._fields, range(22), strict=False))
    assert calibration.format == 2
    assert calibration.uncertainty.model_dump() == {
        "bias": 3,
        "weights": expected,
        "typical": expected,
    }
    assert load_stored(calibration.model_dump()) == calibration


def test_calibration_with_an_unknown_feature_or_format_is_rejected(load_stored):
    stored = UNCALIBRATED.model_dump()
    with pytest.raises(InputError, match=r"calibration\.json: risk\.weights: .* got 'scor'"):
        load_stored(stored | {"risk": {"bias": 0, "weights": {"scor": 1}}})
    with pytest.raises(InputError, match="format"):
        load_stored(stored | {"format": 3})
