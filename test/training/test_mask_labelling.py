"""Labelling masks with SAM 2.1."""

import cv2
import numpy as np
import pytest
import torch
from transformers import Sam2VideoConfig

from odonet_ros.network.artifacts import SAM_TINY
from odonet_ros.training.datasets import read_source
from odonet_ros.training.mask_labelling import _is_foreground, _resize_mask, _write_mask, main
from odonet_ros.training.settings import Source


def test_resize_mask_scales_to_the_image_and_drops_small_blobs():
    logits = torch.full((20, 20), -1.0)
    logits[2:8, 2:8] = logits[12:16, 12:16] = logits[17:19, 2:4] = 1  # 36, 16 and 4 pixels
    mask = _resize_mask(logits, np.zeros((40, 80, 3), np.uint8))
    assert (mask.shape, mask.dtype) == ((40, 80), bool)
    assert [mask[10, 20], mask[28, 56], mask[36, 12], mask[0, 0]] == [True, True, False, False]


def test_resize_mask_returns_an_empty_mask_for_negative_logits():
    assert not _resize_mask(-torch.ones(8, 8), np.zeros((16, 16, 3), np.uint8)).any()


@pytest.mark.parametrize(
    ("region", "expected"),
    [
        pytest.param(np.s_[30:70, 30:70], True, id="central"),
        pytest.param(np.s_[30:, 30:70], True, id="touches-border"),
        pytest.param(np.s_[40:60, 40:60], False, id="too-small"),
        pytest.param(np.s_[:30], False, id="spans-border"),
    ],
)
def test_foreground_is_large_and_mostly_off_the_border(region, expected):
    mask = np.zeros((100, 100), bool)
    mask[region] = True
    assert _is_foreground(mask) is expected


def test_written_id_map_is_read_as_one_track_per_object(tmp_path):
    id_map = np.zeros((40, 40), np.uint8)
    id_map[5:15, 5:20], id_map[25:35, 20:30] = 1, 2
    cv2.imwrite(str(tmp_path / "a.jpg"), np.zeros_like(id_map))
    _write_mask(tmp_path / "masks", tmp_path / "a.jpg", id_map)
    tracks = read_source(Source(format="masks", images=tmp_path, labels=tmp_path / "masks"))
    assert [annotation.box for (annotation,) in tracks] == [(5, 5, 15, 10), (20, 25, 10, 10)]


def test_labeller_segments_a_still_and_skips_empty_and_static_clips(tmp_path):
    model, images, masks = tmp_path / "sam", tmp_path / "images", tmp_path / "masks"
    Sam2VideoConfig().save_pretrained(model)  # the defaults describe the tiny model
    (model / SAM_TINY.file).symlink_to(SAM_TINY.fetch_file())
    expected = cv2.ellipse(np.zeros((120, 160), np.uint8), (80, 62), (40, 30), 0, 0, 360, 1, -1) > 0
    image = np.where(expected[..., None], np.uint8([40, 40, 220]), np.uint8([110, 140, 100]))
    (images / "empty").mkdir(parents=True)
    (images / "static").mkdir()
    for name in ("still.png", "static/1.png", "static/2.png"):
        cv2.imwrite(str(images / name), image)

    main(images, masks, str(model))

    assert list(masks.iterdir()) == [masks / "still.png"]
    mask = cv2.imread(str(masks / "still.png"), cv2.IMREAD_GRAYSCALE) == 1
    assert (mask & expected).sum() / (mask | expected).sum() > 0.9
