"""CARE's regressor, descriptors, samples and sample memory."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.linalg import lsqr

from odonet_ros.geometry import Box
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.tracking import TrackingSettings
from odonet_ros.tracking.verification.care import features, ridge, samples
from odonet_ros.tracking.verification.care.sample_memory import Keyframe, SampleMemory

CENTRE_BOX = Box.from_centre(0.5, 0.5, 0.25, 0.25)


@given(st.integers(1, 30), st.integers(1, 30), st.floats(0.01, 10), st.integers(0, 99))
def test_primal_and_dual_solutions_agree_with_scipy(count, width, penalty, seed):
    random = np.random.default_rng(seed)
    rows, labels = random.normal(size=(count, width)), random.integers(0, 2, count).astype(float)
    sample_weights = random.uniform(0.5, 3, count)
    weighted = rows * sample_weights[:, None], labels * sample_weights
    expected = lsqr(*weighted, damp=penalty**0.5, atol=1e-14, btol=1e-14, iter_lim=9999)[0]
    for actual in (
        ridge.solve_primal(*weighted, penalty),
        ridge.solve_dual(*weighted, penalty),
        ridge.solve_ridge(rows, labels, penalty, sample_weights),
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-8)


def test_sample_weights_grow_with_residuals_and_stay_positive():
    assert ridge.compute_sample_weights(np.array([0, 1, -2.0])).tolist() == [0.5, 1, 1.5]
    assert ridge.compute_sample_weights(np.zeros(2)).tolist() == [0.5, 0.5]


def test_pooling_a_ramp_gives_the_bin_centres():
    ramp = (np.indices((14, 14))[::-1].reshape(2, -1).T + 0.5) / 14
    pooled = features.pool_boxes(ramp, [Box(0.2, 0.4, 0.15, 0.21)])[0]
    expected = [(x, y) for y in (0.435, 0.505, 0.575) for x in (0.225, 0.275, 0.325)]
    np.testing.assert_allclose(pooled, expected, atol=1e-6)


@given(st.builds(Box.from_centre, *[st.floats(0, 1)] * 2, *[st.floats(0.01, 0.9)] * 2))
def test_samples_respect_their_iou_limits(box):
    random = np.random.default_rng(0)
    assert compute_iou(samples.draw_positives(box, 9, random), box).min() >= 0.7
    assert (compute_iou(samples.draw_negatives(box, 9, random), box) <= 0.5).all()
    assert len(samples.create_search_grid(box)) == 512


def test_sample_memory_is_bounded_and_keeps_the_first_and_newest_keyframes():
    embedding = np.random.default_rng(0).normal(size=(196, 8)).astype(np.float32)
    keyframes = [Keyframe(time / 5, CENTRE_BOX, None, CENTRE_BOX, None) for time in range(500)]
    memory = SampleMemory(TrackingSettings(care_views=8), keyframes[0], embedding)
    for keyframe in keyframes[1:]:
        memory.add_keyframe(keyframe, embedding, [])
    times = [keyframe.time_s for keyframe in memory.keyframes]
    assert (len(times), times[0], times[-1]) == (8, 0, 99.8)
    assert times[1] < 80 < times[-3]
    target_score, other_score = memory.score_boxes(embedding, [CENTRE_BOX, Box(0, 0, 0.25, 0.25)])
    assert target_score > 0.8 > 0.3 > other_score
