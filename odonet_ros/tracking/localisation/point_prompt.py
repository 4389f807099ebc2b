"""Target selection by a point, such as a click: segment the object there and return its box."""

from collections.abc import Iterable, Iterator

import numpy as np

from odonet_ros.errors import BackendError, InputError
from odonet_ros.geometry import Box, CropRegion
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.io import Frame
from odonet_ros.network.artifacts import Architecture
from odonet_ros.runtime.backend import Backend
from odonet_ros.tracking.localisation.masks import select_blobs

_CROP_SIDES = (1.5, 0.75, 0.375, 0.19, 0.094)  # in units of the image's shorter side
_PRIOR_SIZE = 0.1  # the most probable size of a target, in the same units
_MASK_THRESHOLD = -0.7  # thin limbs and blurred edges have logits between this and 0
_TOLERANCE = 0.03  # of the crop: the side of the square at the point that a blob must touch
_MARGIN = 0.02  # of the crop: a blob this close to its border counts as truncated
_MIN_QUALITY = 0.01


def find_box_at(
    backend: Backend, architecture: Architecture, frame: Frame, point: Iterable[float]
) -> Box:
    """Return the box of the object at `point`. Both are in pixels.

    The object's size is unknown, so masks from crops of several sizes vote on the box.
    """
    x, y = _validate_point(point, frame)
    if "pick" not in architecture.graphs:
        raise InputError(f"a {architecture.backbone} model cannot select by point; give a box")
    candidates = list(_segment_objects(backend, architecture, frame, Box(x, y, 0, 0)))
    if not candidates:
        raise InputError(f"no object was found at point {x:g},{y:g}; give a box")
    boxes, qualities = map(np.array, zip(*candidates, strict=True))
    return candidates[_count_votes(boxes, qualities, min(frame.width, frame.height)).argmax()][0]


def _validate_point(point: Iterable[float], frame: Frame) -> tuple[float, float]:
    try:
        x, y = map(float, point)
    except (TypeError, ValueError):
        raise InputError(f"point must be two numbers, x and y; got {point!r}") from None
    if not (0 <= x <= frame.width and 0 <= y <= frame.height):  # NaN fails too
        raise InputError(f"point {x:g},{y:g} is outside the {frame.width}x{frame.height} image")
    return x, y


def _segment_objects(
    backend: Backend, architecture: Architecture, frame: Frame, point_box: Box
) -> Iterator[tuple[Box, float]]:
    """Yield the box and mask quality of each untruncated object at the point."""
    for side in _CROP_SIDES:
        crop_region = CropRegion.from_box(point_box, side * min(frame.width, frame.height))
        point = crop_region.to_crop(point_box).centre
        inputs = {
            "crop": frame.crop_rgb(crop_region, architecture.crop_px, architecture.fill)[None],
            "prompt_point": np.array([point], np.float32),
        }
        outputs = backend.run_step("encode+pick", inputs)
        masks, qualities = outputs["picked_masks"][0], outputs["picked_qualities"][0]
        if not (np.isfinite(masks).all() and np.isfinite(qualities).all()):
            raise BackendError("the back end gave non-finite masks; select the target again")
        for mask, quality in zip(masks, qualities, strict=True):
            blobs = select_blobs(
                mask - _MASK_THRESHOLD, Box.from_centre(*point, _TOLERANCE, _TOLERANCE)
            )
            if not blobs or not all(_MARGIN < edge < 1 - _MARGIN for edge in blobs[0].corners):
                continue
            if box := crop_region.to_image(blobs[0]).clip_to_image(frame.width, frame.height):
                yield box, max(_MIN_QUALITY, float(quality))


def _count_votes(boxes: np.ndarray, qualities: np.ndarray, shorter_side_px: int) -> np.ndarray:
    """Each box votes for every box by their squared IoU, weighted by its quality and size prior."""
    sizes = np.sqrt(boxes[:, 2:].prod(1)) / shorter_side_px
    weights = qualities**2 * np.exp(-0.5 * np.log(sizes / _PRIOR_SIZE) ** 2)
    return np.asarray(compute_iou(boxes[:, None], boxes) ** 2 @ weights)
