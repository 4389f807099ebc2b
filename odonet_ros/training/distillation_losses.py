"""The losses between a student's outputs and its teacher's."""

import torch
from torch import Tensor
from torch.nn import functional

from odonet_ros.network.layers import Outputs

# At equal weights, the outputs' gradients are ten times those of these denser, less noisy terms.
_FEATURE_WEIGHTS = {
    "features": 30,
    "detail_8": 5,
    "detail_4": 5,
    "template": 2,
    "matched": 10,
    "image": 5,
    "mask_tokens": 0.5,
}
_L1_WEIGHTS = {"qualities": 2, "delta": 2, "offline_offset": 2}


def compute_tracking_losses(output: Outputs, target: Outputs, feature_weight: Tensor) -> Outputs:
    """Return the search frames' weighted terms. `feature_weight` scales the intermediate ones."""
    terms = {
        name: weight * feature_weight * _compute_relative_mse(output[name], target[name])
        for name, weight in _FEATURE_WEIGHTS.items()
    }
    for name, weight in _L1_WEIGHTS.items():
        terms[name] = weight * functional.l1_loss(output[name], target[name])
    score, target_score = output["score_map"], target["score_map"]
    divergence = torch.xlogy(target_score, target_score / score) + torch.xlogy(
        1 - target_score, (1 - target_score) / (1 - score)
    )
    cell_weights = (target_score.square() / target_score.square().sum())[:, None]
    size_error = (output["size_map"].log() - target["size_map"].log()).abs()
    offset_error = (output["offset_map"] - target["offset_map"]).abs()
    return terms | {
        "masks": 2 * _compute_mask_loss(output["masks"], target["masks"]),
        "best_mask": _compute_mask_loss(output["mask"], target["mask"]),
        "teacher_presence": functional.binary_cross_entropy_with_logits(
            output["presence_logit"], target["presence"]
        ),
        "score_map": 0.5 * divergence.sum((1, 2)).mean(),
        "size_map": 3 * (cell_weights * size_error).sum(),
        "offset_map": (cell_weights * offset_error).sum(),
    }


def compute_prompt_losses(output: Outputs, target: Outputs) -> Outputs:
    """Return the weighted terms for the first frames' box and point prompts."""
    tokens = (functional.normalize(x["mask_token"].float(), dim=-1) for x in (output, target))
    return {
        "box_token": torch.sub(*tokens).square().sum(-1).mean(),
        "box_mask": 0.5 * _compute_mask_loss(output["mask"], target["mask"]),
        "picked_masks": 0.3 * _compute_mask_loss(output["picked_masks"], target["picked_masks"]),
        "picked_qualities": 0.5
        * functional.l1_loss(output["picked_qualities"], target["picked_qualities"]),
    }


def _compute_relative_mse(output: Tensor, target: Tensor) -> Tensor:
    """Return the mean squared error divided by the target's mean per-channel variance."""
    target = target.float()
    variance = target.flatten(0, -2).var(0, correction=0).mean() + 1e-8
    return functional.mse_loss(output.float(), target) / variance


def _compute_mask_loss(logits: Tensor, target_logits: Tensor) -> Tensor:
    """Return binary cross-entropy plus a Dice loss that is 0 at the teacher's probabilities."""
    probability, target = logits.sigmoid(), target_logits.sigmoid()
    error = (probability - target).square().sum((-2, -1))
    dice = error / ((probability.square() + target.square()).sum((-2, -1)) + 16)
    return 5 * functional.binary_cross_entropy_with_logits(logits, target) + dice.mean()
