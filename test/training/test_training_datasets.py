"""Reading each data set format, and splitting off validation data."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from training_data import BOX, MASK, write_files

from odonet_ros.errors import InputError
from odonet_ros.training.datasets import Annotation, read_source
from odonet_ros.training.sampling import split_datasets
from odonet_ros.training.settings import Source


def build_palette_mask():
    image = Image.fromarray(np.where(MASK, 3, np.eye(100, 200) * 255).astype(np.uint8))
    image.putpalette(list(range(256)) * 3)
    return image


def list_frames(directory):
    return {f"{directory}/{number}.jpg": None for number in (1, 2, 3)}


COCO = {
    "images": [{"id": 7, "file_name": "a.jpg", "width": 200, "height": 100}],
    "annotations": [
        {"image_id": 7, "bbox": BOX, "segmentation": [[30, 20, 69, 20, 69, 49, 30, 49]]},
        {"image_id": 7, "bbox": [0, 0, 9, 9], "iscrowd": 1},
    ],
}
VOC = """<annotation><object><name>car</name>
<bndbox><xmin>31</xmin><ymin>21</ymin><xmax>70</xmax><ymax>50</ymax></bndbox>
<part><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></part>
</object></annotation>"""
GROUND_TRUTH = "30,20,40,30\n" * 3
MOT = "".join(
    f"{frame},5,31,21,40,30,1,1,{visibility}\n"
    for frame, visibility in [(3, 1), (2, 0), (1, 1), (9, 1)]
)
STILL = {"i/a.jpg": None}


@pytest.mark.parametrize(
    ("layout", "labels", "files", "stems", "has_mask"),
    [
        (
            "got10k",
            "i",
            {
                **list_frames("i/s"),
                "i/s/groundtruth.txt": GROUND_TRUTH,
                "i/s/absence.label": "0\n1\n0",
            },
            "13",
            False,
        ),
        (
            "lasot",
            "i",
            {
                **list_frames("i/c/s/img"),
                "i/c/s/groundtruth.txt": GROUND_TRUTH,
                "i/c/s/out_of_view.txt": "0,0,1",
            },
            "12",
            False,
        ),
        ("mot", "i", {**list_frames("i/s/img1"), "i/s/gt/gt.txt": MOT}, "13", False),
        ("coco", "l.json", {**STILL, "l.json": json.dumps(COCO)}, "a", True),
        ("voc", "l", {**STILL, "l/a.xml": VOC}, "a", False),
        ("yolo", "l", {**STILL, "l/a.txt": "0 .25 .35 .2 .3", "l/classes.txt": "car"}, "a", False),
        ("yolo", "l", {**STILL, "l/a.txt": "0 .15 .2 .35 .2 .35 .5 .15 .5"}, "a", True),
        ("masks", "l", {**STILL, "l/a.png": MASK * 255}, "a", True),
        ("masks", "l", {**STILL, "l/a_mask.png": MASK * 2}, "a", True),
        (
            "video-masks",
            "l",
            {
                **list_frames("i/s"),
                "l/s/1.png": build_palette_mask(),
                "l/s/3.png": build_palette_mask(),
            },
            "13",
            True,
        ),
    ],
)
def test_each_format_yields_the_same_track(tmp_path, layout, labels, files, stems, has_mask):
    write_files(tmp_path, files)
    (track,) = read_source(Source(format=layout, images=tmp_path / "i", labels=tmp_path / labels))
    assert "".join(annotation.image_path.stem for annotation in track) == stems
    for annotation in track:
        assert annotation.box == pytest.approx(BOX)
        assert bool(annotation.load_mask) == has_mask
        assert not has_mask or (annotation.load_mask() != MASK).sum() < 80


def test_error_names_the_directory_without_labels(tmp_path):
    with pytest.raises(InputError, match=f"no labelled object in {tmp_path} for format mot"):
        read_source(Source(format="mot", images=tmp_path))


def test_split_keeps_videos_together_and_never_empties_a_source():
    def build_track(directory, *frames):
        return [Annotation(Path(directory) / f"{frame}.jpg", BOX) for frame in frames]

    videos = [build_track(f"v{video}", first, first + 1) for video in range(40) for first in (1, 5)]
    single_still = "still", [build_track("s", 1)]
    training, validation = (
        {track[0].image_path.parent for track in datasets[0][1]}
        for datasets in split_datasets([("videos", videos), single_still], 0.5)
    )
    assert len(training) + len(validation) == 40
    assert min(len(training), len(validation)) > 10
    assert [len(tracks) for _, tracks in split_datasets([single_still], 0.999)[0]] == [1]
