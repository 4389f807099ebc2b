"""Tracking along clips, so that training uses templates from the network's own predictions.

Nothing here reads a tensor on the host, so a CUDA graph can capture it.
"""

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from odonet_ros.network.layers import Outputs, get_constant
from odonet_ros.network.mask_network import MAP_NAMES, MaskNetwork
from odonet_ros.tracking import TrackingSettings

Batch = dict[str, Tensor]
"""The fields of `ClipFrame`, each with the leading dimensions `(clips, frames)`."""

_TRACKING_DEFAULTS = TrackingSettings()
_HEAD_INPUTS = "image", "mask", "mask_token", "presence", "quality"
_CACHED_NAMES = {f"proposed_{name}": name for name in _HEAD_INPUTS}


def get_first_frames(batch: Batch) -> Batch:
    """Return each clip's first frame, with the leading dimension `clips`."""
    return {name: tensor[:, 0] for name, tensor in batch.items()}


def get_search_frames(batch: Batch) -> Batch:
    """Return the frames after each clip's first, flattened to `clips * (frames - 1)`."""
    return {name: tensor[:, 1:].flatten(0, 1) for name, tensor in batch.items()}


def encode_clips(network: MaskNetwork, crops: Tensor) -> Batch:
    """Return the maps in `MAP_NAMES`, with the leading dimensions `(clips, frames)`."""
    encoded = network.encode(crops.flatten(0, 1))
    return {name: encoded[name].unflatten(0, crops.shape[:2]) for name in MAP_NAMES}


def run_prompts(network: MaskNetwork, maps: Outputs, first: Batch) -> Outputs:
    """Segment the first frames from their boxes and from their clicks."""
    segmented = network.segment(**maps, prompt_box=first["prompt_box"])
    return maps | segmented | network.pick(**maps, prompt_point=first["click"])


def update_templates(templates: Tensor, newest: Tensor, presence: Tensor) -> Tensor:
    """Append `newest` and drop the oldest template except slot 0, where `presence` is over 0.5.

    The predicted presence decides, not the ground truth, so training includes incorrect templates.
    """
    shifted = torch.cat([templates[:, :1], templates[:, 2:], newest[:, None]], 1)
    return torch.where(presence[:, None, None, None] > 0.5, shifted, templates)


def run_head(network: MaskNetwork, proposal: Outputs, search: Batch) -> Outputs:
    """Return `proposal` with the head's outputs for the search frames."""
    # The mask and the scores have losses of their own, which the head's gradient must not alter.
    cues = {name: proposal[name].detach() for name in ("mask", "presence", "quality")}
    return proposal | network.tracker(
        network.prompt_encoder,
        proposal | cues,
        search["prompt_box"],
        search["online_offset"],
        get_constant((_TRACKING_DEFAULTS.online_weight,), search["prompt_box"].device),
    )


def build_first_masks(logits: Tensor, boxes: Tensor) -> Tensor:
    """Compute `create_initial_mask` for `(batch, side, side)` logits, on their device.

    `boxes` are in crop fractions. Unlike the tracker, this treats all blobs as one object.
    """
    side = logits.shape[-1]
    centres = (torch.arange(side, device=logits.device) + 0.5) / side
    left, top, width, height = boxes.T[..., None, None]
    x, y = (centres - left) / width * 2 - 1, (centres[:, None] - top) / height * 2 - 1
    masks = torch.where(torch.maximum(x.abs(), y.abs()) < 1.15, 4 * logits, -16)
    mask_width, mask_height = ((masks > 0).any(axis).sum(1) / side for axis in (1, 2))
    fills_box = (mask_width * mask_height)[:, None, None] >= 0.4 * width * height
    masks = torch.where(fills_box, masks, (1 - torch.hypot(x, y)) * 64)
    coverage_x = ((1 - x.abs()) * width * side / 2 + 0.5).clamp(0, 1)
    coverage_y = ((1 - y.abs()) * height * side / 2 + 0.5).clamp(0, 1)
    box_prior = (_TRACKING_DEFAULTS.box_shade * coverage_x * coverage_y + 1e-7).log()
    return torch.maximum(masks, box_prior).clamp(-16, 16)


class Rollout(nn.Module):
    """Tracks all clips of a batch in parallel. It is a module for `DistributedDataParallel`."""

    def __init__(self, network: MaskNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Batch) -> tuple[Outputs, Outputs]:
        """Return the outputs for the first frames' prompts, and those for the search frames.

        After `cache_proposals`, only the head runs, and there are no outputs for the prompts.
        """
        search = get_search_frames(batch)
        if cached := {name: search[key] for key, name in _CACHED_NAMES.items() if key in search}:
            return {}, run_head(self.network, cached, search)
        prompt_outputs, proposals = self._propose_masks(batch)
        return prompt_outputs, run_head(self.network, proposals, search)

    @torch.no_grad()
    def cache_proposals(self, batch: Batch) -> Batch:
        """Return `batch` with the head's inputs, which are constant while SAM is frozen."""
        _, proposals = self._propose_masks(batch)
        by_clip = (proposals[x].unflatten(0, (len(batch["crop"]), -1)) for x in _HEAD_INPUTS)
        padded = (torch.cat([x[:, :1], x], 1) for x in by_clip)  # the first frame has no proposal
        return batch | dict(zip(_CACHED_NAMES, padded, strict=True))

    @parametrize.cached()
    def _propose_masks(self, batch: Batch) -> tuple[Outputs, Outputs]:
        network, first = self.network, get_first_frames(batch)
        by_frame = (x.unbind(1) for x in encode_clips(network, batch["crop"]).values())
        frames = zip(*by_frame, strict=True)
        first_maps, *search_maps = (dict(zip(MAP_NAMES, maps, strict=True)) for maps in frames)

        prompt_outputs = run_prompts(network, first_maps, first)
        mask = build_first_masks(prompt_outputs["mask"].detach(), first["prompt_box"])
        mask_token = prompt_outputs["mask_token"]
        prompt_outputs |= network.remember(first_maps["features"], mask, mask_token)
        templates = torch.stack([prompt_outputs["template"]] * len(network.slot_ages), 1)
        proposals = []
        for maps in search_maps:
            proposal = network.propose_masks(**maps, templates=templates)
            mask = proposal["mask"].detach()
            proposal |= network.remember(maps["features"], mask, proposal["mask_token"])
            templates = update_templates(templates, proposal["template"], proposal["presence"])
            proposals.append(maps | proposal)
        stacked = {
            name: torch.stack([proposal[name] for proposal in proposals], 1).flatten(0, 1)
            for name in proposals[0]
        }
        return prompt_outputs, stacked
