"""CVAT's XML exports, "CVAT for video 1.1" and "CVAT for images 1.1"."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, iterparse

import numpy as np

from odonet_ros import limits
from odonet_ros.errors import InputError
from odonet_ros.io.annotations.label_file import LabelFile, warn_once
from odonet_ros.io.annotations.labels import Labels, compute_rotated_bounds


class _Shape(NamedTuple):
    frame: int
    """Zero-based, in the whole video even if the task covers only a part."""
    values: tuple[float, ...]
    """x, y, w and h in pixels, and the rotation in degrees; NaN if the target is outside."""
    image_name: str = ""


_OUTSIDE = (np.nan,) * 5


@dataclass
class _Export:
    """The boxes of one task. A box that belongs to no track has its class as its track id."""

    shapes_by_id: dict[str, list[_Shape]] = field(default_factory=dict)
    class_by_id: dict[str, str] = field(default_factory=dict)
    stop_frame: int = -1
    frame_step: int = 1
    image_size: tuple[int, int] | None = None
    """Only for a video."""

    def read_meta(self, meta: Element) -> None:
        if (task_count := len(meta.findall("project/tasks/task"))) > 1:
            raise ValueError(f"expected the export of one task or job; got {task_count} tasks")
        self.stop_frame = int(meta.findtext(".//stop_frame") or -1)
        self.frame_step = int((meta.findtext(".//frame_filter") or "1").removeprefix("step="))
        if (size := meta.find(".//original_size")) is not None:
            self.image_size = int(size.findtext("width", "")), int(size.findtext("height", ""))

    def read_track(self, track: Element) -> None:
        shapes = [_Shape(int(box.attrib["frame"]), _parse_box(box)) for box in track.findall("box")]
        visible = [shape for shape in shapes if shape.values is not _OUTSIDE]
        if len(visible) == 1:  # the video format writes each single box as a track
            self._add_shapes(track.attrib["label"], track.attrib["label"], visible)
        elif visible:
            self._add_shapes(track.attrib["id"], track.attrib["label"], shapes)

    def read_image(self, image: Element) -> None:
        for box in image.findall("box"):
            shape = _Shape(int(image.attrib["id"]), _parse_box(box), image.attrib["name"])
            self._add_shapes(box.attrib["label"], box.attrib["label"], [shape])

    def iter_shapes(self, track_id: str) -> Iterator[_Shape]:
        """Yield the track's shapes. The export has only the first frame of each absence."""
        shapes = self.shapes_by_id[track_id]
        next_frames = [shape.frame for shape in shapes[1:]] + [self.stop_frame + 1]
        for shape, next_frame in zip(shapes, next_frames, strict=True):
            yield shape
            if shape.values is _OUTSIDE:
                absent_frames = range(shape.frame, next_frame, self.frame_step)[1:]
                yield from (_Shape(frame, _OUTSIDE) for frame in absent_frames)

    def _add_shapes(self, track_id: str, class_name: str, shapes: list[_Shape]) -> None:
        self.class_by_id[track_id] = class_name
        self.shapes_by_id.setdefault(track_id, []).extend(shapes)


def read_cvat(file: LabelFile) -> Labels:
    """Return the target's boxes. Frames on which its track is outside are absences."""
    export = _parse_export(file)
    shapes = []
    for track_id in file.select_tracks(export.class_by_id):
        for shape in export.iter_shapes(track_id):
            shapes.append(shape)
            limits.check_row_count(file.path, len(shapes), "frames")
    values = np.array([shape.values for shape in shapes]).reshape(-1, 5)
    boxes = compute_rotated_bounds(values[:, :4], values[:, 4], pivot=0.5)
    frames = np.array([shape.frame for shape in shapes], float)
    if not file.inspect_recording:
        return file.create_labels(frames, boxes)
    width, height, _, _, image_names = file.recording
    if export.image_size and export.image_size != (width, height):
        labelled_size = "x".join(map(str, export.image_size))
        warn_once(f"scaling the boxes of {file.path} from {labelled_size} to {width}x{height}")
        boxes *= np.tile([width, height] / np.maximum(export.image_size, 1), 2)
    if image_names and not export.image_size:  # CVAT's default order is 1, 10, 2
        if all(shape.image_name for shape in shapes):
            frames = file.find_frame_indices(shape.image_name for shape in shapes)
        elif image_names != sorted(image_names):
            raise InputError(
                f"{file.path} has no image names, and CVAT may have sorted these images in another "
                "order; export it as 'CVAT for images'"
            )
    return file.create_labels(frames, boxes)


def _parse_export(file: LabelFile) -> _Export:
    export = _Export()
    readers = {"meta": export.read_meta, "track": export.read_track, "image": export.read_image}
    try:
        for _, element in iterparse(io.BytesIO(file.content)):
            if read_element := readers.get(element.tag):
                read_element(element)
                element.clear()
        if element.tag != "annotations":
            raise ValueError(f"expected the root element <annotations>; got <{element.tag}>")
        if export.frame_step < 1:
            raise ValueError(f"expected a positive frame step; got {export.frame_step}")
    except KeyError as error:
        raise InputError(f"{file.path}: <{element.tag}> lacks the attribute {error}") from None
    except (ParseError, ValueError, LookupError) as error:  # the last for an unknown encoding
        raise InputError(f"cannot read {file.path} as CVAT XML: {error}") from None
    return export


def _parse_box(box: Element) -> tuple[float, ...]:
    if box.get("outside") == "1":
        return _OUTSIDE
    left, top, right, bottom = (float(box.attrib[name]) for name in ("xtl", "ytl", "xbr", "ybr"))
    return left, top, right - left, bottom - top, float(box.get("rotation", 0))
