"""Re-detection, distractors and the update policy, with the default model's real weights."""

import cv2
import numpy as np
import pytest

from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.io import Frame
from odonet_ros.simulation import Scene
from odonet_ros.tracking import Level, State, Tracker
from odonet_ros.tracking.verification.care.sample_memory import SampleMemory
from odonet_ros.tracking.verification.verifier import Verifier


def render_single_car(scene, time, shift=(0, 0), occluded=False):
    """Return a background image with only the target pasted on it, and the target's box."""
    image, box = scene.render_image(0), scene.get_target_box(0)
    left, top, right, bottom = map(round, box.scale_size(1.2, 1.2).corners)
    background = cv2.resize(image[-130:, -230:], image.shape[1::-1])
    x, y = round(left + shift[0] + 20 * time), top + shift[1]
    if not occluded:
        background[y : y + bottom - top, x : x + right - left] = image[top:bottom, left:right]
    return background, box._replace(x=box.x + x - left, y=box.y + y - top)


def record_steps(tracker, monkeypatch):
    """Return a list to which the name of each later back-end step is appended."""
    calls, run = [], tracker.backend.run_step
    monkeypatch.setattr(
        tracker.backend, "run_step", lambda *call: calls.append(call[0]) or run(*call)
    )
    return calls


def test_target_that_returns_elsewhere_is_redetected_within_a_second(tracker, scene):
    selected = tracker.start(*render_single_car(scene, 0), 0)
    for time in np.arange(1, 10) / 10:
        assert tracker.update(render_single_car(scene, time)[0], time).state is State.TRACKING
    for time in np.arange(10, 40, 1.5) / 10:
        assert (
            tracker.update(render_single_car(scene, time, occluded=True)[0], time).state
            is State.LOST
        )
    times = np.arange(40, 50) / 10
    after_return = [
        tracker.update(render_single_car(scene, time, (-280, -110))[0], time) for time in times
    ]
    assert after_return[0].state is State.LOST  # one frame does not confirm a re-detection
    first = next(estimate for estimate in after_return if estimate.box)
    assert (first.state, first.drift.causes[0]) == (State.UNCERTAIN, "just_found")
    assert (after_return[-1].state, after_return[-1].target_id) == (
        State.TRACKING,
        selected.target_id,
    )
    assert (
        compute_iou(after_return[-1].box, render_single_car(scene, times[-1], (-280, -110))[1])
        > 0.7
    )


def test_target_that_leaves_the_search_region_is_redetected_by_the_next_frame(tracker, scene):
    size = tracker.start(*render_single_car(scene, 0), 0).box.size
    for time in np.arange(1, 6) / 10:
        tracker.update(render_single_car(scene, time)[0], time)
    for time in (0.6, 0.7):
        image, box = render_single_car(scene, time, (-round(3 * size), 0))
        estimate = tracker.update(image, time)
    assert compute_iou(estimate.box, box) > 0.6


def test_other_scene_gives_no_box_and_at_most_two_inferences_per_frame(
    tracker, flight, monkeypatch
):
    images, ground_truth = flight
    tracker.start(images[0], ground_truth[0], 0)
    calls = record_steps(tracker, monkeypatch)
    other = cv2.resize(Scene(seed=5).render_image(20)[:200, :350], images[0].shape[1::-1])
    for index in range(1, 25):
        calls.clear()
        assert tracker.update(np.roll(other, 3 * index, 1), index / 10).box is None
        assert 1 <= sum(1 if "locate" in step else 0.5 for step in calls) <= 2


def test_fast_preset_runs_one_inference_per_frame_of_a_loss_at_30_hz(flight, monkeypatch):
    (images, boxes), tracker = flight, Tracker("odonet-n", "cpu", preset="fast")
    tracker.start(images[0], boxes[0], 0)
    calls, other = record_steps(tracker, monkeypatch), cv2.flip(255 - images[0], 0)
    for index in range(1, 10):
        calls.clear()
        assert tracker.update(other, index / 30).box is None
        assert calls.count("encode+locate") <= 1


def test_uncertain_frame_updates_templates_but_not_care(flight, monkeypatch):
    (images, ground_truth), tracker = flight, Tracker("odonet-s", "cpu", doubt_above=0)
    tracker.start(images[0], ground_truth[0], 0)
    monkeypatch.setattr(SampleMemory, "add_keyframe", None)
    calls = record_steps(tracker, monkeypatch)
    for index in range(1, 8):
        estimate = tracker.update(images[index], index / 10)
        assert (estimate.state, estimate.drift.level) == (State.UNCERTAIN, Level.WARNING)
        assert compute_iou(estimate.box, ground_truth[index]) > 0.7
    assert calls.count("remember") == 7


def test_redetection_stores_no_template_until_it_is_reliable(tracker, scene, monkeypatch):
    tracker.start(*render_single_car(scene, 0), 0)
    tracker.update(render_single_car(scene, 0)[0], 0.1)
    assert tracker.update(render_single_car(scene, 0, occluded=True)[0], 0.2).state is State.LOST
    calls, outcomes = record_steps(tracker, monkeypatch), set()
    elsewhere, _ = render_single_car(scene, 0, (-280, -110))
    for time in np.arange(3, 16) / 10:
        calls.clear()
        outcomes.add((tracker.update(elsewhere, time).state, "remember" in calls))
    assert outcomes == {(State.LOST, False), (State.UNCERTAIN, False), (State.TRACKING, True)}


@pytest.mark.parametrize(("confidence", "expected"), [(0.1, [1, 1, 1, 0]), (0.9, [1, 0, 0, 0])])
def test_gradual_decline_in_match_is_tolerated_but_a_sudden_drop_is_not(
    tracker, flight, monkeypatch, confidence, expected
):
    (images, ground_truth), boxes = flight, []
    tracker.start(images[0], ground_truth[0], 0)
    for index, match in enumerate((0.9, 0.2, 0.2, 0.05), 1):
        monkeypatch.setattr(
            Verifier, "_compute_scores", lambda *_, match=match: (match, confidence)
        )
        boxes.append(tracker.update(images[index], index / 10).box)
    assert [box is not None for box in boxes] == expected


def test_adjacent_distractor_is_reported(tracker, scene):
    image, box = render_single_car(scene, 0)
    tracker.start(image, box, 0)
    alone = [tracker.update(image, time / 10) for time in range(1, 5)][-1]
    shifted, distractor_box = render_single_car(scene, 0, (0, round(1.25 * box.h)))
    left, top, right, bottom = map(round, distractor_box.scale_size(1.2, 1.2).corners)
    image[top:bottom, left:right] = shifted[top:bottom, left:right]
    paired = tracker.update(image, 0.5)
    assert compute_iou(paired.box, box) > 0.7
    assert alone.drift.rival is None
    assert compute_iou(paired.drift.rival, distractor_box) > 0.5


def test_results_do_not_depend_on_reuse_of_the_image_buffer(tracker, flight):
    def collect_evidence(shared):
        buffer = flight[0][0].copy()
        tracker.start(buffer, flight[1][0])
        for image in (*flight[0][1:3], *[flight[0][0] * 0] * 6, *np.roll(flight[0][3:12], 200, 2)):
            buffer = buffer if shared else buffer.copy()
            buffer[:] = image
            yield tracker.update(Frame(buffer)).evidence

    assert list(collect_evidence(shared=True)) == list(collect_evidence(shared=False))


def test_search_continues_after_an_error_in_its_training_step(tracker, scene, monkeypatch):
    def raise_once(*_):
        monkeypatch.undo()
        raise RuntimeError

    tracker.start(*render_single_car(scene, 0), 0)
    monkeypatch.setattr(SampleMemory, "add_distractor", raise_once)
    with pytest.raises(RuntimeError):
        [
            tracker.update(render_single_car(scene, 0, occluded=True)[0], index / 10)
            for index in range(1, 20)
        ]
    image, box = render_single_car(scene, 0, (-280, -110))
    *_, after_return = (tracker.update(image, index / 10) for index in range(20, 35))
    assert after_return.box
    assert compute_iou(after_return.box, box) > 0.7
