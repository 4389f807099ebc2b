"""The clip generator, and the labels and templates derived from a clip."""

from itertools import islice

import numpy as np
import pytest
import torch
from training_data import write_config, write_files

from odonet_ros.geometry import Box
from odonet_ros.network.artifacts.architecture import SMALL
from odonet_ros.tracking import TrackingSettings
from odonet_ros.tracking.localisation.masks import create_initial_mask
from odonet_ros.training.clips import ClipDataset
from odonet_ros.training.compositing import CameraEffects
from odonet_ros.training.datasets import read_source
from odonet_ros.training.label_synthesis import BoxStyle, build_mask_label
from odonet_ros.training.rollout import build_first_masks
from odonet_ros.training.settings import read_settings


def test_clip_boxes_cover_the_target_and_corrupt_images_are_skipped(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(CameraEffects, "degrade_image", lambda _, rgb: rgb)  # it may invert colours
    write_files(tmp_path, {"i/b.png": "corrupt", "l/b.png": None})
    (source,) = read_settings(write_config(tmp_path)).sources
    clips = list(islice(ClipDataset([(source, read_source(source))], SMALL, [0]), 12))
    for first, *_ in clips:  # the box style may move the centre slightly
        np.testing.assert_allclose(Box(*first.box).centre, 0.5, atol=0.025)
    inner_boxes = [(x, Box(*x.box * 224).scale_size(0.7, 0.7)) for clip in clips for x in clip]
    is_white = [
        frame.crop[int(y) : int(y + h), int(x) : int(x + w)].mean() > 150
        for frame, (x, y, w, h) in inner_boxes
        if frame.is_visible
    ]
    assert np.mean(is_white) > 0.95
    assert caplog.text.count("b.png") == 1


def test_trimmed_box_excludes_a_thin_limb_and_the_mask_label_ignores_it():
    alpha = np.zeros((100, 100), np.float32)
    alpha[20:80, 40:60] = alpha[40:42, 60:90] = 1
    tight, trimmed = (BoxStyle(fraction, np.zeros(4)).compute_box(alpha) for fraction in (0, 0.06))
    assert tight == pytest.approx((0.4, 0.2, 0.5, 0.6))
    assert trimmed == pytest.approx((0.4, 0.2, 0.2, 0.6), abs=0.02)
    label = build_mask_label(alpha, trimmed, has_mask=True)
    assert (label[12, 12], label[2, 2]) == (1, 0)
    assert np.isnan(label[10, 20])


def test_batched_first_masks_match_the_tracker_on_single_blobs_and_an_empty_mask():
    logits = np.full((3, 56, 56), -3, np.float32)
    logits[0, 22:32, 18:38] = 2  # fills the box
    logits[1, 26:29, 26:29] = 2  # too small, so it is replaced by an ellipse, as the empty mask is
    box = Box(0.3, 0.37, 0.4, 0.23)
    expected = [create_initial_mask(mask, box, TrackingSettings().box_shade) for mask in logits]
    actual = build_first_masks(torch.from_numpy(logits), torch.tensor([box] * 3))
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert (actual[:, 27, 27] > 0).all()
    assert not actual[0].equal(actual[2])
