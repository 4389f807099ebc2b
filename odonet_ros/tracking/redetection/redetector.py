"""Which regions to search on each frame of a loss, and when to accept a candidate."""

import math
from collections.abc import Iterator
from itertools import islice
from statistics import fmean
from typing import NamedTuple

import numpy as np

from odonet_ros.geometry import Box
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.io import Frame
from odonet_ros.tracking.localisation.localiser import SearchRegion
from odonet_ros.tracking.prediction.camera_motion import warp_box
from odonet_ros.tracking.prediction.occlusion import GateResult, Occlusion
from odonet_ros.tracking.prediction.predictor import Prediction, Predictor
from odonet_ros.tracking.redetection.global_search import GlobalSearch
from odonet_ros.tracking.state_machine import Event, TrackStatus
from odonet_ros.tracking.verification.care.samples import create_search_grid
from odonet_ros.tracking.verification.verifier import Measurement, Observation, Verifier

_SEARCH_AFTER_UNCERTAIN_S = 0.25  # then a better candidate may replace an uncertain measurement
_BRIEF_LOSS_S = 0.5  # until then, a wide region is searched, and a strong candidate is accepted
_RECENT_LOSS_S = 1.0  # until then, the predicted position is searched on every frame
_PREDICTION_INTERVAL_S = 0.3  # between searches of the predicted position after that
_WIDE_REGION_SCALE = 1.8  # a target that was just lost has often only left the default region
_SLOW_CAMERA_STEP_S = 0.05
_SAME_POSITION_IOU = 0.3
# Factors on the odds of the match threshold.
_IMMEDIATE_ODDS = 10.0  # for acceptance without confirmation
_HYSTERESIS_ODDS = 5.0  # for replacing the current box, or identical objects would alternate
# In another scene, no distractor has been learnt and the target is less likely to be present.
_SCENE_CHANGE_ODDS, _SCENE_CHANGE_FROM = 50.0, 0.4


class _Hypothesis(NamedTuple):
    """A tentative re-detection that awaits confirmation."""

    box: Box
    matches: tuple[float, ...]
    """One for each frame since their mean reached the threshold."""


class _SearchContext(NamedTuple):
    """The inputs of the search on one frame."""

    frame: Frame
    predictor: Predictor
    step_s: float
    duration_s: float
    """Of the loss or, if there is a `current` measurement, of the uncertainty."""
    current: Measurement | None
    """An uncertain measurement that is still reported, and which a candidate has to beat."""
    measurements: list[Measurement]
    """Those made on this frame so far. The search appends to it."""

    @property
    def is_brief_loss(self) -> bool:
        """Always true on the first frame of a loss, however slow the camera is."""
        return not self.current and self.duration_s - self.step_s < _BRIEF_LOSS_S


class Redetector:
    """Starts and ends searches, and passes their results to the predictor. It requires CARE."""

    def __init__(self, verifier: Verifier, predictor: Predictor) -> None:
        self._verifier, self._predictor = verifier, predictor
        self._search: _Search | None = None

    def apply_prediction(self, prediction: Prediction) -> None:
        """Advance a search in progress by one frame. A change of resolution ends it."""
        if prediction.size_ratio:
            self.end_search()
        elif self._search:
            self._search.advance_frame(prediction.warp, prediction.step_s)

    def end_search(self) -> None:
        """Discard the search in progress, so that the next one starts from a new snapshot."""
        self._search = None

    def redetect_target(
        self, frame: Frame, prediction: Prediction, observation: Observation, status: TrackStatus
    ) -> Observation:
        """Search if the target is lost, or has been uncertain for too long.

        Return `observation` with the search's measurements and, if it has changed, the new event.
        """
        (event, current, _), predictor = observation, self._predictor
        is_needed = not current or status.uncertain_s > _SEARCH_AFTER_UNCERTAIN_S
        if not (is_needed and self._verifier.model.care):
            return observation
        if predictor.update_occlusion(is_lost=not current):
            self.end_search()  # its snapshot may show the target partly occluded
        self._search = self._search or _Search(self._verifier, predictor.occlusion is not None)
        step_s, measurements = prediction.step_s, list(observation.measurements)
        duration_s = status.uncertain_s if current else status.lost_s + step_s
        context = _SearchContext(frame, predictor, step_s, duration_s, current, measurements)
        if redetection := self._search.search_frame(context):
            is_nearby = bool(compute_iou(redetection.box, predictor.kalman_filter.box))
            predictor.jump_to(redetection.box, is_nearby and not (current or predictor.occlusion))
            event = Event.REDETECTED
        elif predictor.occlusion:
            event = Event.PARTIAL_OCCLUSION if current else Event.FULL_OCCLUSION
        return Observation(event, redetection or current, tuple(measurements))


class _Search:
    """Lasts until the track is reliable again, which may take several re-detections."""

    def __init__(self, verifier: Verifier, is_occluded: bool) -> None:
        model = verifier.model
        self._verifier, self._settings = verifier, verifier.settings
        self._snapshot = model.unoccluded_snapshot if is_occluded else model.snapshots[0]
        self._global_search = GlobalSearch(verifier.localiser, model, self._snapshot)
        self._templates = model.select_reliable_templates()
        self._hypothesis: _Hypothesis | None = None
        self._prediction_due_s, self._has_redetected = 0.0, False

    def advance_frame(self, warp: np.ndarray | None, step_s: float) -> None:
        self._global_search.advance_frame(warp, step_s)
        self._prediction_due_s -= step_s
        if hypothesis := self._hypothesis:
            self._hypothesis = hypothesis._replace(box=warp_box(hypothesis.box, warp))

    def search_frame(self, context: _SearchContext) -> Measurement | None:
        """Return the target if it is re-detected on this frame."""
        frame, predictor, _, duration_s, current, _ = context
        scene_change = self._global_search.compute_scene_change(frame)
        candidates = self._measure_candidates(context, scene_change)
        best, passes_gate = self._select_candidate(candidates, predictor.occlusion)
        threshold = self._compute_threshold(scene_change, current)
        # After a re-detection that did not last, the prediction may be on the wrong object.
        if best and passes_gate and best.match >= threshold and not self._has_redetected:
            at_prediction = duration_s < _BRIEF_LOSS_S and _is_at(best, predictor.kalman_filter.box)
            is_strong = best.match >= _scale_odds(threshold, _IMMEDIATE_ODDS)
            if at_prediction or (is_strong and context.is_brief_loss):
                self._hypothesis, self._has_redetected = None, True
                return best
        confirmed = self._confirm_hypothesis(best, threshold, passes_gate, context.step_s)
        self._has_redetected |= confirmed is not None
        return confirmed

    def _measure_candidates(
        self, context: _SearchContext, scene_change: float
    ) -> list[Measurement]:
        """Run at most two inferences on a frame, or one if a second would delay the next frame.

        That delay is accepted early in a loss, except with the preset `fast`.
        """
        frame, predictor, step_s, duration_s, current, measurements = context
        verifier, used = self._verifier, len(measurements)
        is_urgent = used or self._hypothesis or duration_s < _RECENT_LOSS_S
        may_overrun = is_urgent and not self._settings.glide_frames
        budget = 2 if may_overrun or step_s > _SLOW_CAMERA_STEP_S else 1
        for region in filter(None, islice(self._propose_regions(context), budget - used)):
            if localisation := verifier.localiser.localise_target(frame, region, self._templates):
                measurement = verifier.measure_box(
                    frame, localisation, predictor, duration_s, scene_change
                )
                measurements += filter(None, [measurement])
        return [each for each in measurements[used:] if not _is_at(current, each.box)]

    def _propose_regions(self, context: _SearchContext) -> Iterator[SearchRegion | None]:
        """Yield regions in order of priority. None is an inference's time spent on training.

        The caller appends to `context.measurements` between one region and the next.
        """
        frame, predictor, _, duration_s, current, measurements = context
        # At the snapshot's size, because the box shrinks as the target becomes occluded.
        x, y = np.clip(predictor.kalman_filter.box.centre, 0, (frame.width, frame.height)).tolist()
        predicted_box = Box.from_centre(x, y, *self._snapshot.scale_box_to(frame)[2:])
        if self._hypothesis:
            yield self._create_region(self._hypothesis.box)
        if context.is_brief_loss and not predictor.occlusion:
            previous_count = len(measurements)
            yield self._create_region(predicted_box, _WIDE_REGION_SCALE)
            yield from (self._create_region(each.box) for each in measurements[previous_count:])
        is_expected = (predictor.occlusion or duration_s < _RECENT_LOSS_S) and not measurements
        if not current and (self._prediction_due_s <= 0 or is_expected):
            self._prediction_due_s = _PREDICTION_INTERVAL_S
            yield self._create_region(predicted_box)
        if measurements and (box := self._detect_in_crop(measurements[-1], predicted_box)):
            yield self._create_region(box)
        while self._global_search.run_training_step():
            yield None
        while box := self._global_search.propose_box(frame, predicted_box):
            if not _is_at(current, box):
                yield self._create_region(box)

    def _create_region(self, box: Box, scale: float = 1.0) -> SearchRegion:
        return SearchRegion(box, scale * self._settings.compute_search_side(box))

    def _detect_in_crop(self, measurement: Measurement, predicted_box: Box) -> Box | None:
        """CARE's re-detection: its best other box in a crop where ODONet's score is below τ1."""
        care, crop_region = self._verifier.model.care, measurement.localisation.crop.region
        if not care or measurement.peak.score >= self._settings.redetect_below:
            return None
        boxes = create_search_grid(crop_region.to_crop(predicted_box))
        scores = care.score_boxes(measurement.embedding, boxes)
        box = crop_region.to_image(Box(*boxes[scores.argmax()].tolist()))
        is_detected = scores.max() > self._settings.care_agrees_from
        return box if is_detected and not _is_at(measurement, box) else None

    def _select_candidate(
        self, candidates: list[Measurement], occlusion: Occlusion | None
    ) -> tuple[Measurement | None, bool]:
        """Return the best candidate with `match >= follow_from`, and whether it passes gating.

        During an occlusion, rank by gate result, then by distance from the prediction.
        """
        candidates = [each for each in candidates if each.match >= self._settings.follow_from]
        if not occlusion:
            return max(candidates, key=lambda each: each.match, default=None), True
        candidates.sort(key=lambda each: math.dist(each.box.centre, occlusion.expected_box.centre))
        gated = [(each, occlusion.gate_candidate(each.box)) for each in candidates]
        best, result = max(gated, key=lambda pair: pair[1], default=(None, GateResult.DISTRACTOR))
        return None if result is GateResult.DISTRACTOR else best, result is GateResult.CONSISTENT

    def _compute_threshold(self, scene_change: float, current: Measurement | None) -> float:
        exponent = max(scene_change - _SCENE_CHANGE_FROM, 0) / (1 - _SCENE_CHANGE_FROM)
        threshold = _scale_odds(self._settings.found_from, _SCENE_CHANGE_ODDS**exponent)
        current_match = current.reference_match if current else 0
        return max(threshold, _scale_odds(current_match, _HYSTERESIS_ODDS))

    def _confirm_hypothesis(
        self, best: Measurement | None, threshold: float, passes_gate: bool, step_s: float
    ) -> Measurement | None:
        """Keep `best` as the hypothesis, and return it once it has persisted for `confirm_s`."""
        previous, self._hypothesis = self._hypothesis, None
        if not best:
            return None
        is_same = (
            previous and compute_iou(best.box.scale_size(2, 2), previous.box.scale_size(2, 2)) > 0.2
        )
        matches = (*(previous.matches if previous and is_same else ()), best.match)
        if fmean(matches) >= threshold:
            if passes_gate and (len(matches) - 1) * step_s + 1e-3 >= self._settings.confirm_s:
                return best
            self._hypothesis = _Hypothesis(best.box, matches)
        elif not is_same:  # a second inference will be better centred and scaled
            self._hypothesis = _Hypothesis(best.box, ())
        return None


def _scale_odds(probability: float, factor: float) -> float:
    return factor * probability / (1 + (factor - 1) * probability)


def _is_at(measurement: Measurement | None, box: Box) -> bool:
    return bool(measurement and compute_iou(measurement.box, box) > _SAME_POSITION_IOU)
