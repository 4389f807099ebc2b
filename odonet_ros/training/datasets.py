"""Readers that convert common data set formats into tracks."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import cv2
import numpy as np
from PIL import Image

from odonet_ros.errors import InputError, summarise_error
from odonet_ros.geometry import Box
from odonet_ros.io.annotations import find_absence_files, read_boxes, read_flags, read_rows
from odonet_ros.io.image_files import list_frames, list_images
from odonet_ros.training.settings import Format, Source

_MIN_SIDE_PX = 4
_VOID_INDEX = 255


class Annotation(NamedTuple):
    """One object in one image. `box` is in pixels."""

    image_path: Path
    box: Box
    load_mask: Callable[[], np.ndarray] | None = None
    """Returns a boolean mask of the image's size."""


Track = list[Annotation]
"""The frames in which one object is visible, in order. A still's track has length 1."""


def read_source(source: Source) -> list[Track]:
    """Return a data set's tracks, without the boxes that have a side under `_MIN_SIDE_PX`."""
    labels = source.labels or source.images
    try:
        tracks = [
            valid
            for track in _READERS[source.format](source.images, labels)
            if (valid := [item for item in track if min(item.box[2:]) >= _MIN_SIDE_PX])
        ]
    except (OSError, ValueError, LookupError, TypeError, ElementTree.ParseError) as error:
        reason = f"missing key {error}" if isinstance(error, KeyError) else summarise_error(error)
        raise InputError(f"cannot read {labels} as format {source.format}: {reason}") from None
    if not tracks:
        raise InputError(f"no labelled object in {source.images} for format {source.format}")
    return tracks


def _read_sequences(images: Path, _: Path) -> Iterator[Track]:
    """GOT-10k and LaSOT: `groundtruth.txt`, absence flags, and frames beside them or in `img`."""
    for label_path in sorted(images.rglob("groundtruth.txt")):
        directory = label_path.parent
        frames = list_frames(directory)
        boxes = read_boxes(label_path)
        if len(boxes) != len(frames):
            raise ValueError(f"{label_path} must have {len(frames)} boxes; got {len(boxes)}")
        is_visible = np.isfinite(boxes).all(1)
        for path, absent_value in find_absence_files(directory):
            is_visible &= read_flags(path) != absent_value
        yield [Annotation(frames[i], Box(*boxes[i].tolist())) for i in np.flatnonzero(is_visible)]


def _read_mot(images: Path, _: Path) -> Iterator[Track]:
    for label_path in sorted(images.rglob("gt/gt.txt")):
        frames = {int(path.stem): path for path in list_images(label_path.parents[1] / "img1")}
        tracks = defaultdict(list)
        for frame, object_id, x, y, w, h, *flags in sorted(read_rows(label_path)):
            is_ignored = flags[:1] == [0]
            # MOT16 ends with (flag, class, visibility); MOT15's last four columns lack visibility.
            is_occluded = len(flags) == 3 and 0 <= flags[2] < 0.5
            if frame in frames and not is_ignored and not is_occluded:
                tracks[object_id].append(Annotation(frames[int(frame)], Box(x - 1, y - 1, w, h)))
        yield from tracks.values()


def _read_coco(images: Path, labels: Path) -> Iterator[Track]:
    content = json.loads(labels.read_bytes())
    entries = {entry["id"]: entry for entry in content["images"]}
    for label in content["annotations"]:
        entry, polygons = entries[label["image_id"]], label.get("segmentation")
        path = images / entry["file_name"]
        if path.exists() and not label.get("iscrowd"):
            load_mask = None
            if polygons and isinstance(polygons, list):  # a dictionary is a run-length encoding
                load_mask = partial(_rasterise_polygons, polygons, entry["width"], entry["height"])
            yield [Annotation(path, Box(*label["bbox"]), load_mask)]


def _read_voc(images: Path, labels: Path) -> Iterator[Track]:
    for image, label in _pair_by_stem(images, sorted(labels.glob("*.[xX][mM][lL]"))):
        for item in ElementTree.parse(label).findall("object"):
            if item.findtext("difficult") != "1" and item.findtext("name") != "DontCare":
                edges = ("xmin", "ymin", "xmax", "ymax")
                left, top, right, bottom = (float(item.findtext(f"bndbox/{e}", "")) for e in edges)
                yield [Annotation(image, Box.from_corners(left - 1, top - 1, right, bottom))]


def _read_yolo(images: Path, labels: Path) -> Iterator[Track]:
    for image, label in _pair_by_stem(images, sorted(labels.glob("*.[tT][xX][tT]"))):
        with Image.open(image) as opened:
            width, height = opened.size
        for _, *numbers in read_rows(label):
            if len(numbers) <= 5:  # a fifth number is a detector's score
                box = Box.from_centre(*numbers[:4]).scale_coordinates(width, height)
                yield [Annotation(image, box)]
            else:
                polygon = np.reshape(numbers, (-1, 2)) * (width, height)
                box = Box.from_corners(*polygon.min(0).tolist(), *polygon.max(0).tolist())
                load_mask = partial(_rasterise_polygons, [polygon], width, height)
                yield [Annotation(image, box, load_mask)]


def _read_masks(images: Path, labels: Path) -> Iterator[Track]:
    for image, label in _pair_by_stem(images, list_images(labels)):
        yield from ([annotation] for annotation in _read_mask_annotations(image, label).values())


def _read_video_masks(images: Path, labels: Path) -> Iterator[Track]:
    for clip in sorted(directory for directory in labels.iterdir() if directory.is_dir()):
        tracks = defaultdict(list)
        for image, label in _pair_by_stem(images / clip.name, list_images(clip)):
            for object_id, annotation in _read_mask_annotations(image, label).items():
                tracks[object_id].append(annotation)
        yield from tracks.values()


def _pair_by_stem(images: Path, labels: list[Path]) -> Iterator[tuple[Path, Path]]:
    by_stem = {image.stem: image for image in list_images(images)}
    for label in labels:
        if image := by_stem.get(label.stem) or by_stem.get(label.stem.removesuffix("_mask")):
            yield image, label


def _read_mask_annotations(image: Path, label: Path) -> dict[int, Annotation]:
    id_map = _read_id_map(label)
    return {
        object_id: Annotation(image, box, partial(_read_instance_mask, label, object_id))
        for object_id in range(1, int(id_map.max()) + 1)
        if (box := Box.from_mask(id_map == object_id))
    }


def _read_id_map(path: Path) -> np.ndarray:
    """Palette indices and grey values up to 127 are object ids; a binary mask is one object."""
    with Image.open(path) as opened:
        if opened.mode == "P" and (indices := np.asarray(opened))[indices != _VOID_INDEX].any():
            return np.where(indices == _VOID_INDEX, 0, indices)
        grey = np.asarray(opened.convert("L"))
    return (grey > 127).view(np.uint8) if grey.max() > 127 else grey


def _read_instance_mask(path: Path, object_id: int) -> np.ndarray:
    return np.equal(_read_id_map(path), object_id)


def _rasterise_polygons(polygons: list[Any], width: int, height: int) -> np.ndarray:
    mask = np.zeros((height, width), np.uint8)
    for polygon in polygons:
        cv2.fillPoly(mask, [np.reshape(polygon, (-1, 2)).astype(np.int32)], 1)
    return mask.view(bool)


_READERS: dict[Format, Callable[[Path, Path], Iterator[Track]]] = {
    "got10k": _read_sequences,
    "lasot": _read_sequences,
    "mot": _read_mot,
    "coco": _read_coco,
    "voc": _read_voc,
    "yolo": _read_yolo,
    "masks": _read_masks,
    "video-masks": _read_video_masks,
}
