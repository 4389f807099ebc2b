"""The confidence features: the inputs of the match, confidence, uncertainty and risk models."""

import math
from typing import Annotated, NamedTuple, get_type_hints

import numpy as np

from odonet_ros.geometry import Box


class FeatureSpec(NamedTuple):
    """How the drift monitor, the calibration fit and stored files treat one feature."""

    cause: str
    """The published drift cause that it contributes to."""
    direction: int
    """1 if a higher value is evidence for the target, and -1 if against. Fits keep this sign."""
    legacy_name: str | None = None
    """Its key in `stress.json` and in format 1 of `calibration.json`, if that differs."""


class ConfidenceFeatures(NamedTuple):
    """The one definition of the features. Those that a model or a setting cannot give are 0.

    A `_drop` is the feature's baseline, a moving average for this target, minus its value.
    """

    score: Annotated[float, FeatureSpec("weak_match", 1)] = 0.0
    """The logit of ODONet's raw peak score."""
    score_drop: Annotated[float, FeatureSpec("weak_match", -1)] = 0.0
    presence: Annotated[float, FeatureSpec("weak_match", 1)] = 0.0
    """The logit of SAM's probability that the target is in the crop."""
    mask_quality: Annotated[float, FeatureSpec("weak_match", 1)] = 0.0
    mask_missing: Annotated[float, FeatureSpec("weak_match", -1)] = 0.0
    distractor: Annotated[float, FeatureSpec("rival", -1, "rival")] = 0.0
    """The score of the best other peak over that of the selected peak."""
    fused_gram: Annotated[float, FeatureSpec("offset_spike", -1)] = 0.0
    """The log of the trace of the offset field's Gram matrix, minus its baseline."""
    offline_gram: Annotated[float, FeatureSpec("offset_spike", -1)] = 0.0
    offset_deflection: Annotated[float, FeatureSpec("offset_pull", -1, "pull")] = 0.0
    """How far the fused offset field points to the distractor instead of the selected peak."""
    innovation: Annotated[float, FeatureSpec("odd_motion", -1, "surprise")] = 0.0
    """The Kalman filter's normalised innovation, as log(1 + x)."""
    distance: Annotated[float, FeatureSpec("odd_motion", -1)] = 0.0
    """From the predicted box, in units that grow while the target is lost, as log(1 + x)."""
    shape_change: Annotated[float, FeatureSpec("size_change", -1, "reshaping")] = 0.0
    """The sum of the absolute log ratios of width and height to those of the prompt."""
    shrinkage: Annotated[float, FeatureSpec("size_change", -1)] = 0.0
    """How far the visible box's log size is below its baseline, as in a partial occlusion."""
    at_edge: Annotated[float, FeatureSpec("image_edge", -1)] = 0.0
    care: Annotated[float, FeatureSpec("care_disagrees", 1)] = 0.0
    """CARE's verification score."""
    care_drop: Annotated[float, FeatureSpec("care_disagrees", -1)] = 0.0
    care_distractor: Annotated[float, FeatureSpec("rival", -1, "care_rival")] = 0.0
    """CARE's score for the best other peak."""
    similarity: Annotated[float, FeatureSpec("care_disagrees", 1, "resemblance")] = 0.0
    """The cosine similarity to CARE's nearest positive sample."""
    similarity_drop: Annotated[float, FeatureSpec("care_disagrees", -1, "resemblance_drop")] = 0.0
    context_similarity: Annotated[float, FeatureSpec("care_disagrees", 1, "familiarity")] = 0.0
    """The cosine similarity of the complete crop to that of the newest keyframe."""
    scene_change: Annotated[float, FeatureSpec("just_found", -1)] = 0.0
    """The distance of the image's colour histogram from that of the last reliable snapshot."""
    lost_duration: Annotated[float, FeatureSpec("just_found", -1, "lost_for")] = 0.0
    """Seconds, as log(1 + x). It is above 0 if and only if the re-detector made the measurement."""
    exited: Annotated[float, FeatureSpec("image_edge", -1)] = 0.0
    """`at_edge` at the end of the continuous track. Such a target is probably still out of view."""
    colour: Annotated[float, FeatureSpec("identity", 1)] = 0.0
    """The similarity in colour to the nearest verified view of the target."""
    colour_margin: Annotated[float, FeatureSpec("identity", 1)] = 0.0
    """`colour` minus the similarity to the nearest known distractor or background."""
    size_mismatch: Annotated[float, FeatureSpec("size_change", -1)] = 0.0
    """The absolute log ratio of the size to that of the newest verified view."""


FEATURE_SPECS: dict[str, FeatureSpec] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(ConfidenceFeatures, include_extras=True).items()
}


def compute_logit(probability: float) -> float:
    """Return the log odds, with `probability` clipped to [0.001, 0.999]."""
    probability = min(max(probability, 1e-3), 1 - 1e-3)
    return math.log(probability / (1 - probability))


def compute_log_gram_trace(field: np.ndarray) -> float:
    """The floor prevents the first motion of a stationary target from counting as a spike."""
    return math.log(float(np.square(field).sum()) + 0.01)


def compute_deflection(field: np.ndarray, prompt: Box, selected: Box, distractor: Box) -> float:
    """Return the field's cosine with the direction to `distractor`, minus that to `selected`.

    `field` is (cells, cells, 2), as (dy, dx). Boxes are in fractions of the crop, and directions
    start at `prompt`.
    """
    total = field.sum((0, 1))[::-1]

    def compute_cosine(box: Box) -> float:
        shift = np.subtract(box.centre, prompt.centre)
        # The floors give a cosine near 0 to a field or a displacement that is near 0.
        return float(total @ shift / (math.hypot(*total) + 0.1) / (math.hypot(*shift) + 0.02))

    return compute_cosine(distractor) - compute_cosine(selected)
