"""Discovery of sequences on disk, in plain directories and in the benchmarks' native layouts."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from odonet_ros.errors import InputError
from odonet_ros.evaluation.sequences import Sequence
from odonet_ros.geometry import Box
from odonet_ros.io.annotations import (
    GROUND_TRUTH_PATTERN,
    find_absence_files,
    read_boxes,
    read_rows,
)
from odonet_ros.io.bags import METADATA_FILE_NAME, list_storage_files
from odonet_ros.io.image_files import list_files, list_frames

_VIDEO_SUFFIXES = {".mp4", ".mpg", ".mpeg", ".avi", ".mkv", ".mov", ".webm"}
_MAX_SEARCH_DEPTH = 3
# The labelled (start, stop) image indices of the OTB sequences that have more images than boxes.
_OTB_FRAME_RANGES = {
    "david": (299, 770),
    "diving": (0, 215),
    "football1": (0, 74),
    "freeman3": (0, 460),
    "freeman4": (0, 283),
}
# Each part of a UAV123 video starts on the last frame of the previous part, except for these.
_UAV123_PART_STARTS = {"bird1_2": 774, "bird1_3": 1572, "uav1_3": 2472}


def find_sequences(paths: Iterable[Path], ground_truth: Path | Box | None = None) -> list[Sequence]:
    """Return the sequences in or up to three levels below `paths`. Their names must be unique.

    With `ground_truth` (a label file, or the initial box in pixels), each path is a single source:
    a video, a bag or an image directory.
    """
    sequences = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        if ground_truth:
            name = path.resolve().name if path.is_dir() else path.stem
            sequences.append(Sequence(name, _find_source(path, ground_truth), ground_truth))
        elif discovered := list(_search_directory(path.resolve(), _MAX_SEARCH_DEPTH)):
            sequences += discovered
        else:
            raise InputError(f"found no groundtruth.txt under {path}; give --groundtruth or --box")
    for name, count in Counter(sequence.name for sequence in sequences).items():
        if count > 1:
            raise InputError(f"{count} sequences are named {name}; evaluate them separately")
    return sequences


def _search_directory(directory: Path, max_depth: int) -> Iterator[Sequence]:
    if not directory.is_dir():
        return
    readers = _read_plain_layout, _read_uav123, _read_uavdt, _read_trackingnet
    if sequences := [sequence for read_layout in readers for sequence in read_layout(directory)]:
        yield from sequences
    elif max_depth:
        test_split = directory / "testing_set.txt"  # the LaSOT download includes the training set
        names = set(test_split.read_text("utf-8-sig").split()) if test_split.exists() else None
        for child in list_files(directory):
            for sequence in _search_directory(child, max_depth - 1):
                if not names or sequence.name in names:
                    yield sequence


def _read_plain_layout(directory: Path) -> Iterator[Sequence]:
    """Read ground truth stored beside the frames, as in OTB, DTB70, LaSOT and GOT-10k."""
    matches = filter(
        None, (GROUND_TRUTH_PATTERN.fullmatch(file.name) for file in list_files(directory))
    )
    # A numbered file may be empty: OTB's Human4 has no first target.
    targets = [m for m in matches if not m[1] or (directory / m[0]).read_bytes().strip()]
    for match in targets:
        name = directory.name + ((match[1] or "") if len(targets) > 1 else "")
        frame_range = _OTB_FRAME_RANGES.get(name.lower()) if "_rect" in match[0] else None
        if frame_range and len(list_frames(directory)) < frame_range[1]:
            frame_range = None
        is_got10k = name.startswith("GOT-10k")
        # Benchmarks are in pixels. Only a bare `groundtruth.txt` may be a labelling tool's export.
        is_bare = Path(match[0]).stem.lower() == "groundtruth"
        is_benchmark = is_got10k or not is_bare or (directory / "meta.json").exists()
        yield Sequence(
            name,
            _find_source(directory, directory / match[0]),
            directory / match[0],
            default_fps=10 if is_got10k else 30,
            frame_range=frame_range,
            absence_files=find_absence_files(directory),
            allow_single_label=is_got10k,
            dataset="got10k" if is_got10k else "",
            units="pixels" if is_benchmark else None,
        )


def _read_uav123(directory: Path) -> Iterator[Sequence]:
    """The root of the download selects the main set; `anno/UAV20L` selects the long-term set."""
    if directory.parent.name != "anno":
        subsets = (directory / "anno" / name for name in ("UAV123", "UAV123_10fps"))
        directory = next(filter(Path.is_dir, subsets), directory)
    subset = directory.name
    if directory.parent.name != "anno" or subset not in ("UAV123", "UAV123_10fps", "UAV20L"):
        return
    image_root = directory.parents[1] / "data_seq" / subset.replace("UAV20L", "UAV123")
    stride, stop = 3 if "10fps" in subset else 1, 1
    for file in (file for file in list_files(directory) if file.suffix == ".txt"):
        video, part = re.fullmatch(r"(.+?)(?:_(\d))?", file.stem).groups("1")  # type: ignore[union-attr]
        start = _UAV123_PART_STARTS.get(file.stem, 0) // stride or (0 if part == "1" else stop - 1)
        stop = start + len(read_rows(file))
        yield Sequence(
            file.stem,
            image_root / video,
            file,
            30 / stride,
            frame_range=(start, stop),
            units="pixels",
        )


def _read_uavdt(directory: Path) -> Iterator[Sequence]:
    image_root = directory / "UAV-benchmark-S"
    for label_directory in (directory / "anno", directory / "UAV-benchmark-SOT_v1.0" / "anno"):
        for file in sorted(label_directory.glob("S*_gt.txt")):
            name = file.stem.removesuffix("_gt")
            yield Sequence(
                name,
                (image_root if image_root.is_dir() else directory) / name,
                file,
                units="pixels",
            )


def _read_trackingnet(directory: Path) -> Iterator[Sequence]:
    for file in sorted(directory.glob("anno/*.txt")) if (directory / "frames").is_dir() else ():
        yield Sequence(
            file.stem,
            directory / "frames" / file.stem,
            file,
            allow_single_label=True,
            units="pixels",
        )


def _count_boxes(label_path: Path) -> int | None:
    try:
        return len(read_boxes(label_path))
    except InputError:  # it requires options or the recording, or evaluating it reports the error
        return None


def _find_source(path: Path, ground_truth: Path | Box) -> Path:
    """Return the only video or bag in `path`, unless its images match the labels; else `path`."""
    if not path.is_dir() or list_storage_files(path):
        return path.resolve()
    recordings = [
        file
        for file in list_files(path)
        if file.suffix.lower() in _VIDEO_SUFFIXES or (file / METADATA_FILE_NAME).exists()
    ]
    # Images take precedence, because the video may be an overlay rendered from them.
    count = len(list_frames(path)) if recordings else 0
    if count > 1 and (isinstance(ground_truth, Box) or count == _count_boxes(ground_truth)):
        return path.resolve()
    if len(recordings) > 1:
        raise InputError(f"{path} has {len(recordings)} videos; give one, with --groundtruth")
    return (recordings[0] if recordings else path).resolve()
