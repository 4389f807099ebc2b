"""The paper's six losses and SAM's mask losses. Boxes are (x, y, w, h) in crop fractions."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from odonet_ros.geometry import Box
from odonet_ros.geometry.grid import compute_offset_field
from odonet_ros.network.layers import Outputs
from odonet_ros.training.rollout import Batch

LOSS_WEIGHTS = {
    "focal": 1.0,
    "box_l1": 5.0,
    "giou": 2.0,
    "motion": 1.0,
    "offset_l1": 1.0,
    "offset_cosine": 1.0,
}
_FOCAL_MASK_WEIGHT = 20  # large, because a target covers only a few per cent of its crop


def sum_losses(losses: Outputs) -> Tensor:
    """Return the sum weighted by `LOSS_WEIGHTS`, in which unlisted terms have weight 1."""
    return torch.stack([LOSS_WEIGHTS.get(name, 1) * loss for name, loss in losses.items()]).sum()


def decode_peak_box(outputs: Outputs, near: Tensor | None = None) -> Tensor:
    """Return the box at the score map's peak.

    `near` restricts the peak to the cells around that box's centre, which excludes distractors.
    """
    score, cells = outputs["score_map"], outputs["score_map"].shape[-1]
    if near is not None:
        index = torch.arange(cells, device=score.device)
        x, y = ((_convert_to_centre_size(near)[:, :2, None] * cells - index).abs() < 1.5).unbind(1)
        score = score * x[:, None] * y[..., None]
    peak = score.flatten(1).argmax(1)
    size, offset = (
        outputs[name].flatten(2).take_along_dim(peak[:, None, None], 2)[..., 0]
        for name in ("size_map", "offset_map")
    )
    centre = (torch.stack([peak % cells, peak // cells], 1) + offset) / cells
    return torch.cat([centre - size / 2, size], 1)


def compute_paper_losses(outputs: Outputs, box: Tensor, search: Batch) -> Outputs:
    """Return the six unweighted terms, for the predicted `box` and the `search` frames' labels."""
    offline, cells = outputs["offline_offset"], outputs["score_map"].shape[-1]
    pairs = zip(search["prompt_box"].tolist(), search["box"].tolist(), strict=True)
    fields = [compute_offset_field(Box(*start), Box(*end), cells) for start, end in pairs]
    field = torch.from_numpy(np.stack(fields)).to(offline.device)
    is_active = field.ne(0).any(-1) & search["is_visible"][:, None, None]
    # `eps` bounds the gradient in the first step, when all offsets are zero.
    cosine = functional.cosine_similarity(offline, field, dim=-1, eps=1e-3)
    return compute_box_losses(outputs, box, search) | {
        "offset_l1": _compute_masked_mean((offline - field).abs().sum(-1), is_active),
        "offset_cosine": _compute_masked_mean(1 - cosine, is_active),
    }


def compute_box_losses(outputs: Outputs, box: Tensor, search: Batch) -> Outputs:
    """Return the four terms that need no host access. Only `focal` counts an invisible target."""
    score, cells = outputs["score_map"], outputs["score_map"].shape[-1]
    true_box, is_visible = search["box"], search["is_visible"]
    heat_map = build_heat_map(true_box, cells) * is_visible[:, None, None]
    is_peak, positive = heat_map == 1, (1 - score) ** 2 * score.log()
    negative = (1 - heat_map) ** 4 * score**2 * (1 - score).log()
    corners, true_corners = _convert_to_corners(box), _convert_to_corners(true_box).clamp(0, 1)
    motion = _convert_to_centre_size(true_box) - _convert_to_centre_size(search["prompt_box"])
    return {
        "focal": -torch.where(is_peak, positive, negative).sum() / is_peak.sum().clamp(min=1),
        "box_l1": _compute_masked_mean((corners - true_corners).abs().mean(1), is_visible),
        "giou": _compute_masked_mean(1 - _compute_giou(corners, true_corners), is_visible),
        "motion": _compute_masked_mean((outputs["delta"] - motion).abs().mean(1), is_visible),
    }


def build_heat_map(box: Tensor, cells: int) -> Tensor:
    """Return `(batch, cells, cells)` Gaussians, exactly 1 at the cell nearest each box's centre."""
    x, y, w, h = (_convert_to_centre_size(box) * cells).T[..., None, None]
    radius = (((1.96 * (w + h) ** 2 + 3.36 * w * h).sqrt() - 1.4 * (w + h)) / 2).floor()
    index = torch.arange(cells, device=box.device)
    dx, dy = index - x.round(), index[:, None] - y.round()
    gaussian = torch.exp(-(dx**2 + dy**2) / (2 * ((2 * radius + 1) / 6) ** 2))
    return gaussian * (dx.abs() <= radius) * (dy.abs() <= radius)


def _compute_giou(first: Tensor, second: Tensor) -> Tensor:
    def compute_area(low: Tensor, high: Tensor) -> Tensor:
        width, height = (high - low).clamp(min=0).unbind(1)
        return width * height  # the gradient of `prod` reads values on the host

    low, high = torch.minimum(first, second), torch.maximum(first, second)
    intersection = compute_area(high[:, :2], low[:, 2:])
    hull = compute_area(low[:, :2], high[:, 2:])
    union = compute_area(*first.split(2, 1)) + compute_area(*second.split(2, 1)) - intersection
    return intersection / union - (hull - union) / hull


def _convert_to_corners(box: Tensor) -> Tensor:
    return torch.cat([box[:, :2], box[:, :2] + box[:, 2:]], 1)


def _convert_to_centre_size(box: Tensor) -> Tensor:
    return torch.cat([box[:, :2] + box[:, 2:] / 2, box[:, 2:]], 1)


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / (mask.sum() + 1e-6)


def compute_mask_losses(
    prompt_outputs: Outputs, first: Batch, search_outputs: Outputs, search: Batch
) -> Outputs:
    """Return SAM's own losses, which preserve its masks and scores while adapters are trained."""
    candidates = search_outputs["masks"], search_outputs["qualities"]
    mask, quality = _compute_candidate_losses(*candidates, search)
    box_loss, _ = _compare_masks(prompt_outputs["mask"][:, None], first["mask"])
    click_candidates = prompt_outputs["picked_masks"], prompt_outputs["picked_qualities"]
    presence = search_outputs["presence"].clamp(1e-5, 1 - 1e-5)
    return {
        "mask": mask,
        "quality": quality,
        "presence": functional.binary_cross_entropy(presence, search["is_visible"].float()),
        "prompts": (box_loss.mean() + sum(_compute_candidate_losses(*click_candidates, first))) / 2,
    }


def _compute_candidate_losses(
    masks: Tensor, qualities: Tensor, labels: Batch
) -> tuple[Tensor, Tensor]:
    """Return the mask loss of the best candidate, and the IoU prediction loss of all of them."""
    mask_losses, ious = _compare_masks(masks, labels["mask"])
    has_iou = labels["is_visible"] & labels["has_mask"]
    mask_loss = _compute_masked_mean(mask_losses.amin(1), labels["is_visible"])
    return mask_loss, _compute_masked_mean((qualities - ious).abs().mean(1), has_iou)


def _compare_masks(logits: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
    """Return each mask's focal plus Dice loss, and its IoU, ignoring NaN pixels of `label`."""
    logits, label = logits.flatten(2), label.flatten(1)[:, None]
    probability, label = logits.sigmoid() * label.isfinite(), label.nan_to_num().expand_as(logits)
    entropy = functional.binary_cross_entropy_with_logits(logits, label, reduction="none")
    focal = (entropy * (probability - label).square()).mean(2)
    intersection = torch.minimum(probability, label).sum(2)
    dice = 1 - (2 * intersection + 1) / ((probability + label).sum(2) + 1)
    predicted, expected = probability > 0.5, label > 0.5
    iou = (predicted & expected).sum(2) / (predicted | expected).sum(2).clamp(min=1)
    return _FOCAL_MASK_WEIGHT * focal + dice, iou
