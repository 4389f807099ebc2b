"""The default model, with its real weights, through the Python interface."""

import copy
import json
import subprocess
import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from odonet_ros.errors import InputError
from odonet_ros.geometry import Box
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.simulation import Scene
from odonet_ros.tracking import State, Tracker, TrackingSettings
from odonet_ros.tracking.localisation.masks import create_initial_mask, select_blobs
from odonet_ros.tracking.model_update.target_model import TemplateMemory
from odonet_ros.tracking.output.json_lines import to_json_fields
from odonet_ros.tracking.timing import STAGES, TIMERS


def track_boxes(tracker, images, box):
    return [tracker.start(images[0], box).box, *(tracker.update(image).box for image in images[1:])]


def test_tracks_a_car_among_distractors(tracker, flight):
    images, ground_truth = flight
    assert compute_iou(track_boxes(tracker, images, ground_truth[0]), ground_truth).min() > 0.7


def test_blur_widens_a_small_box_around_its_centre(tracker, flight):
    images = [cv2.resize(image, None, fx=0.4, fy=0.4) for image in flight[0][:2]]
    first = flight[1][0].scale_coordinates(0.4, 0.4)
    sharp = track_boxes(Tracker("odonet-s", "cpu", blur_px=0), images, first)[1]
    blurred = track_boxes(tracker, images, first)[1]
    assert blurred.centre == pytest.approx(sharp.centre)
    assert blurred[2:] == pytest.approx(np.hypot(sharp[2:], 6))


def test_lost_target_keeps_its_id_when_redetected(tracker, flight):
    images, ground_truth = flight
    selected = tracker.start(images[0], ground_truth[0], stamp=5.0)
    background = np.roll(images[0], 220, axis=1)  # trees at the car's position
    for _ in range(3):
        lost = tracker.update(background, stamp=5.1)
        assert (lost.state, lost.box, lost.motion, lost.stamp) == (State.LOST, None, None, 5.1)
        assert (lost.confidence, lost.drift.causes) == (0, ("lost",))
    *_, redetected = (tracker.update(image) for image in images[1:12])
    assert (redetected.state, redetected.target_id) == (State.TRACKING, selected.target_id)
    assert compute_iou(redetected.box, ground_truth[11]) > 0.7


def test_target_that_leaves_the_image_is_lost(tracker, flight):
    image, box = flight[0][0], flight[1][0]
    cropped = image[:, round(box.x) - 30 :]
    tracker.start(cropped[:, :200], box._replace(x=30))
    states = [tracker.update(cropped[:, shift : shift + 200]).state for shift in range(8, 120, 8)]
    assert (states[0], states[-1]) == (State.TRACKING, State.LOST)


def test_car_occluded_by_a_bridge_is_lost_and_redetected(tracker):
    scene, times = Scene(seed=1), np.arange(112, 165) / 15
    tracker.start(scene.render_image(times[0]), scene.get_target_box(times[0]), times[0])
    estimates = [tracker.update(scene.render_image(time), time) for time in times[1:]]
    assert State.LOST in [estimate.state for estimate in estimates]
    assert compute_iou(estimates[-1].box, scene.get_target_box(times[-1])) > 0.6


def test_fast_preset_skips_inference_but_detects_a_loss(scene):
    tracker, times = Tracker("odonet-s", "cpu", preset="fast"), np.arange(30) / 30
    tracker.start(scene.render_image(0), scene.get_target_box(0), 0)
    estimates = [tracker.update(scene.render_image(time), time) for time in times[1:]]
    ground_truth = [scene.get_target_box(time) for time in times[1:]]
    assert compute_iou([estimate.box for estimate in estimates], ground_truth).min() > 0.7
    assert sum(bool(estimate.evidence) for estimate in estimates) <= 8
    assert tracker.update(np.roll(scene.render_image(1), 220, axis=1), 1).state is State.LOST


def test_second_selection_inherits_nothing_from_the_first(tracker, flight):
    images, ground_truth = flight
    other = Box(60, 40, 50, 50)
    marked = [image.copy() for image in images]
    for image in marked:
        cv2.circle(image, (85, 65), 25, (255, 200, 0), -1)

    def track_second_target():
        tracker.start(marked[15], other)
        return [tracker.update(image) for image in marked[16:]]

    expected = [(estimate.box, estimate.motion) for estimate in track_second_target()]
    track_boxes(tracker, [image for image in marked[:15] for _ in range(2)], ground_truth[0])
    second = track_second_target()
    assert [(estimate.box, estimate.motion) for estimate in second] == expected
    assert max(np.hypot(*estimate.motion.velocity_px_s) for estimate in second) < 200
    assert not any(tracker.update(images[-1], index / 5).box for index in range(10))


def test_state_is_idle_without_a_target(tracker, flight):
    idle = tracker.update(flight[0][0])
    assert (idle.state, idle.box, idle.expected_box, idle.target_id) == (State.IDLE, None, None, 0)


def test_box_partly_outside_the_image_is_clipped_and_tracked(tracker, flight):
    image, box = flight[0][0], flight[1][0]
    left = round(box.centre[0])
    half = Box(0, box.y, box.x + box.w - left, box.h)
    assert tracker.start(image[:, left:], box._replace(x=box.x - left)).box == pytest.approx(half)
    assert compute_iou(tracker.update(image[:, left:]).box, half) > 0.7


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ((700, 10, 20, 20), "no whole pixel of the 640x360 image"),
        ((10, 10, 0, 20), "is empty.*640x360"),
        ((10, 10, np.nan, 20), "not finite"),
        ((10, 10, 20), "four numbers"),
    ],
)
def test_invalid_box_is_rejected_and_the_track_continues(tracker, flight, box, message):
    images, ground_truth = flight
    tracker.start(images[0], ground_truth[0])
    with pytest.raises(InputError, match=message):
        tracker.start(images[0], box)
    assert compute_iou(tracker.update(images[1]).box, ground_truth[1]) > 0.7


@pytest.mark.parametrize("image", [None, np.zeros((9, 9, 3)), np.zeros((0, 9, 3), np.uint8)])
def test_invalid_image_is_rejected(tracker, image):
    with pytest.raises(InputError, match="expected an 8-bit BGR or grey image"):
        tracker.update(image)


def test_boxes_scale_with_a_change_of_resolution(tracker, flight):
    images, ground_truth = flight
    tracker.start(images[0], ground_truth[0])
    estimate = tracker.update(cv2.resize(images[1], None, fx=2, fy=2))
    assert np.hypot(*estimate.motion.velocity_px_s) < 10
    assert compute_iou(estimate.box, ground_truth[1].scale_coordinates(2, 2)) > 0.7


@pytest.mark.parametrize("corrupted", ["score_map", "delta", "cells", "template"])
def test_nan_from_the_backend_never_reaches_a_box(tracker, flight, monkeypatch, corrupted):
    images, ground_truth = flight
    tracker.start(images[0], ground_truth[0])
    run = tracker.backend.run_step

    def run_with_nan(graph, tensors):
        return {
            name: x * np.nan if name.startswith(corrupted) else x
            for name, x in run(graph, tensors).items()
        }

    with monkeypatch.context() as patch:
        patch.setattr(tracker.backend, "run_step", run_with_nan)
        assert (tracker.update(images[1]).box is None) == (corrupted != "template")
    assert compute_iou(tracker.update(images[2]).box, ground_truth[2]) > 0.7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lost_bellow": 0.1}, "did you mean 'lost_below'"),
        ({"online_weight": 2}, "online_weight: .* less than or equal to 1"),
        ({"preset": "quick"}, "unknown preset 'quick'"),
        ({"backend": "gpu"}, "backend: .*'tensorrt'"),
    ],
)
def test_error_names_the_invalid_setting(arguments, message):
    with pytest.raises(InputError, match=message):
        Tracker(**arguments)


def test_tracking_imports_neither_torch_nor_ros(tracker):
    program = """
import sys, numpy
from odonet_ros.simulation import Scene
from odonet_ros.tracking import Tracker
tracker, image = Tracker(backend="cpu"), numpy.zeros((99, 99, 3), "uint8")
tracker.start(image, (9, 9, 20, 20)), tracker.update(image)
print(*{"torch", "rclpy"} & sys.modules.keys(), end="")
"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b""


@pytest.mark.parametrize(
    ("capacity", "expected"), [(5, [0, 17, 18, 19, 20]), (15, [0, 9, 12, 15, 18])]
)
def test_slots_keep_the_first_template_and_spread_over_the_memory(capacity, expected):
    memory = TemplateMemory(0, slot_count=5, capacity=capacity)
    for frame in range(1, 21):
        memory.add_template(frame)
    memory.refill_slots()
    assert memory.slots == expected


def test_blob_on_a_neighbour_is_excluded_from_box_and_template():
    logits = np.full((56, 56), -8, np.float32)
    logits[14:28, 14:21] = logits[14:28, 35:49] = 8
    box, kept_logits = select_blobs(logits, Box(0.2, 0.2, 0.2, 0.3))
    assert box == pytest.approx((0.25, 0.25, 0.125, 0.25))
    assert Box.from_mask(kept_logits > 0) == (14, 14, 7, 14)


def test_empty_mask_falls_back_to_an_ellipse_in_the_box():
    mask = create_initial_mask(np.full((56, 56), -8, np.float32), Box(0.25, 0.25, 0.5, 0.25), 0.2)
    assert Box.from_mask(mask > 0) == (14, 14, 28, 14)


@pytest.fixture(scope="module")
def memoised_tracker(_loaded_tracker, flight):
    """A tracker with `glide_frames`, whose back end replays a confident output or an empty one."""
    tracker, run, (images, ground_truth) = (
        copy.copy(_loaded_tracker),
        _loaded_tracker.backend.run_step,
        flight,
    )
    outputs = {}

    def run_memoised(step, values):
        key = step, "crop" in values and values["crop"].min() < 20
        outputs[key] = outputs.get(key) or run(step, values)
        return outputs[key]

    tracker.backend = SimpleNamespace(run_step=run_memoised, prepare_step=lambda _: None)
    tracker.settings = TrackingSettings(glide_frames=1)
    tracker.start(images[0], ground_truth[0])
    tracker.update(images[0])
    tracker.update(images[0] * 0)
    return tracker


@given(st.data())
def test_any_sizes_boxes_and_stamps_give_finite_estimates(memoised_tracker, data):
    sides = st.sampled_from([1, 2, 3, 9, 64, 301])
    height, width = data.draw(sides), data.draw(sides)
    box = [data.draw(st.floats(0, side - 1)) for side in (width, height)]
    box += [data.draw(st.floats(1.01, 400)) for _ in range(2)]
    image = np.random.default_rng(0).integers(30, 256, (height, width, 3), np.uint8)
    assume(Box(*box).clip_to_image(width, height))
    memoised_tracker.start(image, box, 0)
    for stamp in np.cumsum(data.draw(st.lists(st.floats(-0.1, 0.7), min_size=14, max_size=14))):
        next_image = data.draw(
            st.sampled_from([image, image, image * 0, image * 0, image[::2, ::3]])
        )
        estimate = memoised_tracker.update(next_image, stamp)
        json.dumps(to_json_fields(estimate), allow_nan=False)
        assert np.isfinite(estimate.expected_box).all()


def test_timers_split_the_latency_by_stage_and_by_component(tracker, flight):
    images, ground_truth = flight
    tracker.start(images[0], ground_truth[0])
    estimate, timings_ms = tracker.update(images[1]), tracker.timings_ms
    assert tuple(timings_ms) == TIMERS
    assert min(timings_ms.values()) > 0
    assert timings_ms["network"] < sum(timings_ms[stage] for stage in STAGES) < estimate.latency_ms

    previous = timings_ms.copy()
    tracker.stop()
    tracker.update(images[2])
    assert timings_ms == previous  # another thread may still be reading it
    assert not any(tracker.timings_ms.values())
