"""Sequence discovery and label association, on miniature copies of each benchmark's layout."""

import cv2
import numpy as np
import pytest

from odonet_ros.errors import InputError
from odonet_ros.evaluation.datasets import find_sequences

ROW = "1,1,4,4\n"
UAV123 = {
    "data_seq/UAV123/car6": 5,
    "anno/UAV20L/car6.txt": ROW * 5,
    "anno/UAV123/car6_1.txt": ROW * 3,
    "anno/UAV123/car6_2.txt": ROW * 3,
    "anno/UAV123/att/x.txt": "",
}
UAVDT = {"UAV-benchmark-S/S0101": 2, "UAV-benchmark-SOT_v1.0/anno/S0101_gt.txt": ROW * 2}
DTB70 = {"Yacht/img": 2, "Yacht/groundtruth_rect.txt": ROW * 2}
OTB_TWO_TARGETS = {
    "Jogging/img": 1,
    "Jogging/groundtruth_rect.1.txt": ROW,
    "Jogging/groundtruth_rect.2.txt": ROW,
    "Human4/img": 1,
    "Human4/groundtruth_rect.1.txt": "",
    "Human4/groundtruth_rect.2.txt": ROW,
}
OTB_EXTRA_IMAGES = {"Football1/img": 81, "Football1/groundtruth_rect.txt": ROW * 74}
LASOT = {
    "cat/cat-1/img": 3,
    "cat/cat-1/groundtruth.txt": ROW * 3,
    "cat/cat-1/out_of_view.txt": "0,1,0",
    "cat/cat-2/img": 1,
    "cat/cat-2/groundtruth.txt": ROW,
    "testing_set.txt": "cat-1\n",
}
GOT10K = {
    "val/GOT-10k_Val_1": 2,
    "val/GOT-10k_Val_1/groundtruth.txt": ROW * 2,
    "val/GOT-10k_Val_1/cover.label": "8\n0\n",
    "test/GOT-10k_Test_1": 2,
    "test/GOT-10k_Test_1/groundtruth.txt": ROW,
}
TRACKINGNET = {"TEST/frames/a_0": 2, "TEST/anno/a_0.txt": ROW}


def create_files(root, files):
    """A string becomes a text file; N becomes a directory of N images filled with their index."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (root / name).write_text(content)
            continue
        (root / name).mkdir(exist_ok=True)
        for index in range(content):
            cv2.imwrite(str(root / name / f"{index + 1}.png"), np.full((9, 9), index % 256, "u1"))


def describe_frames(sequence):
    """Return each frame's image index, or `absent` or `unlabelled`."""
    return [
        "unlabelled" if box is None else "absent" if np.isnan(box[0]) else image.bgr.max()
        for image, box in sequence.iter_frames()
    ]


@pytest.mark.parametrize(
    ("files", "subdirectory", "expected"),
    [
        (UAV123, "", {"car6_1": [0, 1, 2], "car6_2": [2, 3, 4]}),
        (UAV123, "anno/UAV20L", {"car6": [0, 1, 2, 3, 4]}),
        (UAVDT, "", {"S0101": [0, 1]}),
        (DTB70, "", {"Yacht": [0, 1]}),
        (OTB_TWO_TARGETS, "", {"Human4": [0], "Jogging.1": [0], "Jogging.2": [0]}),
        (OTB_EXTRA_IMAGES, "", {"Football1": list(range(74))}),
        (LASOT, "", {"cat-1": [0, "absent", 2]}),
        (GOT10K, "", {"GOT-10k_Test_1": [0, "unlabelled"], "GOT-10k_Val_1": [0, "absent"]}),
        (TRACKINGNET, "", {"a_0": [0, "unlabelled"]}),
    ],
)
def test_benchmarks_are_read_in_native_layouts(tmp_path, files, subdirectory, expected):
    create_files(tmp_path, files)
    sequences = find_sequences([tmp_path / subdirectory])
    assert {sequence.name: describe_frames(sequence) for sequence in sequences} == expected


def test_got10k_results_use_the_server_layout(odonet, tmp_path):
    create_files(tmp_path, {"GOT-10k_Test_1": 2, "GOT-10k_Test_1/groundtruth.txt": ROW})
    assert odonet("eval", tmp_path / "GOT-10k_Test_1", "--out", tmp_path / "out")[0] == 0
    directory = tmp_path / "out/toolkit/odonet/GOT-10k_Test_1"
    assert np.loadtxt(directory / "GOT-10k_Test_1_001.txt", delimiter=",").shape == (2, 4)
    assert np.loadtxt(directory / "GOT-10k_Test_1_time.txt").shape == (2,)


def test_images_that_match_the_labels_take_precedence_over_a_video(tmp_path):
    create_files(tmp_path, {"a": 2, "a/groundtruth.txt": ROW * 2, "a/overlay.mp4": ""})
    assert find_sequences([tmp_path])[0].source == tmp_path / "a"
    (tmp_path / "a/groundtruth.txt").write_text(ROW * 9)
    assert find_sequences([tmp_path])[0].source == tmp_path / "a/overlay.mp4"


def test_sparse_labels_stay_aligned_after_a_corrupt_image(tmp_path):
    labels = "frame,x,y,w,h\n0,1,1,4,4\n3,1,1,4,4"
    create_files(tmp_path, {"a": 5, "a/groundtruth.txt": labels, "a/2.png": "corrupt"})
    frames = find_sequences([tmp_path])[0].iter_frames()
    assert [image.bgr.max() for image, box in frames if box is not None] == [0, 3]


def test_single_label_is_rejected_outside_benchmark_test_splits(tmp_path):
    create_files(tmp_path, {"a": 2, "a/groundtruth.txt": ROW})
    with pytest.raises(InputError, match="2 frames but 1 ground-truth boxes"):
        list(find_sequences([tmp_path])[0].iter_frames())
