"""The contrast stretch of thermal images depends on the scene alone."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as array_strategies
from image_messages import build_image_message

from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.io.bit_depth import convert_to_8bit
from odonet_ros.io.encodings import to_frame

OFFSET = 29_500


def to_thermal(bgr, size=(160, 120), offset=OFFSET, gain=2):
    grey = cv2.resize(cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY), size, interpolation=cv2.INTER_AREA)
    return offset + gain * grey.astype(np.uint16)


def pad_rows(image, top, bottom, word_count):
    """Add rows of zeros whose first `word_count` values are random."""
    rows = np.zeros((top + bottom, image.shape[1]), image.dtype)
    words = np.random.default_rng(0).integers(0, 60_000, rows.shape)
    rows[:, :word_count] = words[:, :word_count]
    padded = np.vstack([rows[:top], image, rows[top:]])
    return padded, np.s_[top : top + len(image)]


def add_bars(image):
    margin = len(image) // 4
    return np.pad(image, margin), (slice(margin, -margin),) * 2


def overwrite_pixels(image, mask, values):
    return np.where(mask, values, image).astype(image.dtype), ~mask


def add_dead_pixels(image):
    random = np.random.default_rng(0)
    mask = random.random(image.shape) < 0.01
    mask[:, 33] = mask[33] = True
    return overwrite_pixels(image, mask, random.choice([0, 65535, 9000, 51_000], image.shape))


def add_text(image):
    alpha, scale = np.zeros(image.shape, np.uint8), len(image) / 250
    for y in (len(image) // 6, len(image) * 9 // 10):
        cv2.putText(
            alpha, "MAX 36.6C 12:04", (5, y), 0, scale, 255, 1 + len(image) // 250, cv2.LINE_AA
        )
    return overwrite_pixels(image, alpha > 0, image + (65535 - image) * (alpha / 255))


def add_circular_mask(image):
    height, width = image.shape
    circle = cv2.circle(np.zeros_like(image), (width // 2, height // 2), width * 9 // 20, 1, -1)
    return overwrite_pixels(image, circle == 0, 0)


FAULTS = {
    "footer": lambda image: pad_rows(image, 0, 2, 40),
    "header": lambda image: pad_rows(image, 3, 0, 40),
    "dense_footer": lambda image: pad_rows(image, 0, 4, 640),
    "bars": add_bars,
    "dead_pixels": add_dead_pixels,
    "text": add_text,
    "circular_mask": add_circular_mask,
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("size", [(80, 60), (160, 120), (640, 512)])
@pytest.mark.parametrize(("offset", "gain"), [(OFFSET, 2), (1500, 12)])
def test_pixels_that_are_not_the_scene_do_not_change_the_stretch(flight, fault, size, offset, gain):
    # Equalised, so that the range does not depend on the few cars that a fault may hide.
    grey = cv2.equalizeHist(to_thermal(flight[0][0], size, 0, 1).astype(np.uint8))
    scene = offset + gain * grey.astype(np.uint16)
    image, scene_index = FAULTS[fault](scene)
    expected = convert_to_8bit(scene)[scene_index if image.shape == scene.shape else ...]
    assert cv2.absdiff(convert_to_8bit(image)[scene_index], expected).mean() < 6


def test_no_data_area_of_a_float_image_does_not_change_the_stretch(flight):
    scene = to_thermal(flight[0][0]).astype(np.float32) / 100 - 273
    for no_data in (-9999, np.finfo(np.float32).min, np.nan):
        image = np.pad(scene, ((0, 0), (0, 90)), constant_values=no_data)
        assert cv2.absdiff(convert_to_8bit(image)[:, :160], convert_to_8bit(scene)).mean() < 5


def test_hot_target_on_cold_water_is_not_saturated():
    image = np.random.default_rng(0).normal(OFFSET, 4, (120, 160)).astype(np.uint16)
    image[50:66, 70:82] += np.linspace(1000, 1500, 12).astype(np.uint16)
    target = convert_to_8bit(image)[58, 70:80]
    assert target[0] < 200
    assert (np.diff(target.astype(int)) > 0).all()


def test_rendered_image_keeps_all_of_its_constant_temperatures():
    image = np.full((120, 160), OFFSET, np.uint16)
    image[:40], image[60:66, 70:76] = OFFSET + 100, OFFSET + 300
    assert np.unique(convert_to_8bit(image)).tolist() == [0, 85, 255]


def test_colour_cast_of_a_bayer_mosaic_is_not_an_outlier():
    noise = np.random.default_rng(0).integers(0, 20, (120, 160))
    mosaic = (np.tile([[500, 2000], [2000, 3500]], (60, 80)) + noise).astype(np.uint16)
    bgr = to_frame(build_image_message(mosaic, "bayer_rggb16")).to_bgr()
    np.testing.assert_allclose(bgr.mean((0, 1)), (255, 128, 0), atol=3)


@given(
    array_strategies.arrays(
        st.sampled_from(["u2", "i2", "f4"]),
        st.tuples(st.integers(1, 12), st.integers(1, 12), st.sampled_from([1, 3])),
    )
)
def test_conversion_preserves_the_order_of_any_values(image):
    is_finite = np.isfinite(image).ravel()
    converted = convert_to_8bit(image).ravel()[is_finite].astype(int)
    assert (np.diff(converted[image.ravel()[is_finite].argsort()]) >= 0).all()


def test_telemetry_rows_do_not_change_the_track(tracker, flight):
    def track_clip(row_count):
        images = (pad_rows(to_thermal(bgr, (320, 180)), 0, row_count, 40)[0] for bgr in flight[0])
        first, *others = (to_frame(build_image_message(next(images), "mono16")) for _ in range(4))
        tracker.start(first, flight[1][0].scale_coordinates(0.5, 0.5))
        return [tracker.update(frame).box for frame in others]

    assert compute_iou(track_clip(0), track_clip(2)).min() > 0.9


def test_gain_is_steady_while_small_hot_targets_cross_the_sampling_grid(flight):
    scene = to_thermal(flight[0][0], (640, 360))
    contrasts = [convert_to_8bit(np.roll(scene, (i, 2 * i), (0, 1))).std() for i in range(20)]
    assert abs(np.diff(np.log(contrasts))).mean() < 0.1
