"""Build the validation set: `python benchmarks/validation_set.py SOURCES OUTPUT`.

docs/evaluation.md lists the data sets that SOURCES must hold. The output is deterministic.
"""

import io
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image
from scipy.io import loadmat
from scipy.io.matlab._mio5 import MatFile5Reader

from odonet_ros.geometry import Box
from odonet_ros.geometry.boxes import compute_iou

MAX_WIDTH_PX = 960
MAX_FRAME_COUNT = 80
MIN_SIDE_PX = 10
MAX_AREA_FRACTION = 0.25
MIN_VISIBLE_FRAME_COUNT = 10
INITIAL_VISIBILITY, ABSENT_VISIBILITY = 0.8, 0.1
MOT_TRAINING_FRAME_COUNT = 30  # odonet-s was trained on the first frames of each MOT16 video

# These data sets have several videos of each scene. All videos of a scene are in one split.
UAVSWARM_VIDEOS = {
    "fit": (8, 10, 16, 34, 36, 38, 52, 54, 56, 66),
    "report": (20, 22, 24, 28, 30, 32, 42, 44, 62, 68),
}
HALMSTAD_VIDEOS = {
    "fit": {"AIRPLANE": (1, 37, 61, 64, 67, 70), "BIRD": (32,), "DRONE": (1, 7, 25, 43, 46)},
    "report": {"DRONE": (106, 121, 137, 139, 148, 157), "HELICOPTER": (3, 21, 24, 27, 39, 42)},
}
# The first frame of each clip. VisDrone-SOT has no visibility label, so these were checked by eye.
VISDRONE_CLIP_STARTS = {
    "fit": {"uav0000085_00000_s": (0, 240, 540, 720, 960, 1200, 1440)},
    "report": {
        "uav0000099_02520_s": (0, 240, 480, 800),
        "uav0000169_00000_s": (0, 240, 480, 720, 960),
    },
}
MOT17_CLIP_STARTS = (90, 180, 240, 300, 420, 510, 630, 810)


@dataclass(frozen=True)
class Video:
    """An annotated source video, and the parameters for cutting it into clips."""

    dataset: str
    name: str
    split: str
    source: Path
    """A video file or a directory of JPEG frames."""
    tracks: dict[int, np.ndarray]
    """By object id, (N, 5) rows of x, y, w, h in pixels and visibility; NaN where absent."""
    clip_starts: tuple[int, ...] = (0,)
    """The index of each clip's first frame."""
    tracks_per_clip: int = 2
    stride: int = 3
    fps: int = 10
    """The frame rate after subsampling by `stride`."""
    aerial: bool = False


def read_davis(directory: Path) -> Iterator[Video]:
    """Yield the videos that DAVIS 2017 added, alternating between the splits."""
    names_2016, names_2017 = (
        set(" ".join(path.read_text() for path in paths).split())
        for paths in (
            [directory / "ImageSets" / year / name for name in ("train.txt", "val.txt")]
            for year in ("2016", "2017")
        )
    )
    for index, name in enumerate(sorted(names_2017 - names_2016)):
        mask_paths = sorted((directory / "Annotations/480p" / name).glob("*.png"))
        masks = [np.asarray(Image.open(path)) for path in mask_paths]
        tracks = {
            object_id: np.array(
                [(*(Box.from_mask(mask == object_id) or [np.nan] * 4), 1) for mask in masks]
            )
            for object_id in sorted(set(np.unique(masks[0]).tolist()) - {0, 255})
        }
        split, source = ("fit", "report")[index % 2], directory / "JPEGImages/480p" / name
        yield Video("davis", name, split, source, tracks, stride=2, fps=12)


def read_mot17(directory: Path) -> Iterator[Video]:
    """Yield MOT17-11, without the frames and the people that odonet-s was trained on."""
    tracks = {
        object_id: track
        for object_id, track in read_mot_tracks(directory / "MOT17-11").items()
        if np.isnan(track[:MOT_TRAINING_FRAME_COUNT, 0]).all()
    }
    source = directory / "MOT17-11/img1"
    yield Video("mot17", "11", "report", source, tracks, MOT17_CLIP_STARTS, tracks_per_clip=4)


def read_uavswarm(directory: Path) -> Iterator[Video]:
    for split, numbers in UAVSWARM_VIDEOS.items():
        for number in numbers:
            path = directory / f"test/UAVSwarm-{number:02}"
            tracks, aerial = read_mot_tracks(path), number in (16, 20, 24, 32)
            yield Video("uavswarm", f"{number:02}", split, path / "img1", tracks, aerial=aerial)


def read_visdrone(directory: Path) -> Iterator[Video]:
    for split, starts_by_name in VISDRONE_CLIP_STARTS.items():
        for name, starts in starts_by_name.items():
            boxes = np.loadtxt(directory / f"annotations/{name}.txt", delimiter=",")
            tracks = {1: np.c_[boxes, np.ones(len(boxes))]}
            source = directory / "sequences" / name
            yield Video("visdrone", name[3:10], split, source, tracks, starts, aerial=True)


def read_halmstad(directory: Path) -> Iterator[Video]:
    for split, numbers_by_class in HALMSTAD_VIDEOS.items():
        for class_name, numbers in numbers_by_class.items():
            for number in numbers:
                stem = directory / f"Data/Video_IR/IR_{class_name}_{number:03}"
                rows = read_matlab_labels(Path(f"{stem}_LABELS.mat"))[class_name]
                # The labels have no ids. The unpacking raises if a frame has several boxes.
                track = np.array([(x, y, w, h, 1) for ((x, y, w, h),) in rows], float)
                name = f"{class_name.lower()}{number:03}"
                yield Video("halmstad", name, split, stem.with_suffix(".mp4"), {1: track})


def read_mot_tracks(directory: Path) -> dict[int, np.ndarray]:
    """Read the evaluated objects of class 1 from a MOTChallenge sequence, as `Video.tracks`."""
    rows = np.loadtxt(directory / "gt/gt.txt", delimiter=",")
    frame_count = len(list(directory.glob("img1/*.jpg")))
    tracks: dict[int, np.ndarray] = {}
    for frame, object_id, *box, is_evaluated, class_id, visibility in rows.tolist():
        if is_evaluated and class_id == 1 and visibility >= ABSENT_VISIBILITY:
            track = tracks.setdefault(int(object_id), np.full((frame_count, 5), np.nan))
            track[int(frame) - 1] = *box, visibility
    return tracks


def read_matlab_labels(path: Path) -> np.ndarray:
    """Return the `LabelData` of a MATLAB `groundTruth` object: a record of boxes per frame."""
    # SciPy does not decode objects. Their properties are a nested MAT stream, from byte 8.
    stream = io.BytesIO(loadmat(path)["__function_workspace__"].tobytes())
    stream.seek(8)
    reader = MatFile5Reader(stream, byte_order="<")
    reader.initialize_read()
    cells = reader.read_var_array(reader.read_var_header()[0])["MCOS"][0, 0][0][-1].ravel()
    properties = next(cell for cell in cells if "LabelData" in (cell.dtype.names or ()))
    return np.asarray(properties["LabelData"][0, 0].ravel())


def read_images(source: Path, frames: slice) -> Iterator[np.ndarray]:
    """Yield the BGR images of `frames`."""
    if source.is_dir():
        yield from (np.asarray(cv2.imread(path)) for path in sorted(source.glob("*.jpg"))[frames])
        return
    with av.open(source) as container:
        for frame in islice(container.decode(video=0), frames.start, frames.stop, frames.step):
            yield frame.to_ndarray(format="bgr24")


def select_tracks(
    tracks: dict[int, np.ndarray], scale: float, size: tuple[int, int]
) -> dict[int, np.ndarray]:
    """Return the scaled and clipped boxes of the usable tracks of a clip, the hardest first.

    Difficulty is the fraction of frames in which the object is absent or overlaps another. It does
    not depend on any tracker.
    """
    candidates = []
    for object_id, track in tracks.items():
        boxes = track[:, :4] * scale
        top_left = boxes[:, :2].clip(0)
        boxes = np.c_[top_left, (boxes[:, :2] + boxes[:, 2:]).clip(max=size) - top_left]
        is_visible = (boxes[:, 2:] >= 1).all(1)
        boxes[~is_visible] = np.nan
        if (
            boxes[0, 2:].min() >= MIN_SIDE_PX
            and boxes[0, 2:].prod() <= MAX_AREA_FRACTION * size[0] * size[1]
            and track[0, 4] >= INITIAL_VISIBILITY
            and is_visible[:MIN_VISIBLE_FRAME_COUNT].all()
        ):
            overlap_counts = sum(
                compute_iou(track[:, :4], other[:, :4]) > 0.1 for other in tracks.values()
            )
            difficulty = np.mean(~is_visible | (overlap_counts > 1))
            candidates.append((-difficulty, object_id, boxes))
    return {object_id: boxes for _, object_id, boxes in sorted(candidates)}


def encode_video(path: Path, images: Iterator[np.ndarray], size: tuple[int, int], fps: int) -> None:
    with av.open(path, "w") as container:
        options = {"crf": "24", "preset": "veryfast", "threads": "1"}
        stream = container.add_stream("libx264", fps, options, width=size[0], height=size[1])
        for bgr in images:
            resized = cv2.resize(bgr, size, interpolation=cv2.INTER_AREA)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(resized, format="bgr24")))
        container.mux(stream.encode())


def write_sequences(video: Video, output_directory: Path) -> None:
    """Write a sequence for each selected track. Those of one clip hard-link one video file."""
    height, width = next(read_images(video.source, slice(1))).shape[:2]
    scale = min(1.0, MAX_WIDTH_PX / width)
    size = int(width * scale) // 2 * 2, int(height * scale) // 2 * 2  # 4:2:0 requires even sides
    used_ids: set[int] = set()
    for start in video.clip_starts:
        frames = slice(start, start + video.stride * MAX_FRAME_COUNT, video.stride)
        tracks = {object_id: track[frames] for object_id, track in video.tracks.items()}
        usable = select_tracks(tracks, scale, size)
        # Clips of a video with several objects overlap, so each object is used once.
        object_ids = [key for key in usable if len(tracks) == 1 or key not in used_ids]
        video_path = None
        for object_id in object_ids[: video.tracks_per_clip]:
            used_ids.add(object_id)
            name, boxes = f"{video.name}-f{start}-id{object_id}", usable[object_id]
            directory = output_directory / video.split / f"{video.dataset}-{name}"
            directory.mkdir(parents=True)
            if video_path:
                (directory / "video.mp4").hardlink_to(video_path)
            else:
                video_path = directory / "video.mp4"
                encode_video(video_path, read_images(video.source, frames), size, video.fps)
            lines = (",".join(f"{value:.1f}" for value in box) + "\n" for box in boxes)
            (directory / "groundtruth.txt").write_text("".join(lines).replace("nan", "NaN"))
            metadata = {
                "dataset": video.dataset,
                "sequence": name,
                "aerial": video.aerial,
                "fps": video.fps,
                "frames": len(boxes),
                "absent_frames": int(np.isnan(boxes[:, 0]).sum()),
                "source": f"{video.dataset}/{video.name}",
            }
            (directory / "meta.json").write_text(json.dumps(metadata, indent=1) + "\n")


def main(source_directory: Path, output_directory: Path) -> None:
    readers = {
        "davis": read_davis,
        "mot17": read_mot17,
        "uavswarm": read_uavswarm,
        "visdrone": read_visdrone,
        "halmstad": read_halmstad,
    }
    for name, read_videos in readers.items():
        for video in read_videos(source_directory / name):
            write_sequences(video, output_directory)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
