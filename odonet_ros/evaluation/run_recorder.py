"""Incremental recording of a run, with a thumbnail of each failure."""

import math
from dataclasses import dataclass

import numpy as np

from odonet_ros.evaluation.failures import BAD_IOU, MIN_FAILURE_DURATION_S, TIME_TOLERANCE_S
from odonet_ros.evaluation.runs import (
    CAUSES,
    CAUSES_PER_FRAME,
    EVIDENCE_DTYPE,
    FRAME_DTYPE,
    STATES,
    Run,
)
from odonet_ros.evaluation.scenarios import NO_BOX, Phase, Sample
from odonet_ros.evaluation.thumbnails import render_thumbnail
from odonet_ros.geometry import Box
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.tracking import Estimate, State

MAX_THUMBNAIL_COUNT = 200


@dataclass
class _GoodFrame:
    """The latest frame with an on-target box."""

    box: Box
    stamp: float
    failure_index: int | None = None
    """The first off-target frame since then."""


class RunRecorder:
    """Stores records as packed bytes, so that a long sequence needs little memory."""

    def __init__(self) -> None:
        self._frames, self._evidence = bytearray(), bytearray()
        self._thumbnails: dict[int, bytes] = {}
        # By whether the frame is labelled: unlabelled frames do not end a failure between labels.
        self._last_good: dict[bool, _GoodFrame] = {}

    def record_frame(self, estimate: Estimate, sample: Sample) -> None:
        """Append the tracker's `estimate` for `sample`."""
        index, motion = len(self._frames) // FRAME_DTYPE.itemsize, estimate.motion
        velocities = (motion.own_velocity_px_s, motion.camera_velocity_px_s) if motion else ((), ())
        record = (
            *(estimate.stamp, sample.ground_truth, sample.phase),
            *(estimate.box or NO_BOX, STATES.index(estimate.state), estimate.confidence),
            *(estimate.drift.risk, estimate.drift.warning, _encode_causes(estimate.drift.causes)),
            *(math.hypot(*velocity) if velocity else math.nan for velocity in velocities),
            estimate.latency_ms,
        )
        candidates = [
            (index, compute_iou(box, sample.ground_truth), is_accepted, *features)
            for box, features, is_accepted in estimate.evidence
        ]
        self._frames += np.array([record], FRAME_DTYPE).tobytes()
        self._evidence += np.array(candidates, EVIDENCE_DTYPE).tobytes()
        self._update_thumbnails(index, estimate, sample)

    def build_run(self) -> Run:
        """Return the recorded run, which shares the buffers; no frame can be recorded after it."""
        frames = np.frombuffer(self._frames, FRAME_DTYPE)
        return Run(frames, np.frombuffer(self._evidence, EVIDENCE_DTYPE), self._thumbnails)

    def _update_thumbnails(self, index: int, estimate: Estimate, sample: Sample) -> None:
        """Store the first frame of each off-target interval; discard it if that is too short."""
        box = None if estimate.state is State.LOST else estimate.box
        is_labelled = sample.phase is not Phase.UNLABELLED
        last_good = self._last_good.get(is_labelled)
        if box and (not is_labelled or compute_iou(box, sample.ground_truth) >= BAD_IOU):
            elapsed_s = estimate.stamp - last_good.stamp if last_good else math.inf
            if last_good and elapsed_s < MIN_FAILURE_DURATION_S - TIME_TOLERANCE_S:
                self._thumbnails.pop(last_good.failure_index or -1, None)
            self._last_good[is_labelled] = _GoodFrame(box, estimate.stamp)
            self._last_good.setdefault(False, _GoodFrame(box, estimate.stamp))
        elif last_good and not last_good.failure_index:
            last_good.failure_index = index
            if len(self._thumbnails) < MAX_THUMBNAIL_COUNT:
                boxes = last_good.box, Box(*sample.ground_truth), box or Box(*NO_BOX)
                self._thumbnails[index] = render_thumbnail(sample.image.frame, *boxes)


def _encode_causes(causes: tuple[str, ...]) -> list[int]:
    """A bag from another release may have causes that are not in `CAUSES`; they are omitted."""
    indices = [CAUSES.index(cause) for cause in causes if cause in CAUSES]
    return (indices + [0] * CAUSES_PER_FRAME)[:CAUSES_PER_FRAME]
