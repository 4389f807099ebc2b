"""Boxes, crops and grid maps. The reference is the ODONet authors' implementation."""

import numpy as np
import pytest
import seeded_weights
from conftest import GOLDEN
from hypothesis import given
from hypothesis import strategies as st

from odonet_ros.geometry import Box, CropRegion
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.geometry.grid import compute_offset_field, create_hann_window
from odonet_ros.io import Frame

golden = np.load(GOLDEN / "golden-geometry.npz")
positions, sizes = st.floats(-500, 500), st.floats(1, 500)
boxes = st.builds(Box, positions, positions, sizes, sizes)


def test_crops_are_byte_identical_to_the_reference():
    frame = Frame.from_image(
        seeded_weights.image("geometry", 240, 320, (130, 90, 60, 50))[..., ::-1]
    )
    for index, (*numbers, factor, side) in enumerate(golden["crop_cases"].tolist()):
        box = Box(*numbers)
        region = CropRegion.from_box(box, factor * box.size)
        np.testing.assert_array_equal(
            frame.crop_rgb(region, int(side), (0, 0, 0)), golden[f"crop_{index}"]
        )
        np.testing.assert_allclose(
            region.to_centred_crop(box, side), golden["crop_box"][index], atol=1e-6
        )


@pytest.mark.parametrize("grid_size", [14, 24])
def test_grid_maps_match_the_reference(grid_size):
    pairs = zip(golden["field_from"], golden["field_to"], strict=True)
    fields = [
        compute_offset_field(Box(*source), Box(*destination), grid_size)
        for source, destination in pairs
    ]
    np.testing.assert_allclose(fields, golden[f"field_{grid_size}"], atol=1e-5)
    np.testing.assert_allclose(
        create_hann_window(grid_size), golden[f"hann_{grid_size}"], atol=1e-6
    )


@pytest.mark.parametrize("grid_size", [14, 24])
def test_box_masks_match_the_reference(grid_size):
    torch = pytest.importorskip("torch")
    from odonet_ros.network.layers import compute_box_coverage

    masks = golden[f"mask_{grid_size * 8}"]
    fractions = compute_box_coverage(torch.tensor(golden["mask_boxes"]).float(), grid_size * 8)
    np.testing.assert_array_equal(fractions.reshape(masks.shape), masks)


def test_clamping_matches_the_reference():
    clipped = [Box(*box).clamp_to_image(320, 240, 10) for box in golden["map_unclipped"]]
    np.testing.assert_allclose(clipped, golden["map_clipped"], atol=1e-3)


@given(boxes, boxes)
def test_box_round_trips_through_crop_coordinates(box, reference_box):
    region = CropRegion.from_box(reference_box, 4 * reference_box.size)
    assert region.to_image(region.to_crop(box)) == pytest.approx(box, abs=1e-6)


@given(boxes, boxes)
def test_iou_is_symmetric_and_between_0_and_1(first, second):
    assert 0 <= compute_iou(first, second) == compute_iou(second, first) <= 1
    assert compute_iou(first, first) == pytest.approx(1)


@pytest.mark.parametrize("text", ["1,2,3.5,4", "1 2 3.5 4", "[1, 2, 3.5, 4]", " (1;2;3.5;4) "])
def test_box_text_is_parsed_with_common_delimiters(text):
    assert Box.parse_xywh(text) == (1, 2, 3.5, 4)
