"""Bars and overlays do not change the estimate of the camera's motion."""

import cv2
import numpy as np
import pytest

from odonet_ros.geometry import Box
from odonet_ros.io import Frame
from odonet_ros.tracking.prediction.camera_motion import CameraMotionEstimator
from odonet_ros.tracking.prediction.scene_mask import find_scene_slices

TARGET = Box(310, 170, 20, 20)
NOISE = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(500, 900)), (0, 0), 4)
GROUND = (110 + 14 * NOISE / NOISE.std()).astype(np.uint8)


def draw_display(image):
    for y in range(20, 360, 50):
        for x in range(5, 640, 130):
            cv2.putText(image, "ALT 120", (x, y), 0, 0.55, 255, 2)


def draw_letterbox(image):
    image[:60] = image[-60:] = 16


def draw_pillarbox(image):
    image[:, :219] = image[:, -219:] = 0


def draw_bars_with_text(image):
    draw_pillarbox(image)
    cv2.putText(image, "REC 00:12", (20, 40), 0, 0.8, 255, 2)


def draw_telemetry_rows(image):
    image[-6:] = 0
    image[-6:, :160] = np.random.default_rng(0).integers(0, 256, (6, 160))


def draw_dead_pixels(image):
    image[np.random.default_rng(0).random(image.shape) < 0.001] = 255


def estimate_shifts(draw, steps):
    """Pan by each (x, y) step in pixels. Return the estimated shift at the target for each."""
    frames = []
    for x, y in (200, 130) - np.cumsum([(0, 0), *steps], axis=0):
        draw(image := GROUND[y : y + 360, x : x + 640].copy())
        frames.append(Frame.from_image(image))
    estimator = CameraMotionEstimator(frames[0])
    affines = [estimator.estimate_affine(frame, TARGET) for frame in frames[1:]]
    return np.array(affines) @ (*TARGET.centre, 1) - TARGET.centre


@pytest.mark.parametrize(
    "draw",
    [draw_letterbox, draw_pillarbox, draw_bars_with_text, draw_telemetry_rows, draw_dead_pixels],
)
def test_bars_and_dead_pixels_do_not_bias_a_slow_pan(draw):
    np.testing.assert_allclose(estimate_shifts(draw, [(2, 1)] * 2), [(2, 1)] * 2, atol=0.1)


def test_display_is_learnt_in_a_pan_and_remembered_in_a_hover():
    steps = [(7, 4)] * 7 + [(0, 0)] * 3 + [(-2, -1)] * 2
    errors_px = abs(estimate_shifts(draw_display, steps) - steps).max(1)
    assert errors_px[0] > 3  # at first, the display outvotes the ground
    assert errors_px[6:].max() < 0.5


def test_static_background_behind_a_large_moving_object_stays_static():
    frames = []
    for index in range(9):
        draw_display(image := GROUND[:360, :640].copy())
        image[240:] = GROUND[380:, 20 * index : 640 + 20 * index]
        frames.append(Frame.from_image(image))
    estimator = CameraMotionEstimator(frames[0])
    for frame in frames[1:]:
        shift_px = estimator.estimate_affine(frame, TARGET) @ (*TARGET.centre, 1) - TARGET.centre
        assert abs(shift_px).max() < 0.5


@pytest.mark.parametrize(
    "image",
    [
        np.zeros((1, 1), np.uint8),
        np.zeros((144, 256), np.uint8),
        np.pad(np.full((20, 20), 200, np.uint8), 60),  # one lit object at night
        GROUND[:144, :256] // 6,
    ],
)
def test_dark_scene_has_no_bars(image):
    assert image[find_scene_slices(image)].shape == image.shape
