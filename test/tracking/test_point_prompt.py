"""Selection by a point, with the default model's real weights."""

from types import SimpleNamespace

import numpy as np
import pytest

from odonet_ros.errors import BackendError, InputError
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.io import Frame
from odonet_ros.network.artifacts.architecture import ARCHITECTURES
from odonet_ros.runtime.onnxruntime_backend import CpuBackend
from odonet_ros.tracking.localisation.point_prompt import find_box_at


@pytest.mark.parametrize("index", [0, 10, 19])
def test_point_on_a_car_gives_its_box(tracker, flight, index):
    image, ground_truth = flight[0][index], flight[1][index]
    assert compute_iou(tracker.box_at(image, ground_truth.centre), ground_truth) > 0.6


def test_point_near_the_edge_of_a_car_gives_most_of_its_box(tracker, flight):
    image, ground_truth = flight[0][19], flight[1][19]
    x, y = ground_truth.centre
    box = tracker.box_at(image, (x - 0.2 * ground_truth.w, y))
    assert ground_truth.size * 0.8 < box.size < ground_truth.size * 2
    assert compute_iou(box, ground_truth) > 0.3


def test_box_at_does_not_affect_the_track(tracker, flight):
    images, ground_truth = flight
    tracker.start(images[0], ground_truth[0])
    expected = tracker.update(images[1]).box
    tracker.start(images[0], ground_truth[0])
    tracker.box_at(images[9], ground_truth[9].centre)
    assert tracker.update(images[1]).box == expected


@pytest.mark.parametrize("point", [(-1, 5), (5, 361), (np.nan, 5), (1, 2, 3), None, ("a", "b")])
def test_invalid_point_is_rejected(tracker, flight, point):
    with pytest.raises(InputError, match=r"outside the 640x360 image|two numbers"):
        tracker.box_at(flight[0][0], point)


def test_point_without_an_object_is_rejected(model, flight):
    empty = {"picked_masks": np.full((1, 3, 56, 56), -9.0), "picked_qualities": np.ones((1, 3))}
    backend = SimpleNamespace(run_step=lambda *_: empty)
    with pytest.raises(InputError, match="no object was found at point 9,9"):
        find_box_at(backend, model.architecture, Frame.from_image(flight[0][0]), (9, 9))


def test_non_finite_masks_are_a_backend_fault(model, flight):
    outputs = {"picked_masks": np.full((1, 3, 56, 56), np.nan), "picked_qualities": np.ones((1, 3))}
    backend = SimpleNamespace(run_step=lambda *_: outputs)
    with pytest.raises(BackendError, match="non-finite"):
        find_box_at(backend, model.architecture, Frame.from_image(flight[0][0]), (9, 9))


def test_corrupt_pick_graph_is_named_in_the_error(tracker, model, tmp_path):
    for file in tracker.backend._engine._directory.glob("*.onnx"):
        (tmp_path / file.name).symlink_to(file)
    (tmp_path / "pick.onnx").unlink()
    (tmp_path / "pick.onnx").write_bytes(b"junk")
    backend = CpuBackend(tmp_path, model, "int8")
    with pytest.raises(BackendError, match=r"pick\.onnx"):
        backend.prepare_step("encode+pick")


def test_published_models_require_a_box(flight):
    with pytest.raises(InputError, match="give a box"):
        find_box_at(None, ARCHITECTURES[1], Frame.from_image(flight[0][0]), (9, 9))
