"""The graphs of `odonet-s` and `odonet-n`: SAM 2's memory and decoder, then ODONet's head.

The attribute names are those of Meta's checkpoint, except for `tracker`, which is ODONet's head.
"""

import torch
from torch import Tensor, nn

from odonet_ros.geometry.grid import CELL_PX
from odonet_ros.network.dv_mfi import PromptEncoder
from odonet_ros.network.layers import Mlp, Network, Outputs, build_template_outputs
from odonet_ros.network.mask_decoder import CANDIDATE_MASKS, MASK_COUNT, MaskDecoder
from odonet_ros.network.memory_attention import (
    MEMORY_WIDTH,
    POINTER_TOKEN_COUNT,
    WIDTH,
    MemoryAttention,
    encode_ages,
    encode_positions,
)
from odonet_ros.network.tracking_head import TrackingHead

MAP_NAMES = "features", "detail_8", "detail_4"
"""The outputs of `encode` that the other graphs read."""
_SAM_MEMORY_COUNT = 7
_SAM_MAX_POINTER_AGE = 15


class MaskNetwork(Network):
    """A network whose templates are search crops with a mask."""

    cell_positions: Tensor
    pointer_ages: Tensor
    slot_ages: Tensor

    def __init__(
        self,
        crop_px: int,
        slots: int,
        *,
        vision_encoder: nn.Module,
        mask_decoder: MaskDecoder,
        memory_encoder: nn.Module,
        memory_attention: MemoryAttention,
        tracker: TrackingHead,
    ) -> None:
        super().__init__()
        cells = crop_px // CELL_PX
        self.vision_encoder = vision_encoder
        self.prompt_encoder = PromptEncoder(WIDTH, cells, shift=0.5 / crop_px)
        self.mask_decoder = mask_decoder
        self.memory_encoder = memory_encoder
        self.memory_attention = memory_attention
        self.object_pointer_proj = Mlp(WIDTH, WIDTH, WIDTH, depth=3)
        self.no_memory_embedding = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.memory_temporal_positional_encoding = nn.Parameter(
            torch.zeros(_SAM_MEMORY_COUNT, 1, MEMORY_WIDTH)
        )
        self.temporal_positional_encoding_projection_layer = nn.Linear(WIDTH, MEMORY_WIDTH)
        self.tracker = tracker

        # Slot 0 holds the first frame and takes SAM's last temporal code. The last slot is newest.
        ages = list(range(slots - 1, 0, -1))
        pointer_ages = torch.tensor([_SAM_MAX_POINTER_AGE, *ages]) / _SAM_MAX_POINTER_AGE
        self.register_buffer("slot_ages", torch.tensor([_SAM_MEMORY_COUNT, *ages]) - 1, False)
        self.register_buffer("pointer_ages", encode_ages(pointer_ages), False)
        self.register_buffer("cell_positions", encode_positions(cells, MEMORY_WIDTH), False)

    def encode(self, crop: Tensor) -> Outputs:
        """Return the maps in `MAP_NAMES` and CARE's `cells`, for channels-last RGB bytes."""
        return self.vision_encoder(crop)

    def segment(
        self, features: Tensor, detail_8: Tensor, detail_4: Tensor, prompt_box: Tensor
    ) -> Outputs:
        """Return the mask logits and the mask token of the object in a box, without templates."""
        prompt = self.prompt_encoder.embed_box(prompt_box)
        masks, _, mask_tokens = self._decode_prompt(features, detail_8, detail_4, prompt, slice(1))
        return {"mask": masks[:, 0], "mask_token": mask_tokens[:, 0]}

    def pick(
        self, features: Tensor, detail_8: Tensor, detail_4: Tensor, prompt_point: Tensor
    ) -> Outputs:
        """Return three candidate masks for a point, such as a wheel, a car and a row of cars."""
        prompt = self.prompt_encoder.embed_point(prompt_point)
        masks, ious, _ = self._decode_prompt(features, detail_8, detail_4, prompt, CANDIDATE_MASKS)
        return {"picked_masks": masks, "picked_qualities": ious}

    def _decode_prompt(
        self, features: Tensor, detail_8: Tensor, detail_4: Tensor, prompt: Tensor, indices: slice
    ) -> tuple[Tensor, Tensor, Tensor]:
        encoder, decoder = self.prompt_encoder, self.mask_decoder
        padding = encoder.not_a_point_embed.weight.expand_as(prompt[:, :1])
        image = features + self.no_memory_embedding + encoder.no_mask_embed.weight
        prompt = torch.cat([prompt, padding], 1)
        tokens, image = decoder.run_transformer(prompt, image, encoder.embed_grid())
        return decoder.predict_masks(tokens, image, detail_8, detail_4, indices)

    def remember(self, features: Tensor, mask: Tensor, mask_token: Tensor) -> Outputs:
        """Encode a segmented crop as a template of one token per cell, plus the pointer tokens."""
        pointer = self.object_pointer_proj(mask_token)
        pointer = pointer.reshape(-1, POINTER_TOKEN_COUNT, MEMORY_WIDTH)
        return build_template_outputs(torch.cat([self.memory_encoder(features, mask), pointer], 1))

    def match_templates(self, features: Tensor, templates: Tensor) -> Tensor:
        """Return `features` conditioned on `(batch, slots, tokens, MEMORY_WIDTH)` templates."""
        cells = self.cell_positions + self.memory_temporal_positional_encoding[self.slot_ages]
        pointers = self.temporal_positional_encoding_projection_layer(self.pointer_ages)
        positions = torch.cat([cells, *[pointers[:, None].float()] * POINTER_TOKEN_COUNT], 1)
        return self.memory_attention(features, templates, positions)

    def propose_masks(
        self, features: Tensor, detail_8: Tensor, detail_4: Tensor, templates: Tensor
    ) -> Outputs:
        """Return SAM's candidate masks, the best by predicted IoU, and the intermediate tensors."""
        encoder, decoder = self.prompt_encoder, self.mask_decoder
        matched = self.match_templates(features, templates)
        image = matched + encoder.no_mask_embed.weight
        padding = encoder.not_a_point_embed.weight.expand_as(features[:, :2])
        tokens, image = decoder.run_transformer(padding, image, encoder.embed_grid())
        masks, quality, mask_tokens = decoder.predict_masks(
            tokens, image, detail_8, detail_4, CANDIDATE_MASKS
        )
        best_index = quality.argmax(1, keepdim=True)
        is_best = (best_index == torch.arange(MASK_COUNT - 1, device=masks.device)).float()
        presence_logit = decoder.predict_presence(tokens)
        return {
            "matched": matched,
            "image": image,
            "masks": masks,
            "qualities": quality,
            "mask_tokens": mask_tokens,
            "mask": (masks * is_best[..., None, None]).sum(1),
            "mask_token": (mask_tokens * is_best[..., None]).sum(1),
            "quality": (quality * is_best).sum(1),
            "presence": presence_logit.sigmoid(),
            "presence_logit": presence_logit,
        }

    def locate(
        self,
        features: Tensor,
        detail_8: Tensor,
        detail_4: Tensor,
        templates: Tensor,
        prompt_box: Tensor,
        online_offset: Tensor,
        online_weight: Tensor,
    ) -> Outputs:
        """Return the head's maps, `delta` and `offline_offset`, with the best mask and its scores.

        `prompt_box` is the previous box. `online_offset` is a `(batch, cells, cells, 2)` field of
        (dy, dx), and `online_weight` is its weight against the offline offset.
        """
        proposal = self.propose_masks(features, detail_8, detail_4, templates)
        head_outputs = self.tracker(
            self.prompt_encoder, proposal, prompt_box, online_offset, online_weight
        )
        forwarded_names = "mask", "mask_token", "presence", "quality"
        return head_outputs | {name: proposal[name] for name in forwarded_names}
