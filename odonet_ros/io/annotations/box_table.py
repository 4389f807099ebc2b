"""Tables of boxes: plain rows, rows under column names, and the MOT format."""

import re
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, dropwhile

import numpy as np

from odonet_ros.errors import InputError
from odonet_ros.io.annotations.label_file import LabelFile, warn_once
from odonet_ros.io.annotations.labels import BoxFormat, Labels, convert_to_xywh, replace_invalid
from odonet_ros.io.annotations.table import Row, Table, count_numbers, is_header

_MAX_STAMP_S = 1e11
_MAX_PLAIN_COLUMNS = 10
# The accepted headers of each column, in lower case and without spaces or units.
_COLUMN_ALIASES = {
    "stamp": "stamp time timestamp t stampns timens timestampns",
    "frame": "frame frameid frameindex framenumber frameno frameidx",
    "index": "index",
    "id": "id trackid track targetid objectid",
    "flag": "conf confidence notignored",
    "x": "x left x1 xmin bbleft bboxleft",
    "y": "y top y1 ymin bbtop bboxtop",
    "w": "w width bbwidth bboxwidth",
    "h": "h height bbheight bboxheight",
    "right": "right x2 xmax",
    "bottom": "bottom y2 ymax",
    "cx": "cx xc centrex centerx xcenter xcentre",
    "cy": "cy yc centrey centery ycenter ycentre",
}
_COLUMN_BY_ALIAS = {alias: key for key, text in _COLUMN_ALIASES.items() for alias in text.split()}
_BOX_COLUMNS: dict[BoxFormat, tuple[str, ...]] = {
    "xywh": ("x", "y", "w", "h"),
    "corners": ("x", "y", "right", "bottom"),
    "centres": ("cx", "cy", "w", "h"),
}


def read_box_table(file: LabelFile, table: Table) -> Labels:
    """Column names, if present, take precedence over `file.box_format`."""
    rows, partial_header = table.iter_rows(), None
    for row in rows:
        if not is_header(row):
            if partial_header:
                expected = "column names, but they have no complete box such as x,y,w,h"
                raise table.create_error(partial_header.line_number, expected)
            return _read_plain_rows(file, table, chain([row], rows))
        columns = [_identify_column(cell) for cell in row.cells]
        for box_format, required in _BOX_COLUMNS.items():
            if set(required) <= set(columns):
                is_percent = all("%" in row.cells[columns.index(name)] for name in required)
                units = file.units or ("percent" if is_percent else None)
                file = replace(file, box_format=box_format, units=units)
                return _read_named_columns(file, table, columns, rows)
        if len(set(columns) - {""}) > 2:
            partial_header = row
    return Labels(np.empty((0, 4)))


def _identify_column(header: str) -> str:
    """Return the canonical name of a column, or "" if its header is not recognised."""
    return _COLUMN_BY_ALIAS.get(re.sub(r"[(\[].*|[\W_]", "", header.lower()), "")


def _read_plain_rows(file: LabelFile, table: Table, rows: Iterable[Row]) -> Labels:
    values, line_numbers, counts = array("d"), array("q"), array("q")
    has_empty_cell = []
    padding = [np.nan] * _MAX_PLAIN_COLUMNS
    for row in rows:
        row_values = table.parse_numbers(*row)
        values.extend((row_values + padding)[:_MAX_PLAIN_COLUMNS])
        line_numbers.append(row.line_number)
        counts.append(len(row_values))
        has_empty_cell.append(len(row_values) < len(row.cells))
    numbers, lengths = np.frombuffer(values).reshape(-1, _MAX_PLAIN_COLUMNS), np.array(counts)
    # Empty cells may be padding, but in a row that is shorter than others, a value is missing.
    if (is_shifted := (lengths > 1) & (lengths < lengths.max()) & has_empty_cell).any():
        raise table.create_error(line_numbers[int(is_shifted.argmax())], "a number in each cell")
    if _is_mot(numbers, lengths):
        numbers = numbers[numbers[:, 6] != 0]
        numbers = numbers[_select_rows(file, numbers[:, 1])]
        return _create_frame_labels(file, numbers[:, 0], numbers[:, 2:6], default_first_frame=1)
    has_yolo_class = file.units == "fraction" and (numbers[:, 0] == numbers[:, 0].round()).all()
    if (lengths == 5).any() and (has_yolo_class or _has_index_column(file, numbers)):
        numbers, lengths = numbers[:, 1:], lengths - 1
    # One number is a VOT status code; five are a box and a score; eight are a rotated box.
    is_valid = np.isin(lengths, [0, 1, 4, 5] + [8] * (file.box_format == "xywh"))
    if not is_valid.all():
        expected = "x,y,w,h, a MOT row, or a header that names the columns"
        raise table.create_error(line_numbers[int(is_valid.argmin())], expected)
    corners = replace_invalid(numbers[lengths == 8, :8]).reshape(-1, 4, 2)
    numbers[lengths == 8, :4] = np.c_[corners.min(1), np.ptp(corners, axis=1)]
    return _create_dense_labels(file, numbers[:, :4])


def _is_mot(numbers: np.ndarray, lengths: np.ndarray) -> bool:
    """A MOT row is a frame number, a track id, a box, a flag or score, and up to three others."""
    keys, flags = numbers[:, :2], numbers[:, 6]
    is_rotated_box = (lengths == 8).all() and not (abs(flags) <= 1).all()
    return bool((lengths >= 7).all() and (keys == keys.round()).all() and not is_rotated_box)


def _has_index_column(file: LabelFile, numbers: np.ndarray) -> bool:
    """Five columns are a box and a score, unless the first column counts up from 0 or 1."""
    first = numbers[:, 0]
    if first[0] in (0, 1) and (first == first[0] + np.arange(len(first))).all():
        return True
    if len(first) > 2 and (first[1:] > first[:-1]).all() and (numbers[:, 4] > 1).all():
        warn_once(
            f"reading {file.path} as a box and a score; if its first column is a frame number or "
            "a stamp, add the header frame,x,y,w,h or stamp,x,y,w,h"
        )
    return False


def _read_named_columns(
    file: LabelFile, table: Table, columns: list[str], rows: Iterator[Row]
) -> Labels:
    """Read the box columns and the stamp or frame column. Other columns may contain any text."""
    is_mot = columns[:2] == ["frame", "id"]
    key = "frame" if is_mot else next((k for k in ("stamp", "frame", "index") if k in columns), "")
    has_flags = is_mot and "flag" in columns
    names = *_BOX_COLUMNS[file.box_format], key, "flag" * has_flags, "id" * ("id" in columns)
    indices = [columns.index(name) if name else None for name in names]

    def select_cells(row: Row) -> list[str]:
        return [row.cells[i] if i is not None and i < len(row.cells) else "" for i in indices]

    def is_units_row(row: Row) -> bool:
        return all(select_cells(row)[:4]) and not count_numbers(row.cells)

    values, track_ids = array("d"), []
    for row in dropwhile(is_units_row, rows):
        *cells, track_id = select_cells(row)
        if any(cells[:4]) and not all(cells[:4]):
            raise table.create_error(row.line_number, "all four cells of the box, or none")
        if key and not cells[4]:
            raise table.create_error(row.line_number, f"a {key}")
        row_values = table.parse_numbers(row.line_number, [cell or "nan" for cell in cells])
        if row_values[5] != 0:  # MOT marks the rows to ignore with 0
            values.extend(row_values[:5])
            track_ids.append(track_id)
    numbers = np.array(values).reshape(-1, 5)
    if not (key and len(numbers)):
        return _create_dense_labels(file, numbers[:, :4])
    # An id column may also number the rows, or identify something other than a target.
    has_tracks = has_flags or (is_mot and len(set(track_ids)) < len(track_ids))
    has_repeats = len(np.unique(numbers[:, 4])) < len(numbers)
    if "id" in columns and (has_tracks or has_repeats or file.target is not None):
        numbers = numbers[_select_rows(file, np.array(track_ids, object))]
    if key == "stamp":
        return _create_stamp_labels(file, numbers[:, 4], numbers[:, :4])
    if has_flags:
        return _create_frame_labels(file, numbers[:, 4], numbers[:, :4], default_first_frame=1)
    return _infer_frame_numbering(file, numbers[:, 4], numbers[:, :4], is_mot)


def _infer_frame_numbering(
    file: LabelFile, keys: np.ndarray, boxes: np.ndarray, is_mot: bool
) -> Labels:
    """Assign `boxes` by the frame numbers `keys`, with a warning if their origin is ambiguous."""
    is_consecutive = (
        keys.min() in (0, 1) and (np.sort(keys) == keys.min() + np.arange(len(keys))).all()
    )
    if is_consecutive and not is_mot and file.first_frame is None:  # the frame count verifies it
        return _create_dense_labels(file, boxes[keys.argsort()])
    if file.first_frame is None and keys.min() > 0:
        warn_once(
            f"assuming that {file.path} counts frames from {is_mot:d}; "
            f"if it counts from {not is_mot:d}, give --first-frame {not is_mot:d}"
        )
    return _create_frame_labels(file, keys, boxes, default_first_frame=int(is_mot))


def _select_rows(file: LabelFile, track_ids: np.ndarray) -> np.ndarray:
    """Return the mask of the target's rows. `track_ids` are integral floats or strings."""
    values, inverse = np.unique(track_ids, return_inverse=True)
    names = [value if isinstance(value, str) else f"{value:.0f}" for value in values.tolist()]
    selected = file.select_tracks(dict.fromkeys(names, ""))
    return np.asarray(np.array([name in selected for name in names], bool)[inverse])


def _create_dense_labels(file: LabelFile, numbers: np.ndarray) -> Labels:
    numbers = replace_invalid(numbers)
    if file.units in ("percent", "fraction"):
        size = [file.recording.width, file.recording.height]
        numbers *= np.tile(size, 2) / (100 if file.units == "percent" else 1)
        if file.box_format == "corners":  # relative coordinates are edges, not pixel indices
            numbers[:, 2:] -= 1
    return Labels(
        convert_to_xywh(numbers, file.box_format),
        assumes_xywh=file.box_format == "xywh",
        assumes_pixels=file.units is None,
    )


def _create_frame_labels(
    file: LabelFile, frame_numbers: np.ndarray, numbers: np.ndarray, default_first_frame: int
) -> Labels:
    first_frame = file.first_frame
    if first_frame is None:
        first_frame = 0 if (frame_numbers == 0).any() else default_first_frame
    labels = _create_dense_labels(file, numbers)
    by_frame = file.create_labels(frame_numbers - first_frame, labels.boxes)
    return replace(labels, boxes=by_frame.boxes, frames=by_frame.frames)


def _create_stamp_labels(file: LabelFile, stamps: np.ndarray, numbers: np.ndarray) -> Labels:
    order = stamps.argsort()
    stamps, last = stamps[order], stamps.max()
    # The unit of a Unix timestamp (s, ms, µs or ns) follows from its magnitude.
    stamps /= next((unit for unit in (1, 1e3, 1e6) if last / unit < _MAX_STAMP_S), 1e9)
    if not (stamps[0] >= 0 and stamps[-1] < _MAX_STAMP_S and (np.diff(stamps) > 0).all()):
        raise InputError(f"{file.path}: each row requires a unique stamp of 0 or more")
    return replace(_create_dense_labels(file, numbers[order]), stamps=stamps)
