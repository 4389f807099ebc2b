"""Annotation files: tables of boxes or flags, and the exports of CVAT and Label Studio."""

from odonet_ros.io.annotations.flags import find_absence_files, read_flags
from odonet_ros.io.annotations.label_file import RecordingInfo
from odonet_ros.io.annotations.labels import BoxFormat, Labels, Units, format_box
from odonet_ros.io.annotations.plausibility import check_plausibility
from odonet_ros.io.annotations.reader import GROUND_TRUTH_PATTERN, read_boxes, read_labels
from odonet_ros.io.annotations.table import read_rows

__all__ = [
    "GROUND_TRUTH_PATTERN",
    "BoxFormat",
    "Labels",
    "RecordingInfo",
    "Units",
    "check_plausibility",
    "find_absence_files",
    "format_box",
    "read_boxes",
    "read_flags",
    "read_labels",
    "read_rows",
]
