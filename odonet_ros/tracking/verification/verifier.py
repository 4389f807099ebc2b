"""CARE's cascade: rank ODONet's peaks, compute the best one's confidence, and gate it."""

import math
from typing import NamedTuple

import numpy as np

from odonet_ros.geometry import Box
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.io import Frame
from odonet_ros.tracking.localisation.appearance import TemplateFactory
from odonet_ros.tracking.localisation.localiser import Localisation, Localiser, Peak
from odonet_ros.tracking.model_update.reference import View
from odonet_ros.tracking.model_update.target_model import TargetModel
from odonet_ros.tracking.prediction.predictor import Predictor
from odonet_ros.tracking.state_machine import Event, Mode, TrackStatus
from odonet_ros.tracking.verification.calibration import Calibration
from odonet_ros.tracking.verification.colour import describe_colour
from odonet_ros.tracking.verification.confidence_features import (
    ConfidenceFeatures,
    compute_deflection,
    compute_log_gram_trace,
    compute_logit,
)

# A distractor is reported from this fraction of the selected peak's score, or this CARE score.
_DISTRACTOR_SCORE_RATIO, _DISTRACTOR_CARE_SCORE = 0.3, 0.5
_DIFFUSION_HZ = 2.0  # target sizes a second by which a lost target may deviate from its prediction
_COASTING_TIMEOUT_S, _COASTING_IOU = 1.5, 0.25
_GRADUAL_MATCH_FRACTION = 1 / 3  # of `lost_below`: the threshold during a change of appearance


class Measurement(NamedTuple):
    """The best peak of one localisation, with its scores. Boxes are in pixels."""

    box: Box
    visible_box: Box
    distractor_box: Box | None
    match: float
    confidence: float
    reference_match: float
    """The match that it would have as a candidate of the re-detector."""
    features: ConfidenceFeatures
    localisation: Localisation
    peak: Peak
    embedding: np.ndarray
    """CARE's (cells², channels) features of the crop. It is empty without CARE."""
    view: View
    create_template: TemplateFactory | None
    statistics: dict[str, float]
    """The raw values of the features that are relative to a baseline."""


class Observation(NamedTuple):
    """The output of the verify stage, and both the input and the output of the re-detect stage."""

    event: Event
    accepted: Measurement | None = None
    measurements: tuple[Measurement, ...] = ()
    """All that were made on this frame, including the accepted one."""


class Verifier:
    """Reads the target model, and never changes it."""

    def __init__(self, localiser: Localiser, calibration: Calibration, model: TargetModel) -> None:
        self.localiser, self.model, self._calibration = localiser, model, calibration
        self.settings = localiser.settings

    def verify_target(
        self,
        frame: Frame,
        localisation: Localisation | None,
        predictor: Predictor,
        status: TrackStatus,
    ) -> Observation:
        """Decide whether the localisation at the predicted position continues the track."""
        measurement = localisation and self.measure_box(frame, localisation, predictor)
        if not measurement:
            return Observation(Event.NO_MEASUREMENT)
        event = self._gate_measurement(frame, measurement, predictor, status)
        return Observation(event, measurement if event is Event.ACCEPTED else None, (measurement,))

    def measure_box(
        self,
        frame: Frame,
        localisation: Localisation,
        predictor: Predictor,
        lost_s: float = 0.0,
        scene_change: float = 0.0,
    ) -> Measurement | None:
        """Score the best peak. With CARE, return None if its box is outside the image."""
        kalman_filter, time_s = predictor.kalman_filter, predictor.clock.time_s
        crop, care, predicted_box = localisation.crop, self.model.care, kalman_filter.box
        embedding = self.model.embed_crop(crop) if care else np.empty(0)
        (peak, _), *other_peaks = self._rank_peaks(localisation.peaks, embedding)
        refined = self.localiser.appearance.refine_box(crop.outputs, peak.box)
        box, visible_box = (self.localiser.to_image(each, localisation) for each in refined[:2])
        box = _widen_by_blur(box, self.settings.blur_px)
        if care and not box.clip_to_image(frame.width, frame.height):
            return None

        statistics = {
            "score": peak.score,
            "fused_gram": compute_log_gram_trace(localisation.fused_offset),
            "offline_gram": compute_log_gram_trace(crop.outputs["offline_offset"]),
            "log_size": math.log(visible_box.size),
        }
        if care:
            statistics["care"], statistics["similarity"] = care.verify_box(embedding, refined.box)
        deviations, prompt = self.model.baselines.subtract_from(statistics), localisation.region.box
        distance = math.dist(box.centre, predicted_box.centre) / predicted_box.size
        colour = describe_colour(crop.rgb, crop.region.to_crop(box))
        view = View(time_s, colour, box.size / frame.width)
        features = ConfidenceFeatures(
            score=compute_logit(peak.score),
            score_drop=-deviations["score"],
            presence=compute_logit(refined.presence),
            mask_quality=refined.mask_quality,
            mask_missing=float(refined.create_template is None),
            fused_gram=deviations["fused_gram"],
            offline_gram=deviations["offline_gram"],
            innovation=math.log1p(kalman_filter.compute_normalised_innovation(box)),
            distance=math.log1p(distance / (1 + _DIFFUSION_HZ * lost_s)),
            shape_change=abs(math.log(box.w / prompt.w)) + abs(math.log(box.h / prompt.h)),
            shrinkage=max(-deviations["log_size"], 0),
            at_edge=float(_touches_border(box, frame)),
            care=statistics.get("care", 0),
            care_drop=-deviations.get("care", 0),
            similarity=statistics.get("similarity", 0),
            similarity_drop=-deviations.get("similarity", 0),
            context_similarity=care.compute_context_similarity(embedding) if care else 0,
            scene_change=scene_change,
            lost_duration=math.log1p(lost_s),
            exited=float(self.model.was_at_edge),
            **self.model.reference.compare_view(view)._asdict(),
        )
        distractor_box = None
        if other_peaks:
            (other, care_score), field = other_peaks[0], localisation.fused_offset
            score_ratio = min(other.score / peak.score, 1.5)
            features = features._replace(
                distractor=score_ratio,
                offset_deflection=compute_deflection(
                    field, localisation.prompt, peak.box, other.box
                ),
                care_distractor=max(care_score, 0),
            )
            if score_ratio >= _DISTRACTOR_SCORE_RATIO or care_score >= _DISTRACTOR_CARE_SCORE:
                distractor_box = crop.region.to_image(other.box)
        match, confidence = self._compute_scores(features)
        reference_match = match  # they are equal for a candidate, and without CARE
        if care and not lost_s:
            reference_match = self._calibration.match_when_lost(features)
        return Measurement(
            box=box,
            visible_box=visible_box,
            distractor_box=distractor_box,
            match=match,
            confidence=confidence,
            reference_match=reference_match,
            features=features,
            localisation=localisation,
            peak=peak,
            embedding=embedding,
            view=view,
            create_template=refined.create_template,
            statistics=statistics,
        )

    def _gate_measurement(
        self, frame: Frame, measurement: Measurement, predictor: Predictor, status: TrackStatus
    ) -> Event:
        settings, match = self.settings, measurement.match
        iou = compute_iou(
            measurement.box.scale_size(1.5, 1.5), predictor.kalman_filter.box.scale_size(1.5, 1.5)
        )
        image_size = frame.width, frame.height
        if settings.care and not iou and predictor.trajectory.detect_occlusion(image_size):
            return Event.REJECTED  # a neighbour, selected because the target is almost occluded
        threshold = max(settings.lost_below, settings.found_from if status.lost_s else 0)
        # An uncertain track must also stay good enough to be a candidate of the re-detector.
        if match >= threshold and (
            not status.uncertain_s or measurement.reference_match >= settings.follow_from
        ):
            return Event.ACCEPTED
        if not iou > _COASTING_IOU:
            return Event.REJECTED
        # In a change of appearance the match declines gradually, while ODONet, whose templates are
        # still updated, continues to segment the target.
        is_gradual = status.mode is Mode.UNCERTAIN and status.uncertain_s > 0
        is_segmented = measurement.create_template and measurement.features.presence > 0
        if is_gradual and is_segmented and match > _GRADUAL_MATCH_FRACTION * settings.lost_below:
            return Event.ACCEPTED
        # Too weak to report, but scores often recover within a few frames.
        has_peak = measurement.peak.score >= settings.redetect_below
        return Event.WEAK if has_peak and status.lost_s < _COASTING_TIMEOUT_S else Event.REJECTED

    def _rank_peaks(self, peaks: list[Peak], embedding: np.ndarray) -> list[tuple[Peak, float]]:
        """Return the peaks with their CARE scores, the best blend of both scores first."""
        if not self.model.care:
            return [(peak, 0.0) for peak in peaks]
        scores = self.model.care.score_boxes(embedding, [peak.box for peak in peaks]).tolist()
        weight, pairs = self.settings.care_weight, zip(peaks, scores, strict=True)
        return sorted(pairs, key=lambda pair: -(1 - weight) * pair[0].response - weight * pair[1])

    def _compute_scores(self, features: ConfidenceFeatures) -> tuple[float, float]:
        """Return the match and the confidence. Without CARE, the best box always matches."""
        calibration = self._calibration
        if not self.model.care:
            return 1.0, calibration.confidence_without_care(features)
        match = calibration.match_when_lost if features.lost_duration else calibration.match
        return match(features), calibration.confidence(features)


def _widen_by_blur(box: Box, blur_px: float) -> Box:
    """The network puts an edge at half contrast, whereas annotators include the complete blur."""
    return box.scale_size(math.hypot(1, blur_px / box.w), math.hypot(1, blur_px / box.h))


def _touches_border(box: Box, frame: Frame) -> bool:
    left, top, right, bottom = box.corners
    return min(left, top, frame.width - right, frame.height - bottom) < 0.05 * box.size
