"""What the readers of all label formats share: options, target selection and frame association."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from odonet_ros.errors import InputError
from odonet_ros.io.annotations.labels import BoxFormat, Labels, Units

_log = logging.getLogger(__name__)
_MAX_FRAME_INDEX = 2**31
_MAX_LISTED_TARGETS = 8
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio adds it to each uploaded file


class RecordingInfo(NamedTuple):
    """The properties of the labelled recording that some formats refer to."""

    width: int
    height: int
    fps: float
    length: int | None
    image_names: list[str]
    """The frames' file names in playback order; empty for a video or a bag."""


@dataclass(frozen=True)
class LabelFile:
    """A label file's content, and the user's options for reading it. None means not given."""

    path: Path
    content: bytes
    box_format: BoxFormat
    units: Units | None
    first_frame: int | None
    target: str | None
    inspect_recording: Callable[[], RecordingInfo] | None

    @cached_property
    def recording(self) -> RecordingInfo:
        if not self.inspect_recording:
            raise InputError(f"{self.path} can be read only together with its recording")
        return self.inspect_recording()

    def select_tracks(self, class_by_id: Mapping[str, str]) -> set[str]:
        """Return the only track's id, or those of the tracks with the id or class `target`."""
        if not class_by_id or (self.target is None and len(class_by_id) == 1):
            return set(class_by_id)
        if track_ids := {key for key, name in class_by_id.items() if self.target in (key, name)}:
            return track_ids
        names = [
            f"{key} ({name})" if name not in ("", key) else key for key, name in class_by_id.items()
        ]
        listed = ", ".join(
            names[:_MAX_LISTED_TARGETS] + ["..."] * (len(names) > _MAX_LISTED_TARGETS)
        )
        if self.target is None:
            raise InputError(f"{self.path} has {len(names)} targets; give --target: {listed}")
        raise InputError(f"--target must be one of {listed} in {self.path}; got {self.target!r}")

    def find_frame_indices(self, image_paths: Iterable[str]) -> np.ndarray:
        """Return each image's index in the recording, by its file name without the suffix."""
        indices = {Path(name).stem: index for index, name in enumerate(self.recording.image_names)}

        def find_index(image_path: str) -> int:
            stem = PurePosixPath(image_path).stem
            if (index := indices.get(stem, indices.get(_UPLOAD_PREFIX.sub("", stem)))) is None:
                raise InputError(
                    f"{self.path} labels the image {image_path!r}, which the recording lacks; "
                    "evaluate the directory of the labelled images"
                )
            return index

        return np.array([find_index(image_path) for image_path in image_paths], int)

    def create_labels(self, frames: np.ndarray, boxes: np.ndarray) -> Labels:
        """Sort boxes by their zero-based `frames`. A box overrides an absence on the same frame."""
        is_valid = (frames >= 0) & (frames < _MAX_FRAME_INDEX) & (frames == frames.round())
        if not is_valid.all():
            raise InputError(
                f"{self.path}: frame indices must be integers of 0 or more; "
                f"got {frames[~is_valid][0]:g}"
            )
        is_absent = np.isnan(boxes).any(1)
        visible_frames, counts = np.unique(frames[~is_absent], return_counts=True)
        if counts.max(initial=0) > 1:
            raise InputError(
                f"{self.path} has {counts.max()} boxes at frame index "
                f"{visible_frames[counts.argmax()]:.0f}; expected one box of the target"
            )
        order = np.lexsort((is_absent, frames))
        frames, first_rows = np.unique(frames[order].astype(int), return_index=True)
        is_prefix = len(frames) > 0 and frames[-1] == len(frames) - 1
        is_dense = is_prefix and (
            not self.inspect_recording or self.recording.length == len(frames)
        )
        return Labels(boxes[order][first_rows], frames=None if is_dense else frames)


@cache
def warn_once(message: str) -> None:
    """Log a warning once, although each tracker and scenario reads the labels again."""
    _log.warning("%s", message)
