"""Detection of boxes that were read in the wrong units or format, from the size of the image."""

from pathlib import Path

import numpy as np

from odonet_ros.errors import InputError
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.io.annotations.label_file import warn_once
from odonet_ros.io.annotations.labels import Labels, convert_to_xywh

_EDGE_TOLERANCE = 1.05  # a box may extend slightly outside the image
_LARGE_IMAGE_SIDE_PX = 200


def check_plausibility(path: Path, labels: Labels, width: int, height: int) -> None:
    """Raise `InputError` if what `labels` assumes is unlikely for images of this size."""
    boxes = labels.boxes[np.isfinite(labels.boxes).all(1)]
    if labels.assumes_pixels:
        _check_units(path, boxes, min(width, height))
    if labels.assumes_xywh:
        _check_box_format(path, boxes, width, height)


def _check_units(path: Path, boxes: np.ndarray, image_side_px: int) -> None:
    """Relative coordinates keep the target in the image's top-left corner on every frame."""
    positions, sizes = boxes[:, :2], boxes[:, 2:]
    if positions.max() < 1 and sizes.max() < 2:
        raise InputError(
            f"the boxes of {path} are within one pixel; if they are fractions of the image, give "
            "--units fraction, with --boxes centres for YOLO"
        )
    if boxes.max() > 100 * _EDGE_TOLERANCE or image_side_px <= 100:
        return
    message = (
        f"the boxes of {path} may be percentages of the image, since all are within 100; "
        "give --units percent or --units pixels"
    )
    if image_side_px >= _LARGE_IMAGE_SIDE_PX and (boxes % 0.5).any():
        raise InputError(message)
    warn_once(f"assuming pixels: {message}")


def _check_box_format(path: Path, boxes: np.ndarray, width: int, height: int) -> None:
    """Corners or centres that are read as x,y,w,h tend to extend outside the image."""

    def compute_inside_fraction(boxes: np.ndarray) -> float:
        top_left = boxes[:, :2].clip(0)
        size = (boxes[:, :2] + boxes[:, 2:]).clip(max=[width, height]) - top_left
        return float(np.mean(compute_iou(boxes, np.c_[top_left, size.clip(0)]) > 0.8))

    if compute_inside_fraction(boxes) > 0.5:
        return
    for box_format in ("corners", "centres"):
        if compute_inside_fraction(convert_to_xywh(boxes, box_format)) > 0.95:
            raise InputError(
                f"read as x,y,w,h, the boxes of {path} exceed the {width}x{height} image; "
                f"if they are {box_format}, give --boxes {box_format}"
            )
