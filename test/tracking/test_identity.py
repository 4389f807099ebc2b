"""The colour descriptor, the reference, the identity test, and their effect on a real track."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from odonet_ros.geometry import Box
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.tracking import State
from odonet_ros.tracking.model_update.reference import Reference, View
from odonet_ros.tracking.state_machine import Event
from odonet_ros.tracking.verification.colour import compute_similarity, describe_colour
from odonet_ros.tracking.verification.identity_monitor import IdentityMonitor
from odonet_ros.tracking.verification.verifier import Observation

RED, BLUE, GREY = (190, 45, 45), (45, 95, 150), (120, 120, 120)
CENTRE = Box(0.25, 0.25, 0.5, 0.5)


def describe_patch(upper_rgb, lower_rgb=None):
    image = np.full((64, 64, 3), upper_rgb, np.uint8)
    image[32:] = lower_rgb or upper_rgb
    return describe_colour(image, CENTRE)


def create_view(time_s, rgb, size_fraction=0.1):
    return View(time_s, describe_patch(rgb), size_fraction)


def create_observation(match, at_edge=0):
    measurement = SimpleNamespace(reference_match=match, features=SimpleNamespace(at_edge=at_edge))
    return Observation(Event.ACCEPTED, measurement, (measurement,))


@given(st.floats(-0.5, 1.2), st.floats(-0.5, 1.2), st.floats(1e-3, 2), st.floats(1e-3, 2))
def test_descriptor_is_a_unit_vector_for_any_box(x, y, w, h):
    image = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    assert np.linalg.norm(describe_colour(image, Box(x, y, w, h))) == pytest.approx(1)


def test_shadow_changes_the_descriptor_less_than_hue_or_layout():
    gallery = [describe_patch(RED, BLUE)]
    shadow = compute_similarity(gallery, describe_patch((140, 33, 33), (33, 70, 110)))
    assert shadow > compute_similarity(gallery, describe_patch(GREY, BLUE)) + 0.5
    assert shadow > compute_similarity(gallery, describe_patch(BLUE, RED)) + 0.5


def test_new_view_supports_no_box_until_it_has_matured():
    reference = Reference(create_view(0, RED))
    reference.add_view(create_view(5, BLUE, size_fraction=0.2))
    early, late = (reference.compare_view(create_view(time_s, BLUE, 0.2)) for time_s in (5.5, 6))
    assert early.colour < 1 < 5 < late.colour
    assert (early.size_mismatch, late.size_mismatch) == pytest.approx((np.log(2), 0))


def test_roll_back_discards_provisional_views_once():
    reference = Reference(create_view(0, RED))
    for time_s, rgb in ((1, GREY), (1.8, BLUE), (2, BLUE)):
        reference.add_view(create_view(time_s, rgb))
    assert reference.roll_back() == reference.roll_back() == pytest.approx(1.3)
    assert reference.compare_view(create_view(9, BLUE)).colour < 2
    assert reference.compare_view(create_view(9, GREY)).colour > 5


def test_colour_of_a_known_distractor_has_a_negative_margin():
    reference = Reference(create_view(0, RED))
    reference.add_distractor(describe_patch(BLUE))
    assert reference.compare_view(create_view(1, BLUE)).colour_margin < -2
    assert reference.compare_view(create_view(1, RED)).colour_margin == 2


@pytest.mark.parametrize("fps", [10, 30, 60])
@pytest.mark.parametrize(("match", "is_rejected"), [(0.75, False), (0.25, True)])
def test_decision_time_is_independent_of_frame_rate(fps, match, is_rejected):
    monitor, observation = IdentityMonitor(), create_observation(match)
    monitor.apply_event(Event.REDETECTED)
    frame_count = 0
    while monitor.get_causes(observation.accepted) and not monitor.has_failed:
        result = monitor.verify_identity(observation, False, 1 / fps)
        frame_count += 1
    assert frame_count / fps == pytest.approx(0.38, abs=0.03)
    assert (result.event is Event.REJECTED) == (result.accepted is None) == is_rejected


@pytest.mark.parametrize(
    ("match", "at_edge", "is_occluded", "expected"),
    [
        (0.2, 0, False, ()),
        (0.6, 1, True, ()),
        (0.2, 1, False, ("identity",)),
        (0.2, 0, True, ("identity",)),
    ],
)
def test_continuous_track_is_tested_only_if_partly_hidden(match, at_edge, is_occluded, expected):
    monitor, observation = IdentityMonitor(), create_observation(match, at_edge)
    monitor.apply_event(monitor.verify_identity(observation, is_occluded, 0.1).event)
    assert monitor.get_causes(observation.accepted) == expected


def test_car_of_another_colour_that_enters_after_an_exit_is_not_trusted(tracker, scene):
    image, box = scene.render_image(0), scene.get_target_box(0)
    left, top, right, bottom = map(round, box.scale_size(1.2, 1.2).corners)
    target = image[top:bottom, left:right]
    background = cv2.resize(image[-130:, -230:], image.shape[1::-1])
    width, time_s = background.shape[1], 0.0

    def render_car(car, x):
        canvas = np.pad(background, ((0, 0), (0, 200), (0, 0)))
        canvas[top:bottom, x : x + right - left] = car
        return canvas[:, :width].copy(), box._replace(x=box.x + x - left)

    def drive_car(car, positions):
        nonlocal time_s
        for x in positions:
            time_s += 0.1
            frame, true_box = render_car(car, x)
            yield tracker.update(frame, time_s), true_box

    tracker.start(*render_car(target, width - 120), time_s)
    list(drive_car(target, range(width - 105, width + 15, 15)))
    entry = range(width - 15, width - 150, -15)
    for estimate, _ in drive_car(target[..., ::-1], entry):
        assert estimate.state is not State.TRACKING
    *_, (estimate, true_box) = drive_car(target, entry)
    assert estimate.box
    assert compute_iou(estimate.box, true_box) > 0.5
