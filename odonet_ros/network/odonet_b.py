"""ODONet-B224 and B384, as published."""

import torch
from torch import Tensor, nn

from odonet_ros.geometry.grid import CELL_PX
from odonet_ros.network.dv_mfi import PromptEncoder, TwoWayTransformer
from odonet_ros.network.head import CentreHead
from odonet_ros.network.itpn import WIDTH, InteractionGroup, Stem, build_layer_norm
from odonet_ros.network.layers import Network, Outputs, build_template_outputs, compute_box_coverage
from odonet_ros.network.odop import DeformableAttention

_ODOP_GROUP_INDEX = 2


class OdonetB(Network):
    merged_key_counts: Tensor

    def __init__(self, crop_px: int, slots: int) -> None:
        super().__init__()
        cells = crop_px // CELL_PX
        self.template_px, self.search_token_count = crop_px // 2, cells**2
        key_counts = [1.0] * cells**2 + [float(slots)] * (cells // 2) ** 2 + [1.0]
        self.register_buffer("merged_key_counts", torch.tensor(key_counts), persistent=False)
        self.stem = Stem()
        self.pos_embed = nn.Parameter(torch.zeros(1, cells**2 + (cells // 2) ** 2, WIDTH))
        self.search_token, self.template_foreground_token, self.template_background_token = (
            nn.Parameter(torch.zeros(WIDTH)) for _ in range(3)
        )
        # SAM shifts by half a pixel. The checkpoints were trained with half the crop instead.
        self.prompt_encoder = PromptEncoder(WIDTH, cells, shift=0.5)
        self.dv_mfi = TwoWayTransformer(WIDTH, has_final_attention=False)
        self.groups = nn.ModuleList(InteractionGroup(count) for count in (1, 1, 1, 3))
        self.odop = DeformableAttention(WIDTH)
        self.fc_norm = build_layer_norm()
        self.head = CentreHead((WIDTH, 256, 128, 64, 32))
        self.delta_head = nn.Linear(WIDTH, 4)

    def encode(self, crop: Tensor) -> Outputs:
        """Return the search crop's patch tokens, which do not depend on the templates."""
        features = self.stem(crop)
        return {"features": features, "cells": features.clone()}

    def embed(self, template_crop: Tensor, template_box: Tensor) -> Outputs:
        """Return the tokens of a template crop, which has half the search crop's side length."""
        foreground = compute_box_coverage(template_box, self.template_px)
        foreground_embedding = foreground * self.template_foreground_token
        type_embedding = foreground_embedding + (1 - foreground) * self.template_background_token
        positions = self.pos_embed[:, self.search_token_count :]
        return build_template_outputs(self.stem(template_crop) + positions + type_embedding)

    def locate(
        self,
        features: Tensor,
        templates: Tensor,
        prompt_box: Tensor,
        online_offset: Tensor,
        online_weight: Tensor,
    ) -> Outputs:
        """Return the head's maps, `delta` and `offline_offset`. See `MaskNetwork.locate`."""
        return self._locate_tokens(
            features, templates.flatten(1, 2), prompt_box, online_offset, online_weight, None
        )

    def locate_merged(
        self,
        features: Tensor,
        template: Tensor,
        prompt_box: Tensor,
        online_offset: Tensor,
        online_weight: Tensor,
    ) -> Outputs:
        """Compute `locate` with `template` in every slot, on little more than half the tokens."""
        return self._locate_tokens(
            features, template, prompt_box, online_offset, online_weight, self.merged_key_counts
        )

    def _locate_tokens(
        self,
        features: Tensor,
        template_tokens: Tensor,
        prompt_box: Tensor,
        online_offset: Tensor,
        online_weight: Tensor,
        key_counts: Tensor | None,
    ) -> Outputs:
        search = features + self.pos_embed[:, : self.search_token_count] + self.search_token
        encoder = self.prompt_encoder
        prompts = encoder.embed_box(prompt_box), encoder.embed_point(prompt_box[:, :2])
        prompt, image = torch.cat(prompts, 1), search + encoder.no_mask_embed.weight
        prompt, update = self.dv_mfi(prompt, image, encoder.embed_grid())
        side = search + update
        main = torch.cat([side, template_tokens, prompt[:, 2:]], 1)
        for index, group in enumerate(self.groups):
            if index == _ODOP_GROUP_INDEX:
                side, offline_offset = self.odop(side, online_offset, online_weight)
            main, side = group(main, side, key_counts)
        main = self.fc_norm(main)
        return {
            **self.head(side + main[:, : self.search_token_count]),
            "delta": self.delta_head(main[:, -1]).tanh(),
            "offline_offset": offline_offset,
        }
