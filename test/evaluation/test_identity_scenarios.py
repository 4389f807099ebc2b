"""The identity scenarios on a red square, whose pixels can be compared with the ground truth."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from odonet_ros.evaluation.identity_scenarios import (
    IDENTITY_SCENARIOS,
    BurntInText,
    DistractorEntry,
    LowLight,
    StaticOccluder,
)
from odonet_ros.evaluation.scenarios import Phase, Playback
from odonet_ros.evaluation.sequences import Sequence
from odonet_ros.geometry import Box
from odonet_ros.geometry.boxes import compute_iou

FRAME_COUNT, SIDE_PX, PAN_PX = 30, 20, 2


def write_sequence(directory, start_x, step_px, frame_count=FRAME_COUNT):
    """Write a 10 Hz sequence whose grey background moves left by `PAN_PX` per frame."""
    texture = np.random.default_rng(0).integers(60, 140, (30, 100), np.uint8)
    background = cv2.cvtColor(cv2.resize(texture, (400, 120)), cv2.COLOR_GRAY2BGR)
    boxes = [Box(start_x + step_px * index, 30, SIDE_PX, SIDE_PX) for index in range(frame_count)]
    for index, (x, y, w, h) in enumerate(boxes):
        bgr = background[:, PAN_PX * index :][:, :320].copy()
        bgr[y : y + h, x : x + w] = 0, 0, 255
        cv2.imwrite(str(directory / f"{index}.png"), bgr)
    (directory / "groundtruth.txt").write_text("".join(f"{box}\n" for box in boxes))
    return Sequence("square", directory, directory / "groundtruth.txt", default_fps=10)


@pytest.fixture(scope="module", params=[(170, 2), (130, -1)], ids=["right", "left"])
def square_sequence(request, tmp_path_factory):
    return write_sequence(tmp_path_factory.mktemp("square"), *request.param)


def get_target_mask(sample):
    return (sample.image.bgr == (0, 0, 255)).all(2)


def find_bright_box(sample):
    return Box.from_mask((sample.image.bgr > 200).all(2))


def test_distractor_enters_where_target_left_and_remains_after_its_return(square_sequence):
    samples = list(DistractorEntry().generate_samples(square_sequence))
    for sample in samples:
        target_box = Box.from_mask(get_target_mask(sample))
        assert (target_box is None) == (sample.phase is Phase.ABSENT)
        if sample.phase is Phase.UNMODIFIED:
            assert target_box == tuple(sample.ground_truth)
    blue_boxes = [Box.from_mask(s.image.bgr[..., 0] > s.image.bgr[..., 2] + 60.0) for s in samples]
    entry_index = next(index for index, box in enumerate(blue_boxes) if box)
    assert samples[entry_index].phase is Phase.ABSENT
    assert blue_boxes[entry_index].corners[2] == samples[0].image.frame.width
    assert blue_boxes[-1][1:] == pytest.approx((30, SIDE_PX, SIDE_PX), abs=2)
    assert samples[-1].phase is Phase.UNMODIFIED


def test_text_is_static_and_occludes_target_before_its_exit(square_sequence):
    samples = list(BurntInText().generate_samples(square_sequence))
    text_box = find_bright_box(samples[0])
    assert all(compute_iou(text_box, find_bright_box(sample)) > 0.8 for sample in samples)
    ious = [compute_iou(text_box, sample.ground_truth) for sample in samples]
    exit_index = [sample.phase for sample in samples].index(Phase.ABSENT)
    assert ious[0] == 0
    assert max(ious[:exit_index]) > 0.2


def test_lamp_moves_with_background_and_partly_occludes_target(tmp_path):
    samples = list(StaticOccluder().generate_samples(write_sequence(tmp_path, 100, 2)))
    first_box, last_box = map(find_bright_box, (samples[0], samples[-1]))
    assert first_box.x - last_box.x == pytest.approx(PAN_PX * (FRAME_COUNT - 1), abs=2)
    visible_fractions = [get_target_mask(sample).sum() / SIDE_PX**2 for sample in samples]
    assert visible_fractions[0] == visible_fractions[-1] == 1
    assert 0.1 < min(visible_fractions) < 0.5


def test_lamp_skips_target_that_is_static_in_scene(tmp_path):
    assert not list(StaticOccluder().generate_samples(write_sequence(tmp_path, 170, -PAN_PX)))


def test_low_light_darkens_frames_after_warm_up(square_sequence):
    first, *_, last = LowLight().generate_samples(square_sequence)
    original_first, *_, original_last = Playback().generate_samples(square_sequence)
    np.testing.assert_array_equal(first.image.bgr, original_first.image.bgr)
    np.testing.assert_array_equal(last.ground_truth, original_last.ground_truth)
    assert 0.1 < last.image.bgr.mean() / original_last.image.bgr.mean() < 0.25


@pytest.mark.parametrize("scenario", IDENTITY_SCENARIOS.values(), ids=IDENTITY_SCENARIOS)
def test_scenario_is_deterministic_and_skips_unsuitable_sequences(scenario, tmp_path):
    sequence = write_sequence(tmp_path, 170, 2)
    first, second = (list(scenario.generate_samples(sequence))[-1] for _ in range(2))
    np.testing.assert_array_equal(first.image.bgr, second.image.bgr)
    assert not list(scenario.generate_samples(replace(sequence, default_fps=30)))  # 1 s long
    assert not list(scenario.generate_samples(replace(sequence, ground_truth=Box(170, 30, 20, 20))))
