"""CARE's bounded memory of training samples for one target, and the regressor fitted to it."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from odonet_ros.geometry import Box
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.tracking.localisation.appearance import Template
from odonet_ros.tracking.settings import TrackingSettings
from odonet_ros.tracking.timing import measure_time
from odonet_ros.tracking.verification.care import ridge, samples
from odonet_ros.tracking.verification.care.features import compute_descriptors

_POSITIVE_COUNT, _INITIAL_POSITIVE_COUNT = 4, 10
_CANDIDATES_PER_NEGATIVE = 3  # for hard negative mining
_MAX_DISTRACTORS = 32


class Keyframe(NamedTuple):
    """The target on one reliable frame."""

    time_s: float
    box: Box
    """In pixels."""
    rgb: np.ndarray
    """The search crop."""
    box_in_crop: Box
    template: Template


class _SampleSet(NamedTuple):
    keyframe: Keyframe
    positives: np.ndarray
    negatives: np.ndarray


class SampleMemory:
    """Keyframes become sparser with age, and the first is never evicted.

    An `embedding` is (cells², channels), and boxes are in fractions of its crop.
    """

    def __init__(self, settings: TrackingSettings, first: Keyframe, embedding: np.ndarray) -> None:
        self._settings, self._random = settings, np.random.default_rng(0)
        self._sample_sets: list[_SampleSet] = []
        self._distractors: deque[np.ndarray] = deque(maxlen=_MAX_DISTRACTORS)
        self._weights = np.zeros_like(compute_descriptors(embedding, [first.box_in_crop])[0])
        self.add_keyframe(first, embedding, [])

    @property
    def keyframes(self) -> list[Keyframe]:
        return [sample_set.keyframe for sample_set in self._sample_sets]

    @measure_time("care")
    def score_boxes(self, embedding: np.ndarray, boxes: ArrayLike) -> np.ndarray:
        """Return a score for each box: about 1 for the target, and 0 for known negatives."""
        return compute_descriptors(embedding, boxes) @ self._weights

    @measure_time("care")
    def verify_box(self, embedding: np.ndarray, box: Box) -> tuple[float, float]:
        """Return the score, and the cosine similarity to the nearest positive sample.

        The second is needed because an object unlike any sample can also have a high score.
        """
        (row,) = compute_descriptors(embedding, [box])
        return float(row @ self._weights), float((self._positives[:, :-1] @ row[:-1]).max())

    def compute_context_similarity(self, embedding: np.ndarray) -> float:
        """Return the cosine similarity of the complete crop to that of the newest keyframe."""
        return float(_describe_context(embedding) @ self._context)

    @measure_time("care")
    def add_keyframe(self, keyframe: Keyframe, embedding: np.ndarray, peaks: Sequence[Box]) -> None:
        """Learn from `keyframe`. Its negatives are the hardest of `peaks` and of random boxes."""
        box, random = keyframe.box_in_crop, self._random
        count = _POSITIVE_COUNT if self._sample_sets else _INITIAL_POSITIVE_COUNT
        negative_count = samples.NEGATIVES_PER_POSITIVE * count
        drawn = samples.draw_negatives(box, _CANDIDATES_PER_NEGATIVE * negative_count, random)
        distractors = [peak for peak in peaks if compute_iou(peak, box) <= samples.MAX_NEGATIVE_IOU]
        negatives = compute_descriptors(embedding, np.vstack([*distractors, drawn]))
        hardest = np.argsort(-(negatives @ self._weights), kind="stable")[:negative_count]
        positives = compute_descriptors(embedding, samples.draw_positives(box, count, random))
        self._sample_sets.append(_SampleSet(keyframe, positives, negatives[hardest]))
        if len(self._sample_sets) > self._settings.care_views:
            del self._sample_sets[_find_most_redundant([each.time_s for each in self.keyframes])]
        self._context = _describe_context(embedding)
        self.fit_regressor()

    def roll_back(self, time_s: float) -> None:
        """Discard the keyframes that are newer than `time_s`, except for the first."""
        first, *later = self._sample_sets
        self._sample_sets = [first, *(each for each in later if each.keyframe.time_s <= time_s)]
        self.fit_regressor()

    def add_distractor(self, embedding: np.ndarray, box: Box) -> None:
        """Store a negative that was seen with the target. It takes effect at `fit_regressor`."""
        self._distractors.append(compute_descriptors(embedding, [box]))

    @measure_time("care")
    def fit_regressor(self) -> None:
        """Fit the weights to all stored samples."""
        self._positives = np.vstack([sample_set.positives for sample_set in self._sample_sets])
        negatives = (sample_set.negatives for sample_set in self._sample_sets)
        rows = np.vstack([self._positives, *negatives, *self._distractors])
        labels = (np.arange(len(rows)) < len(self._positives)).astype(np.float32)
        sample_weights = None
        if self._settings.care_adaptive and self._weights.any():
            sample_weights = ridge.compute_sample_weights(labels - rows @ self._weights)
        self._weights = ridge.solve_ridge(rows, labels, self._settings.care_penalty, sample_weights)


def _find_most_redundant(times_s: list[float]) -> int:
    """The index whose removal leaves the smallest gap for its age; never the first or the last."""
    times = np.array(times_s)
    return 1 + int(((times[2:] - times[:-2]) / (times[-1] - times[1:-1])).argmin())


def _describe_context(embedding: np.ndarray) -> np.ndarray:
    mean = embedding.mean(0)
    return mean / (np.linalg.norm(mean) + 1e-6)
