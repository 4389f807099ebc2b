"""Occlusion detection, and the separation of a reappearing target from its distractors."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from odonet_ros.following.follower import Follower
from odonet_ros.following.settings import FollowerSettings
from odonet_ros.geometry import Box
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.io import Frame
from odonet_ros.simulation.closed_loop import simulate_flight
from odonet_ros.simulation.perception import TrackerPerception
from odonet_ros.simulation.scenario import Scenario
from odonet_ros.simulation.world import World
from odonet_ros.tracking.prediction.camera_motion import CameraMotionEstimator
from odonet_ros.tracking.prediction.occlusion import GateResult, Occlusion, Trajectory

IMAGE_SIZE, IDENTITY = (640, 480), np.eye(3)


def create_trajectory(occluder_x, oscillation_px=0):
    """A 40 px target whose front reaches x = 220 at 2 s. It is occluded beyond `occluder_x`."""
    trajectory = Trajectory()
    for time_s in np.arange(27) / 10:
        front, top = 220 + 50 * (time_s - 2), 180 + oscillation_px * np.sin(6 * time_s)
        trajectory.apply_warp(IDENTITY[:2])
        trajectory.add_box(
            time_s, Box.from_corners(front - 40, top, min(front, occluder_x), top + 40)
        )
    return trajectory


def advance_time(occlusion, duration_s):
    return all(occlusion.advance_frame(IDENTITY, 0.1) for _ in range(round(duration_s * 10)))


def create_box(x, y=200):
    return Box.from_centre(x, y, 40, 40)


@pytest.fixture
def occlusion():
    return create_trajectory(occluder_x=220).detect_occlusion(IMAGE_SIZE)


def test_prediction_uses_the_speed_of_the_target_not_of_its_shrinking_box(occlusion):
    assert occlusion.expected_box == pytest.approx(create_box(230))
    advance_time(occlusion, 0.2)
    assert occlusion.expected_box.centre == pytest.approx((240, 200), abs=1)


def test_prediction_follows_camera_motion(occlusion):
    occlusion.advance_frame(np.array([[1, 0, 0], [0, 1, 70], [0, 0, 1.0]]), 0.1)
    assert occlusion.expected_box.centre == pytest.approx((235, 270), abs=0.2)


def test_complete_box_or_one_truncated_by_the_border_is_not_an_occlusion():
    assert create_trajectory(occluder_x=999).detect_occlusion(IMAGE_SIZE) is None
    assert create_trajectory(occluder_x=220).detect_occlusion((220, 480)) is None


def test_shrinking_box_on_an_irregular_path_is_not_an_occlusion():
    assert create_trajectory(occluder_x=220, oscillation_px=3).detect_occlusion(IMAGE_SIZE)
    assert create_trajectory(occluder_x=220, oscillation_px=25).detect_occlusion(IMAGE_SIZE) is None


def test_occlusion_expires_after_four_seconds_or_without_camera_motion(occlusion):
    assert not occlusion.advance_frame(None, 0.1)
    assert advance_time(occlusion, 3.8)
    assert not advance_time(occlusion, 0.2)


def test_gate_rejects_distractor_approaching_occluder(occlusion):
    for x in range(120, 215, 5):
        assert occlusion.gate_candidate(create_box(x)) is GateResult.DISTRACTOR
        advance_time(occlusion, 0.1)
    assert occlusion.gate_candidate(occlusion.expected_box) is GateResult.CONSISTENT


@pytest.mark.parametrize(
    ("step_px", "expected"), [(6, GateResult.CONSISTENT), (-6, GateResult.DISTRACTOR)]
)
def test_candidate_outside_the_gate_must_move_away_from_the_occluder(occlusion, step_px, expected):
    advance_time(occlusion, 2)
    results = [
        advance_time(occlusion, 0.1)
        and occlusion.gate_candidate(create_box(320 + i * step_px, 260))
        for i in range(4)
    ]
    assert (results[0], results[-1]) == (GateResult.UNCONFIRMED, expected)


def test_gate_accepts_a_reversal_without_distractors(occlusion):
    advance_time(occlusion, 2)
    assert occlusion.gate_candidate(create_box(210)) is GateResult.CONSISTENT


def test_gate_has_a_minimum_size_for_small_targets():
    occlusion = Occlusion(Box.from_centre(200, 200, 17, 11), np.array([0, 5.0]))
    assert occlusion.gate_candidate(Box.from_centre(219, 200, 25, 14)) is GateResult.CONSISTENT
    assert occlusion.gate_candidate(Box.from_centre(260, 200, 17, 11)) is GateResult.DISTRACTOR


def test_homography_is_accurate_in_the_corners_of_a_tilted_image():
    image, tilt = World(0).render_image(), np.array([[1, 0.02, -5], [0, 1.03, 6], [0, 8e-5, 1]])
    estimator = CameraMotionEstimator(Frame.from_image(image))
    estimator.estimate_affine(
        Frame.from_image(cv2.warpPerspective(image, tilt, IMAGE_SIZE)), create_box(320)
    )
    points = np.array([[(40.0, 40), (320, 240), (600, 440)]])
    measured = cv2.perspectiveTransform(points, estimator.estimate_homography())
    assert measured == pytest.approx(cv2.perspectiveTransform(points, tilt), abs=1)


def test_closed_loop_redetects_the_occluded_target_and_not_its_distractor(tracker):
    world = World(replace(Scenario.from_seed(0), cover_at_s=3.0, cover_s=1.6))
    follower = Follower(FollowerSettings.from_values(world.get_follower_settings()))
    flight = [
        step
        for step in simulate_flight(world, follower, TrackerPerception(tracker), 6.5)
        if step.estimate
    ]
    loss_index = next(index for index, step in enumerate(flight) if not step.estimate.box)
    redetections = [step for step in flight[loss_index:] if step.estimate.box]
    assert world.scenario.twin
    assert redetections[0].time_s > flight[loss_index].time_s + 0.8
    assert all(
        compute_iou(step.estimate.box, step.true_box) > 0.3
        for step in redetections
        if step.true_box
    )
    assert not flight[-1].decision.holding
