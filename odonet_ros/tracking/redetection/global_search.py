"""Proposals from the complete image, with a bounded amount of work on each frame."""

from itertools import count, cycle

import cv2
import numpy as np

from odonet_ros.geometry import Box, CropRegion
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.io import Frame
from odonet_ros.tracking.localisation.localiser import Localiser
from odonet_ros.tracking.model_update.target_model import Snapshot, TargetModel
from odonet_ros.tracking.prediction.camera_motion import warp_box
from odonet_ros.tracking.redetection.coarse_detector import CoarseDetector, Detection, count_bands
from odonet_ros.tracking.verification.colour import describe_colour

_KEYFRAME_COUNT = 8
_DISTRACTOR_COUNT = 6
_SCALES = (1, 1.5, 1, 0.65, 1, 1.5, 1, 0.65, 1, 2.2, 1, 0.45)
_DETECTIONS_PER_SCAN = 12
_SUPPRESSION_S = 1.0  # for which a proposed position is not proposed again


class GlobalSearch:
    """Scans one band of the image at one scale at a time. Boxes are in pixels."""

    def __init__(self, localiser: Localiser, model: TargetModel, snapshot: Snapshot) -> None:
        self._localiser, self._model, self._snapshot = localiser, model, snapshot
        self._histogram = _compute_histogram(snapshot.frame)
        self._detector: CoarseDetector | None = None
        self._pending_distractors: list[Box] | None = []  # None once training has finished
        self._scales, self._bands = cycle(_SCALES), {scale: count() for scale in _SCALES}
        self._detections: list[Detection] = []  # on this frame
        self._proposed: list[tuple[Box, float]] = []  # with the seconds of suppression left

    def advance_frame(self, warp: np.ndarray | None, step_s: float) -> None:
        """Apply one frame's 2 x 3 camera motion to the suppressed positions, and age them."""
        self._detections = []
        self._proposed = [
            (warp_box(box, warp), remaining_s - step_s)
            for box, remaining_s in self._proposed
            if remaining_s > step_s
        ]

    def run_training_step(self) -> bool:
        """Train on the snapshot for about one inference's time. Return False if that is finished.

        The first step fits the coarse detector, and stores the colours of its false positives.
        Later ones add the strongest of those to CARE's negatives.
        """
        # A generator would form a reference cycle, and would end at the back end's first error.
        pending, care, (frame, box, _) = self._pending_distractors, self._model.care, self._snapshot
        if pending is None or not care:
            return False
        if not self._detector:
            first, *later = care.keyframes
            self._detector = CoarseDetector([first, *later[1 - _KEYFRAME_COUNT :]], frame, box)
            others = [
                other for other, _ in self._detector.hard_examples if not compute_iou(other, box)
            ]
            for other in others:
                self._model.reference.add_distractor(_describe_region(frame, other))
            self._pending_distractors = others[:_DISTRACTOR_COUNT]
            return True
        self._pending_distractors = pending[2:]
        for distractor_box in pending[:2]:  # encoding costs half an inference
            crop = self._localiser.encode_crop(frame, distractor_box)
            if np.isfinite(embedding := self._model.embed_crop(crop)).all():
                care.add_distractor(embedding, crop.region.to_crop(distractor_box))
        care.fit_regressor()
        if len(pending) < 2:
            self._pending_distractors = None
        return len(pending) >= 2

    def propose_box(self, frame: Frame, predicted_box: Box) -> Box | None:
        """Scan the next band, and return the best detection that was not proposed recently."""
        if self._detector:
            scale, (_, _, w, h) = next(self._scales), self._snapshot.scale_box_to(frame)
            box = Box.from_centre(*predicted_box.centre, w * scale, h * scale)
            band = next(self._bands[scale]) % count_bands(frame, box)
            self._detections += self._detector.scan_band(frame, box, band, _DETECTIONS_PER_SCAN)
        for detection in sorted(self._detections, key=lambda each: -each.score):
            if not any(compute_iou(detection.box, each) > 0.2 for each, _ in self._proposed):
                self._proposed.append((detection.box, _SUPPRESSION_S))
                return detection.box
        return None

    def compute_scene_change(self, frame: Frame) -> float:
        """Return the distance from the snapshot's colour histogram: 0 if equal, 1 if disjoint."""
        histogram = _compute_histogram(frame)
        return cv2.compareHist(self._histogram, histogram, cv2.HISTCMP_BHATTACHARYYA)


def _describe_region(frame: Frame, box: Box) -> np.ndarray:
    region = CropRegion.from_box(box, max(box.w, box.h))
    return describe_colour(frame.crop_rgb(region, 64, (128, 128, 128)), region.to_crop(box))


def _compute_histogram(frame: Frame) -> np.ndarray:
    luma_chroma = cv2.cvtColor(frame.resize_bgr(64, 36), cv2.COLOR_BGR2YCrCb)
    return cv2.calcHist([luma_chroma], [0, 1, 2], None, [4, 16, 16], [0, 256] * 3)
