"""Bearings from calibrations. The reference is OpenCV's projection."""

import math
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from odonet_ros.errors import InputError
from odonet_ros.geometry.camera import Camera

RATIONAL = [0.3, -0.04, -5e-5, -2e-5, -0.001, 0.65, -0.01, -0.01]
THIN_PRISM = [0.004, -0.001, -0.003, 0.002]


def build_camera_info(model="plumb_bob", d=(), **overrides):
    fields = {
        "k": (500, 0, 319.5, 0, 510, 239.5, 0, 0, 1),
        "p": (0,) * 12,
        "roi": SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0),
        "binning_x": 0,
        "binning_y": 0,
    }
    return SimpleNamespace(width=640, height=480, d=d, distortion_model=model, **fields | overrides)


def project_ray(info, ray):
    """Return the pixel in the full image, with centres at half-integers."""
    project = (cv2.fisheye if info.distortion_model == "equidistant" else cv2).projectPoints
    matrix, zeros = np.reshape(info.k, (3, 3)).astype(float), np.zeros(3)
    return project(np.array([[ray]], float), zeros, zeros, matrix, np.array(info.d))[0][0, 0] + 0.5


def assert_bearing(info, pixel, image_size, ray):
    bearing = Camera.from_info(info, rectified=False).compute_bearing(pixel, image_size)
    np.testing.assert_allclose(bearing, ray / np.linalg.norm(ray), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "d"),
    [
        ("plumb_bob", [-0.3, 0.1, 0.002, -0.003]),
        ("plumb_bob", [-0.3, 0.1, 0.002, -0.003, 0.01]),
        ("plumb_bob", RATIONAL),
        ("rational_polynomial", [0.5, -0.1, 0.001, 0.002, 0.01, 0.8, -0.05, 0.02]),
        ("rational_polynomial", RATIONAL + THIN_PRISM),
        ("rational_polynomial", [*RATIONAL, 0, 0, 0, 0, 2e-4, -5e-4]),
        ("rational_polynomial", [*RATIONAL, *THIN_PRISM, 0.15, -0.2]),
        ("equidistant", [-0.05, 0.01, -0.003, 0.001]),
    ],
)
@given(x=st.floats(-0.6, 0.6), y=st.floats(-0.45, 0.45))
def test_bearing_inverts_opencv_projection(model, d, x, y):
    info, ray = build_camera_info(model, d), np.array([x, y, 1])
    assert_bearing(info, project_ray(info, ray), (640, 480), ray)
    assert_bearing(info, project_ray(info, ray) / 2, (320, 240), ray)


def test_pixel_whose_radius_exceeds_the_fold_of_a_pincushion_model_has_a_bearing():
    info, ray = build_camera_info(d=[1.0, -1.0, 0, 0]), np.array([0.85, 0, 1])  # folds at 0.92
    assert_bearing(info, project_ray(info, ray), (640, 480), ray)


@pytest.mark.parametrize("x", [700, 900, 5000])
def test_pixel_outside_the_range_of_a_barrel_model_has_no_bearing(x):
    camera = Camera.from_info(build_camera_info(d=[-0.3, 0, 0, 0]), rectified=False)
    assert camera.compute_bearing((x, 240), (640, 480)) is None


def test_fisheye_bearing_may_point_behind_the_camera():
    info = build_camera_info("equidistant", k=(160, 0, 319.5, 0, 160, 239.5, 0, 0, 1))
    assert_bearing(info, (608, 240), (640, 480), np.array([math.sin(1.8), 0, math.cos(1.8)]))


@pytest.mark.parametrize(
    ("binning", "image_size", "scale"),
    [
        ((1, 2), (640, 240), (1, 2)),
        ((4, 1), (160, 480), (4, 1)),
        ((3, 7), (213, 68), (3, 7)),  # partial bins are dropped
        ((1, 2), (320, 120), (2, 4)),  # binned, then scaled
        ((1, 2), (640, 480), (1, 1)),  # the calibration already includes the binning
        ((0, 0), (640, 482), (1, 1)),  # telemetry rows
        ((4, 4), (160, 123), (4, 4)),
    ],
)
def test_binning_and_appended_rows_do_not_change_the_bearing(binning, image_size, scale):
    info = build_camera_info(d=RATIONAL, binning_x=binning[0], binning_y=binning[1])
    ray = np.array([0.4, 0.3, 1])
    assert_bearing(info, project_ray(info, ray) / scale, image_size, ray)


def test_region_of_interest_is_applied_before_binning():
    roi = SimpleNamespace(x_offset=100, y_offset=60, width=400, height=300)
    info, ray = build_camera_info(d=RATIONAL, roi=roi, binning_y=2), np.array([0.2, -0.1, 1])
    assert_bearing(info, (project_ray(info, ray) - (100, 60)) / (1, 2), (400, 150), ray)


@given(x=st.floats(0, 1), y=st.floats(0, 1))
def test_anamorphic_image_has_the_bearings_of_its_square_pixel_original(x, y):
    square = Camera.from_field_of_view(90, 1280, 720)
    anamorphic = Camera.from_field_of_view(90, 720, 576, pixel_aspect_ratio=64 / 45)
    np.testing.assert_allclose(
        anamorphic.compute_bearing((720 * x, 576 * y), (720, 576)),
        square.compute_bearing((1280 * x, 720 * y), (1280, 720)),
        atol=1e-9,
    )


@pytest.mark.parametrize("ratio", [0, -1, math.nan, math.inf])
def test_invalid_pixel_aspect_ratio_is_rejected(ratio):
    with pytest.raises(InputError, match=f"pixel_aspect_ratio must be .*; got {ratio}"):
        Camera.from_field_of_view(90, 720, 576, pixel_aspect_ratio=ratio)


def test_invalid_calibration_or_aspect_ratio_gives_no_bearing():
    with pytest.raises(InputError, match="no calibration"):
        Camera.from_info(build_camera_info(k=(0,) * 9), rectified=False)
    with pytest.raises(InputError, match="unsupported distortion model 'other'"):
        Camera.from_info(build_camera_info("other", [0.1]), rectified=False)
    with pytest.raises(InputError, match="model 'equidistant' with 5 coefficients"):
        Camera.from_info(build_camera_info("equidistant", [0.1] * 5), rectified=False)
    camera = Camera.from_info(build_camera_info(), rectified=False)
    assert camera.compute_bearing((9, 9), (640, 360)) is None


def test_projection_matrix_is_used_when_camera_matrix_is_empty():
    info = build_camera_info(k=(0,) * 9, p=(100, 0, 319.5, 0, 0, 100, 239.5, 0, 0, 0, 1, 0))
    assert_bearing(info, (420, 240), (640, 480), np.array([1, 0, 1]))
