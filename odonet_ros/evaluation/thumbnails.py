"""The image of a failure: a crop that contains every box, and its position in the frame."""

import cv2
import numpy as np

from odonet_ros.geometry import Box, CropRegion
from odonet_ros.io import Frame

THUMBNAIL_SIZE_PX = 480
_INSET_SIZE_PX = 128
_MIN_REGION_SIDE_PX = 160
_CONTEXT_FACTOR = 2.5  # the region's side over that of the boxes' bounds
_WHITE_BGR, _GROUND_TRUTH_BGR, _ESTIMATE_BGR = (255, 255, 255), (80, 230, 80), (70, 70, 255)


def render_thumbnail(frame: Frame, previous: Box, ground_truth: Box, estimate: Box) -> bytes:
    """Return a square JPEG. Boxes are in image pixels, and NaN if absent.

    `previous` is the last on-target box. It is drawn only if there is no other box.
    """
    region = _compute_region(frame, [previous, ground_truth, estimate])
    rgb = frame.crop_rgb(region, THUMBNAIL_SIZE_PX, (40, 40, 40))
    canvas = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    _draw_inset(canvas, frame, region)
    boxes = {_GROUND_TRUTH_BGR: ground_truth, _ESTIMATE_BGR: estimate}
    boxes = {colour: box for colour, box in boxes.items() if np.isfinite(box).all()}
    for colour, box in (boxes or {_WHITE_BGR: previous}).items():
        _draw_box(canvas, region.to_crop(box), colour, 3)
    return cv2.imencode(".jpg", canvas, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()


def _compute_region(frame: Frame, boxes: list[Box]) -> CropRegion:
    """Return a region around `boxes`, shifted to contain as much of the frame as possible."""
    size = np.array([frame.width, frame.height])
    corners = np.reshape([box.corners for box in boxes], (-1, 2)).clip(0, size)
    low, high = np.nanmin(corners, 0), np.nanmax(corners, 0)
    extent_px = max(high - low)
    side = min(max(_CONTEXT_FACTOR * extent_px, _MIN_REGION_SIDE_PX), max(size))
    slack = size - side
    left, top = np.where(slack < 0, slack / 2, ((low + high - side) / 2).clip(0, slack))
    return CropRegion(round(left), round(top), round(side))


def _draw_inset(canvas: np.ndarray, frame: Frame, region: CropRegion) -> None:
    """Draw the complete frame in the top-left corner, unless `region` shows most of it."""
    longest_side_px = max(frame.width, frame.height)
    if 2 * region.side > longest_side_px:
        return
    scale = _INSET_SIZE_PX / longest_side_px
    width, height = (max(round(scale * side), 1) for side in (frame.width, frame.height))
    inset = frame.resize_bgr(width, height)
    outline = Box(*region, region.side).scale_coordinates(1 / frame.width, 1 / frame.height)
    _draw_box(inset, outline, _WHITE_BGR, 1)
    canvas[: height + 2, : width + 2] = 0
    canvas[:height, :width] = inset


def _draw_box(canvas: np.ndarray, box: Box, bgr: tuple[int, int, int], thickness: int) -> None:
    """`box` is in fractions of `canvas`. A black border keeps it visible on any background."""
    rectangle = [round(value) for value in box.scale_coordinates(*canvas.shape[1::-1])]
    cv2.rectangle(canvas, rectangle, (0, 0, 0), thickness + 2)
    cv2.rectangle(canvas, rectangle, bgr, thickness)
