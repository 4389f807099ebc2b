"""`odonet eval` gives the same scores whatever the label format or the encoding of a name."""

import json
import os
import shutil

import pytest

from odonet_ros.evaluation.datasets import find_sequences


@pytest.fixture
def evaluate_labels(odonet, sequence, tmp_path):
    """Score CSRT on a few frames. Return its AUC, or the error message."""

    def run_evaluation(rows, *options):
        (tmp_path / "labels.csv").write_text("\n".join(rows))
        labels = "--groundtruth", tmp_path / "labels.csv", *options
        status, _, errors = odonet(
            "eval", sequence, *labels, "--tracker", "csrt", "--every", 4, "--out", tmp_path
        )
        results = None if status else json.loads((tmp_path / "results.json").read_text())
        return errors if status else results["trackers"]["csrt"]["overall"]["auc"]

    return run_evaluation


def test_mot_rows_and_percentages_give_the_scores_of_plain_rows(evaluate_labels, flight):
    boxes = [box._make(map(round, box)) for box in flight[1]]
    expected_auc = pytest.approx(evaluate_labels(map(str, boxes)), abs=0.01)
    indexed = [(index, box) for index, box in enumerate(boxes) if index not in (6, 7, 18, 19)]
    mot_rows = [f"{index + 1},3,{box},1,1,1.0" for index, box in indexed] + ["1,4,1,1,9,9,1,1,1"]
    assert evaluate_labels(mot_rows, "--target", 3) == expected_auc
    numbered_rows = ["frame,x,y,w,h", *(f"{index + 100},{box}" for index, box in indexed)]
    assert evaluate_labels(numbered_rows, "--first-frame", 100) == expected_auc
    percentages = [",".join(map(str, box.scale_coordinates(1 / 6.4, 1 / 3.6))) for box in boxes]
    assert "percentages" in evaluate_labels(percentages)
    assert evaluate_labels(percentages, "--units", "percent") == expected_auc


def test_small_fractional_boxes_of_a_data_set_are_pixels(sequence, tmp_path):
    directory = shutil.copytree(sequence, tmp_path / "thermal")
    (directory / "groundtruth.txt").write_text("20.3,30.1,9,8\n" * 20)
    (directory / "meta.json").write_text("{}")
    _, box = next(find_sequences([tmp_path])[0].iter_frames())
    assert box.tolist() == [20.3, 30.1, 9, 8]


def test_latin_1_directory_names_are_evaluated_and_reported(odonet, sequence, tmp_path):
    shutil.copytree(sequence, tmp_path / "data" / os.fsdecode(b"caf\xe9"))
    invalid = tmp_path / "data" / os.fsdecode(b"th\xe9")
    invalid.mkdir()
    (invalid / "groundtruth.txt").write_text("1,2,3")
    options = "--tracker", "csrt", "--every", 10, "--out", tmp_path
    assert odonet("eval", tmp_path / "data", *options)[0] == 2
    results = json.loads((tmp_path / "results.json").read_text())
    assert list(results["trackers"]["csrt"]["sequences"]) == [r"caf\xe9"]
    assert r"th\xe9/groundtruth.txt, line 1" in results["errors"][0]["reason"]
