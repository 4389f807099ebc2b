"""SAM 2's mask decoder, split into steps so that ODONet's head can read its tokens."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from odonet_ros.network.dv_mfi import TwoWayTransformer
from odonet_ros.network.layers import Mlp, apply_channels_last, reshape_to_grid
from odonet_ros.network.memory_attention import WIDTH

MASK_COUNT = 4
CANDIDATE_MASKS = slice(1, MASK_COUNT)
"""The alternative masks for a point prompt and for tracking. Mask 0 is for a box prompt."""


class MaskDecoder(nn.Module):
    def __init__(self, mlp_width: int = 2048) -> None:
        super().__init__()
        self.obj_score_token, self.iou_token = nn.Embedding(1, WIDTH), nn.Embedding(1, WIDTH)
        self.mask_tokens = nn.Embedding(MASK_COUNT, WIDTH)
        self.transformer = TwoWayTransformer(WIDTH, mlp_width)
        self.conv_s0, self.conv_s1 = nn.Linear(WIDTH, 32), nn.Linear(WIDTH, 64)
        self.upscale_conv1 = nn.ConvTranspose2d(WIDTH, 64, 2, stride=2)
        self.upscale_layer_norm = nn.LayerNorm(64, eps=1e-6)
        self.upscale_conv2 = nn.ConvTranspose2d(64, 32, 2, stride=2)
        self.output_hypernetworks_mlps = nn.ModuleList(
            Mlp(WIDTH, WIDTH, 32, depth=3) for _ in range(MASK_COUNT)
        )
        self.iou_prediction_head = Mlp(WIDTH, WIDTH, MASK_COUNT, depth=3)
        self.pred_obj_score_head = Mlp(WIDTH, WIDTH, 1, depth=3)

    def run_transformer(
        self, prompt: Tensor, image: Tensor, positions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the tokens (presence, quality, masks, then `prompt`) and the updated `image`."""
        embeddings = self.obj_score_token, self.iou_token, self.mask_tokens
        output_tokens = torch.cat([embedding.weight for embedding in embeddings])
        tokens = torch.cat([output_tokens.expand(prompt.shape[0], -1, -1), prompt], 1)
        return self.transformer(tokens, image, positions)

    def predict_masks(
        self, tokens: Tensor, image: Tensor, detail_8: Tensor, detail_4: Tensor, indices: slice
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logits, predicted IoUs and tokens of the masks at `indices`.

        The logits are `(batch, masks, crop_px / 4, crop_px / 4)`.
        """
        grid = apply_channels_last(self.upscale_conv1, reshape_to_grid(image)) + detail_8
        grid = functional.gelu(self.upscale_layer_norm(grid))
        grid = functional.gelu(apply_channels_last(self.upscale_conv2, grid) + detail_4)
        mask_tokens = tokens[:, 2 : 2 + MASK_COUNT]
        hypernetworks = self.output_hypernetworks_mlps
        filters = [hypernetworks[i](mask_tokens[:, i]) for i in range(MASK_COUNT)[indices]]
        logits = reshape_to_grid(grid.flatten(1, 2) @ torch.stack(filters, -1)).permute(0, 3, 1, 2)
        quality = self.iou_prediction_head(tokens[:, 1])[:, indices].float().sigmoid()
        return logits.float(), quality, mask_tokens[:, indices]

    def predict_presence(self, tokens: Tensor) -> Tensor:
        """Return the logit of the probability that the target is visible in the crop."""
        return self.pred_obj_score_head(tokens[:, 0])[:, 0].float()
