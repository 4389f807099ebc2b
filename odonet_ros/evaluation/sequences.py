"""A sequence: an image source, and the association of its images with ground-truth labels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, dropwhile
from pathlib import Path

import numpy as np

from odonet_ros.errors import InputError, escape_undecodable
from odonet_ros.geometry import Box
from odonet_ros.io.annotations import (
    BoxFormat,
    Labels,
    RecordingInfo,
    Units,
    check_plausibility,
    read_flags,
    read_labels,
)
from odonet_ros.io.image_files import list_files, list_frames
from odonet_ros.io.image_sequence import open_image_sequence
from odonet_ros.io.source_types import Source, TimedImage
from odonet_ros.io.sources import open_source

LabelledImage = tuple[TimedImage, np.ndarray | None]
"""An image and its (x, y, w, h) box in pixels: NaN if the target is absent, None if unlabelled."""
_START_TOLERANCE_S = 1e-5  # above the rounding of a Unix time
_STAMP_MARGIN_S = 0.1  # how far a label's stamp may lie outside the recording


@dataclass(frozen=True)
class Sequence:
    """A video, bag or image directory with the ground truth of one target."""

    name: str
    source: Path
    ground_truth: Path | Box
    """A label file, or only the box on the first frame."""
    default_fps: float = 30.0
    box_format: BoxFormat = "xywh"
    topic: str | None = None
    frame_range: tuple[int, int] | None = None
    """The (start, stop) indices of the sequence's images in the `source` directory."""
    absence_files: tuple[tuple[Path, bool], ...] = ()
    """Files with one flag per frame, each with the flag value that marks the target as absent."""
    allow_single_label: bool = False
    """Whether the label file may hold only the initial box, as in a benchmark's test split."""
    start_s: float = 0.0
    """Images before this time since the first image are skipped."""
    dataset: str = field(default="", compare=False)
    units: Units | None = None
    first_frame: int | None = None
    target: str | None = None
    """With `box_format`, these are the options of `read_labels`."""

    def __post_init__(self) -> None:
        # A file name may be in any encoding, but results.json and the report are UTF-8.
        object.__setattr__(self, "name", escape_undecodable(self.name))

    def open_images(self) -> Source:
        """Open the source at its first image, labelled or not."""
        if self.frame_range:
            return open_image_sequence(self.source, self.default_fps, slice(*self.frame_range))
        return open_source(self.source, self.default_fps, self.topic)

    def load_labels(self) -> Labels:
        """Read the ground truth: (N, 4) boxes in pixels, NaN where the target is absent."""
        if isinstance(self.ground_truth, Box):
            return Labels(np.array([self.ground_truth]), frames=np.zeros(1, int))
        labels = read_labels(
            self.ground_truth,
            self.box_format,
            units=self.units,
            first_frame=self.first_frame,
            target=self.target,
            inspect_recording=self._inspect_recording,
        )
        if not np.isfinite(labels.boxes).any():
            raise InputError(f"{self.ground_truth} has no box of the target; expected at least one")
        if self.allow_single_label and len(labels.boxes) == 1:
            return Labels(labels.boxes, frames=np.zeros(1, int))
        for path, absent_value in self.absence_files:
            flags = read_flags(path)
            if len(flags) != len(labels.boxes):
                raise InputError(f"{path} has {len(flags)} flags for {len(labels.boxes)} boxes")
            labels.boxes[1:][flags[1:] == absent_value] = np.nan
        return labels

    def iter_frames(self) -> Iterator[LabelledImage]:
        """Yield each image with its label, from the first image that has a box."""
        labels, has_started = self.load_labels(), False
        for image, box in self._join_labels(labels):
            if not has_started and box is not None and np.isfinite(box).all():
                has_started = True
                if isinstance(self.ground_truth, Path):
                    size = image.frame.width, image.frame.height
                    check_plausibility(self.ground_truth, labels, *size)
            if has_started:
                yield image, box
        if not has_started:
            raise InputError(f"{self.name} has no box at or after --start {self.start_s:g}")

    def read_first_stamp(self) -> float:
        """Return the stamp in seconds from which `start_s` and the report's times count."""
        return next((image.stamp for image in self.open_images().images), 0.0)

    def _join_labels(self, labels: Labels) -> Iterator[LabelledImage]:
        """Yield from `start_s` on. An initial box applies there; a label file keeps its indices."""
        images = self.open_images().images
        start_stamp = self.start_s and self.read_first_stamp() + self.start_s - _START_TOLERANCE_S
        if self.start_s and isinstance(self.ground_truth, Box):
            images = dropwhile(lambda image: image.stamp < start_stamp, images)
            box = labels.boxes[0]
            return ((image, None if index else box) for index, image in enumerate(images))
        join_labels = _join_by_index if labels.stamps is None else _join_by_stamp
        pairs = join_labels(self.name, images, labels)
        return dropwhile(lambda pair: pair[0].stamp < start_stamp, pairs) if self.start_s else pairs

    def list_files(self) -> list[Path]:
        """Return every image, recording and annotation file that the results depend on."""
        source = self.source
        media = {*list_files(source), *list_frames(source)} if source.is_dir() else {source}
        labels = [self.ground_truth] if isinstance(self.ground_truth, Path) else []
        return [*sorted(filter(Path.is_file, media)), *labels, *dict(self.absence_files)]

    def _inspect_recording(self) -> RecordingInfo:
        source = self.open_images()
        frame = next(source.images).frame
        paths = list_frames(self.source) if self.source.is_dir() else []
        names = [path.name for path in paths[slice(*self.frame_range or (None,))]]
        return RecordingInfo(frame.width, frame.height, source.fps, source.length, names)


def _join_by_index(
    name: str, images: Iterator[TimedImage], labels: Labels
) -> Iterator[LabelledImage]:
    """Assign labels by frame index. Dense labels require exactly one readable image each."""
    is_dense = labels.frames is None
    indices = range(len(labels.boxes)) if labels.frames is None else labels.frames.tolist()
    boxes, frame_count = dict(zip(indices, labels.boxes, strict=True)), 0
    for image in images:
        if image.skipped and is_dense:  # metrics without the frame would not be comparable
            raise InputError(f"cannot decode the frame at index {frame_count} of {name}")
        frame_count += 1 + image.skipped
        if not is_dense or frame_count <= len(boxes):
            yield image, boxes.get(frame_count - 1)
    if is_dense and frame_count != len(boxes):
        raise InputError(f"{name} has {frame_count} frames but {len(boxes)} ground-truth boxes")
    if indices[-1] >= frame_count:
        raise InputError(f"{name} has {frame_count} frames but a box at frame index {indices[-1]}")


def _join_by_stamp(
    name: str, images: Iterator[TimedImage], labels: Labels
) -> Iterator[LabelledImage]:
    """Assign each label to the image that is nearest in time."""
    image, stamps = next(images), np.asarray(labels.stamps)
    if stamps[-1] < image.stamp - _STAMP_MARGIN_S:  # relative to the start of the recording
        stamps = stamps + image.stamp
    if stamps[0] < image.stamp - _STAMP_MARGIN_S:
        raise InputError(f"{name} starts at {image.stamp:.3f} s but has a box at {stamps[0]:.3f} s")
    start = 0
    for successor in chain(images, [None]):
        end_s = (image.stamp + successor.stamp) / 2 if successor else image.stamp + _STAMP_MARGIN_S
        stop = max(int(stamps.searchsorted(end_s, "right")), start)
        offsets_s = abs(stamps[start:stop] - image.stamp)
        yield image, labels.boxes[start + offsets_s.argmin()] if len(offsets_s) else None
        start, image = stop, successor or image
    if start < len(stamps):
        raise InputError(f"{name} ends at {image.stamp:.3f} s but has a box at {stamps[-1]:.3f} s")
