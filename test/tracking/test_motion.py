"""Camera motion, the Kalman filter, the frame clock and angular rates."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from odonet_ros.errors import InputError
from odonet_ros.evaluation.datasets import find_sequences
from odonet_ros.evaluation.scenarios import CameraRotation
from odonet_ros.geometry import Box
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.geometry.camera import Camera
from odonet_ros.io import Frame
from odonet_ros.tracking.prediction.camera_motion import CameraMotionEstimator
from odonet_ros.tracking.prediction.frame_clock import FrameClock
from odonet_ros.tracking.prediction.kalman_filter import KalmanFilter


def test_static_target_has_little_own_velocity_under_camera_rotation(tracker, sequence):
    first, *rest = CameraRotation().generate_samples(*find_sequences([sequence]))
    tracker.start(first.image.frame, first.ground_truth, 0)
    motions = [tracker.update(sample.image.frame, sample.image.stamp).motion for sample in rest][
        15:
    ]
    own = np.mean([math.hypot(*motion.own_velocity_px_s) for motion in motions])
    camera = np.mean([math.hypot(*motion.camera_velocity_px_s) for motion in motions])
    assert camera > 80
    assert own < 0.1 * camera


def test_camera_motion_beyond_the_search_region_does_not_lose_the_target(tracker, flight):
    image, box = flight[0][0], flight[1][0]
    tracker.start(image, box)
    shift = round(2.5 * box.size)
    estimate = tracker.update(np.roll(image, shift, axis=1))
    assert compute_iou(estimate.box, box._replace(x=box.x + shift)) > 0.7
    assert estimate.motion.camera_velocity_px_s == pytest.approx((30 * shift, 0), abs=30)


def test_angular_rate_is_velocity_over_focal_length(tracker, flight, monkeypatch):
    monkeypatch.setattr(tracker, "camera", Camera.from_field_of_view(90, 640, 360))
    image, box = flight[0][0], flight[1][0]
    shift = round(320 - box.centre[0]), round(180 - box.centre[1])
    tracker.start(np.roll(image, shift, (1, 0)), Box.from_centre(320, 180, box.w, box.h), 0)
    estimate = tracker.update(np.roll(image, np.add(shift, (8, 4)), (1, 0)), 0.1)
    assert estimate.bearing == pytest.approx((8 / 320, 4 / 320, 1), abs=0.01)
    assert estimate.motion.angular_rate_rad_s == pytest.approx((-40 / 320, 80 / 320, 0), abs=0.04)


def test_textureless_image_gives_no_camera_motion():
    sky = Frame(np.full((360, 640, 3), 200, np.uint8))
    assert CameraMotionEstimator(sky).estimate_affine(sky, Box(9, 9, 9, 9)) is None


def test_kalman_filter_estimates_velocity_scale_rate_and_variance():
    random, errors = np.random.default_rng(0), []
    kalman_filter = KalmanFilter(Box.from_centre(0, 0, 40, 40))
    for time in np.arange(1, 300) / 30:
        # Camera motion is known for half of the time, and the total velocity must not jump.
        kalman_filter.predict_state(
            np.array([[1, 0, -2.0], [0, 1, 0]]) if time % 2 < 1 else None, 1 / 30, False
        )
        side = 40 * math.exp(0.1 * time)
        kalman_filter.correct_state(
            Box.from_centre(*np.array([90, -30]) * time + random.normal(0, 1, 2), side, side)
        )
        motion = kalman_filter.get_motion((0, 0))
        errors.append(np.subtract(motion.velocity_px_s, (90, -30)) / np.sqrt(motion.variance[:2]))
    assert motion.scale_rate_hz == pytest.approx(0.1, abs=0.01)
    assert abs(np.array(errors[30:])).max() < 3


@given(st.lists(st.none() | st.floats(-1e10, 1e10), min_size=1))
def test_any_stamps_give_positive_bounded_steps(stamps):
    clock = FrameClock(stamps[0], fps=30)
    assert all(0 < clock.advance_to(stamp)[0] <= 2 for stamp in stamps)


def test_nan_stamp_is_rejected(tracker, flight):
    with pytest.raises(InputError, match="stamp must be a finite time in seconds; got nan"):
        tracker.update(flight[0][0], math.nan)
