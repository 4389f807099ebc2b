"""A run: the per-frame estimates of one tracker on one sequence, with the ground truth."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from odonet_ros.evaluation.scenarios import Phase
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.network.artifacts import write_atomically
from odonet_ros.tracking import State
from odonet_ros.tracking.verification.confidence_features import ConfidenceFeatures
from odonet_ros.tracking.verification.drift_monitor import FEATURES_BY_CAUSE, LOST_DRIFT

STATES = list(State)
CAUSES = ["", *FEATURES_BY_CAUSE, *LOST_DRIFT.causes]
CAUSES_PER_FRAME = 4
FRAME_DTYPE = np.dtype(
    [
        ("stamp", "f8"),  # seconds
        ("ground_truth", "f8", 4),  # (x, y, w, h) in image pixels, or NaN
        ("phase", "u1"),
        ("box", "f8", 4),
        ("state", "u1"),  # an index into STATES
        ("confidence", "f4"),
        ("risk", "f4"),
        ("warning", "?"),
        ("causes", "u1", CAUSES_PER_FRAME),  # indices into CAUSES, strongest first, padded with 0
        ("own_speed_px_s", "f4"),
        ("camera_speed_px_s", "f4"),
        ("update_ms", "f4"),
    ]
)
EVIDENCE_DTYPE = np.dtype(
    [
        ("frame", "i4"),
        ("iou", "f4"),
        ("accepted", "?"),
        *((name, "f4") for name in ConfidenceFeatures._fields),
    ]
)


@dataclass(frozen=True)
class Run:
    """Each property is an array with one element per frame."""

    frames: np.ndarray
    """`FRAME_DTYPE` records. An OpenCV tracker has a `box` even where its `state` is lost."""
    evidence: np.ndarray
    """`EVIDENCE_DTYPE` records: the confidence features of every candidate that ODONet verified."""
    thumbnails: dict[int, bytes] = field(default_factory=dict)
    """A JPEG of the first frame of each failure, by frame index."""

    @cached_property
    def visible(self) -> np.ndarray:
        """Whether the frame has a ground-truth box."""
        return np.asarray(np.isfinite(self.frames["ground_truth"]).all(1))

    @cached_property
    def reported(self) -> np.ndarray:
        """Whether the tracker reports the target as present."""
        return self.has_state(State.TRACKING) | self.has_state(State.UNCERTAIN)

    @cached_property
    def iou(self) -> np.ndarray:
        """The IoU of the reported box with the ground truth; 0 if no box is reported."""
        return compute_iou(self.frames["box"], self.frames["ground_truth"]) * self.reported

    @cached_property
    def is_labelled(self) -> np.ndarray:
        """Whether the frame has a label, which may be that the target is absent."""
        return np.asarray(self.frames["phase"] != Phase.UNLABELLED)

    def has_state(self, state: State) -> np.ndarray:
        """Return the mask of the frames in `state`."""
        return np.asarray(self.frames["state"] == STATES.index(state))

    def drop_unlabelled(self) -> Run:
        """Keep the labelled frames. If any is dropped, so is `evidence`, which indexes frames."""
        if self.is_labelled.all():
            return self
        return replace(self, frames=self.frames[self.is_labelled], evidence=self.evidence[:0])

    def save_npz(self, path: Path) -> None:
        """Write the run atomically."""
        jpegs = {str(index): np.frombuffer(jpeg, "u1") for index, jpeg in self.thumbnails.items()}
        with write_atomically(path) as temporary_path:
            np.savez(temporary_path, frames=self.frames, evidence=self.evidence, **jpegs)  # type: ignore[arg-type]

    @classmethod
    def load_npz(cls, path: Path) -> Run | None:
        """Read a saved run, or return None if the file is missing or corrupt."""
        try:
            with np.load(path) as arrays:
                thumbnails = {int(key): arrays[key].tobytes() for key in arrays if key.isdigit()}
                return cls(arrays["frames"], arrays["evidence"], thumbnails)
        except (OSError, ValueError, KeyError, EOFError, BadZipFile):
            return None


def select_labelled(runs: Iterable[Run]) -> list[Run]:
    """Return the labelled frames of each run that has a label besides its initial box."""
    return [run.drop_unlabelled() for run in runs if run.is_labelled.sum() > 1]
