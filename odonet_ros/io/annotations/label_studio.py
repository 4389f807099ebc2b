"""Label Studio's JSON, JSON-MIN and CSV exports, of a video task or of one task per image."""

import json
import re
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple
from urllib.parse import unquote

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from odonet_ros import limits
from odonet_ros.errors import InputError
from odonet_ros.io.annotations.label_file import LabelFile, warn_once
from odonet_ros.io.annotations.labels import Labels, compute_rotated_bounds
from odonet_ros.io.annotations.table import Table

_CSV_COLUMNS = {"annotation_id", "annotator", "lead_time"}
_IMAGE_PATTERN = re.compile(r"[^/=?]+\.(?:jpe?g|png|bmp|tiff?|webp|p[gp]m)\b", re.IGNORECASE)
_SEEK_PRECISION_S = 0.002
_DURATION_TOLERANCE = 0.05
_Coordinate = Annotated[float, Field(gt=-1e6, lt=1e6)]


class _Rectangle(BaseModel):
    """In percentages of the image, and rotated clockwise about its top-left corner."""

    x: _Coordinate
    y: _Coordinate
    width: _Coordinate
    height: _Coordinate
    rotation: _Coordinate = 0

    @property
    def values(self) -> tuple[float, ...]:
        return self.x, self.y, self.width, self.height, self.rotation


class _Keyframe(_Rectangle):
    frame: int = Field(ge=0, le=limits.MAX_ANNOTATION_ROWS)
    """One-based, at the frame rate of the labelling configuration."""
    enabled: bool = True
    """Whether the target remains visible after this frame."""
    time: float = Field(default=0, ge=0, lt=1e9)
    """`frame` divided by that frame rate."""
    auto: bool = False
    """Whether the export has interpolated it, in which case `time` is rounded."""


class _VideoTrack(BaseModel):
    sequence: list[_Keyframe] = Field(min_length=1)
    frame_count: int = Field(default=0, alias="framesCount", le=limits.MAX_ANNOTATION_ROWS)


class _Region(NamedTuple):
    task_index: int
    task_data: dict[str, Any]
    value: dict[str, Any]

    @property
    def class_name(self) -> str:
        names = self.value.get("labels") or self.value.get("rectanglelabels") or ["unnamed"]
        return str(names[0])


def is_label_studio_table(table: Table) -> bool:
    """Return whether `table` is a CSV or TSV export."""
    header = next(table.iter_rows(), None)
    return header is not None and set(header.cells) >= _CSV_COLUMNS


def read_label_studio(file: LabelFile, table: Table | None = None) -> Labels:
    """Read the target's boxes from `table`, or else from the file's JSON."""
    try:
        tasks = _parse_table(table) if table else json.loads(file.content)
        regions = list(_iter_regions(tasks if isinstance(tasks, list) else [tasks]))
        if not regions:
            raise ValueError("it has no rectangle")
        if "sequence" in regions[0].value:
            return _read_video_task(file, regions)
        return _read_image_tasks(file, regions)
    except InputError:
        raise
    except ValidationError as error:
        detail = error.errors()[0]
        reason = f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}"
    except (ValueError, RecursionError) as error:
        reason = str(error)
    except (TypeError, LookupError, AttributeError):
        reason = "expected a list of tasks with annotations"
    raise InputError(f"cannot read {file.path} as a Label Studio export: {reason}")


def _parse_table(table: Table) -> list[dict[str, Any]]:
    """Return the rows as JSON-MIN tasks. The regions are JSON text in one cell."""
    header, *rows = (row.cells for row in table.iter_rows())
    cells = ([json.loads(cell) if cell.startswith("[{") else cell for cell in row] for row in rows)
    return [dict(zip(header, row, strict=False)) for row in cells]


def _iter_regions(tasks: list[Any]) -> Iterator[_Region]:
    """Yield the rectangles and video tracks that people drew, without a model's predictions."""
    for index, task in enumerate(tasks):
        if "data" in task and "annotations" in task:
            annotations = [each for each in task["annotations"] if not each.get("was_cancelled")]
            values = [result.get("value") for each in annotations for result in each["result"]]
            task = task["data"]
        else:  # JSON-MIN has the task's data and its regions side by side
            values = [value for cell in task.values() if isinstance(cell, list) for value in cell]
        # A per-region attribute repeats the geometry of its rectangle.
        for value in values:
            is_box = isinstance(value, dict) and ("sequence" in value or "width" in value)
            if is_box and not value.keys() & {"choices", "text", "number", "rating", "taxonomy"}:
                yield _Region(index, task, value)


def _read_image_tasks(file: LabelFile, regions: list[_Region]) -> Labels:
    selected = file.select_tracks({region.class_name: "" for region in regions})
    regions = [region for region in regions if region.class_name in selected]
    values = np.array([_Rectangle.model_validate(region.value).values for region in regions])
    frames = file.find_frame_indices(_get_image_name(region.task_data) for region in regions)
    return file.create_labels(frames, _convert_to_pixels(file, values))


def _get_image_name(task_data: dict[str, Any]) -> str:
    for value in task_data.values():
        if isinstance(value, str) and (names := _IMAGE_PATTERN.findall(unquote(value)[-1000:])):
            return str(names[-1])
    raise ValueError("a task's data names no image file")


def _read_video_task(file: LabelFile, regions: list[_Region]) -> Labels:
    if (task_count := len({region.task_index for region in regions})) > 1:
        raise ValueError(f"expected one labelled video; got {task_count} tasks or annotations")
    region_by_id = {str(number): region for number, region in enumerate(regions, 1)}
    selected = file.select_tracks({key: each.class_name for key, each in region_by_id.items()})
    frames, values = [], []
    for track_id in selected:
        track = _VideoTrack.model_validate(region_by_id[track_id].value)
        track.sequence.sort(key=lambda keyframe: keyframe.frame)
        frame_numbers, track_values = _interpolate_keyframes(track)
        indices = _convert_to_indices(file, track, frame_numbers)
        # A keyframe is what the user drew, so it takes precedence over an interpolated box.
        is_interpolated = ~np.isin(frame_numbers, [keyframe.frame for keyframe in track.sequence])
        order = np.lexsort((is_interpolated, indices))
        rows = order[np.unique(indices[order], return_index=True)[1]]
        # `framesCount` is rounded up, and includes any audio that outlasts the video.
        is_past_end = is_interpolated & (indices >= (file.recording.length or np.inf))
        rows = rows[~is_past_end[rows]]
        frames.append(indices[rows])
        values.append(track_values[rows])
        limits.check_row_count(file.path, sum(map(len, frames)), "frames")
    boxes = _convert_to_pixels(file, np.concatenate(values))
    return file.create_labels(np.concatenate(frames), boxes)


def _interpolate_keyframes(track: _VideoTrack) -> tuple[np.ndarray, np.ndarray]:
    """Return frame numbers and `_Rectangle.values` as the editor shows them; NaN if it has none."""
    keys = np.array([keyframe.frame for keyframe in track.sequence])
    key_values = np.array([keyframe.values for keyframe in track.sequence])
    key_values[:, 4] = np.unwrap(key_values[:, 4], period=360)
    frame_numbers = np.arange(keys[0], max(int(keys[-1]), track.frame_count) + 1)
    values = np.stack([np.interp(frame_numbers, keys, column) for column in key_values.T], axis=1)
    previous = keys.searchsorted(frame_numbers, "right") - 1
    is_enabled = np.array([keyframe.enabled for keyframe in track.sequence])
    values[~is_enabled[previous] & (keys[previous] != frame_numbers)] = np.nan
    return frame_numbers, values


def _convert_to_indices(file: LabelFile, track: _VideoTrack, numbers: np.ndarray) -> np.ndarray:
    """The editor counts frames at a configured rate, by default 24 Hz, whatever the video's is."""
    indices = numbers - (1 if file.first_frame is None else file.first_frame)
    _, _, fps, length, _ = file.recording
    rates_hz = [key.frame / key.time for key in track.sequence if key.time and not key.auto]
    if not (rates_hz and rates_hz[-1]) or (length and abs(track.frame_count - length) <= 1):
        return indices
    rate_hz = rates_hz[-1]
    duration_s = track.frame_count / rate_hz
    if (
        length
        and duration_s
        and abs(length / fps - duration_s) > _DURATION_TOLERANCE * duration_s + 1 / rate_hz
    ):
        raise InputError(
            f"{file.path} labels a video of {duration_s:.2f} s, but the recording lasts "
            f"{length / fps:.2f} s; for an image directory, give --fps"
        )
    if abs(rate_hz - fps) > 1e-3 * fps:
        warn_once(
            f"{file.path} counts frames at {rate_hz:.4g} Hz, but the recording has {fps:.4g} Hz; "
            "assigning its boxes by time"
        )
    return np.asarray(np.floor((indices / rate_hz + _SEEK_PRECISION_S) * fps))


def _convert_to_pixels(file: LabelFile, values: np.ndarray) -> np.ndarray:
    scale = np.tile([file.recording.width, file.recording.height], 2) / 100
    return compute_rotated_bounds(values[:, :4] * scale, values[:, 4], pivot=0)
