"""The loss functions of the network and of CARE's projection."""

import numpy as np
import torch
from conftest import GOLDEN

from odonet_ros.training.care import compute_episode_loss
from odonet_ros.training.losses import compute_paper_losses


def test_paper_losses_match_the_golden_values():
    golden = np.load(GOLDEN / "golden-geometry.npz")
    for index, expected in enumerate(golden["loss_terms"]):
        tensors = {
            name: torch.tensor(golden[f"loss_{name}"][index])
            for name in ("score_map", "delta", "offline_offset", "box", "true_box", "prompt_box")
        }
        centre, size = tensors["box"].split(2, 1)
        labels = {
            "box": tensors["true_box"],
            "prompt_box": tensors["prompt_box"],
            "is_visible": torch.ones(4, dtype=torch.bool),
        }
        terms = compute_paper_losses(tensors, torch.cat([centre - size / 2, size], 1), labels)
        np.testing.assert_allclose(list(terms.values()), expected, rtol=1e-5)


def test_episode_loss_gradient_amplifies_identity_channels_and_suppresses_noise():
    torch.manual_seed(0)
    identity, noise = torch.randn(8, 1, 1, 9, 4).repeat(1, 4, 12, 1, 1), torch.randn(8, 4, 12, 9, 8)
    identity[:, :, 3:] = noise[:, :, 3:, :, :4]
    pooled, gains = torch.cat([identity, 3 * noise[..., 4:]], -1), torch.ones(8, requires_grad=True)
    compute_episode_loss(pooled * gains, torch.tensor([1.0, 0.0])).backward()
    assert gains.grad[:4].max() < 0 < gains.grad[4:].min()
