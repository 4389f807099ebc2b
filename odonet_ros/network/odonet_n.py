"""`odonet-n`: the graphs of `odonet-s`, with narrower layers and without Hiera's last stage.

The residual streams keep their widths, so that `training.student` can fit each layer to its
counterpart in the teacher.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from odonet_ros.geometry.grid import CELL_PX
from odonet_ros.network import hiera
from odonet_ros.network.layers import Mlp, Outputs, compute_attention
from odonet_ros.network.mask_decoder import MaskDecoder
from odonet_ros.network.mask_network import MaskNetwork
from odonet_ros.network.memory_attention import (
    MEMORY_WIDTH,
    POINTER_TOKEN_COUNT,
    WIDTH,
    MemoryAttention,
)
from odonet_ros.network.memory_encoder import MemoryEncoder
from odonet_ros.network.tracking_head import TrackingHead

# For each of Hiera's first blocks, the width of an attention head and that of the MLP. In odonet-s
# they are 96, and four times the block's width.
_ENCODER_WIDTHS = (8, 96), (16, 192), (16, 192), *[(32, 448)] * 7
# For each memory layer, the widths of its self-attention, its cross-attention and its MLP. In
# odonet-s they are 256, 256 and 2048.
_MEMORY_WIDTHS = (32, 48, 448), (32, 48, 320), (32, 48, 256), (32, 48, 192)
_TOKEN_MLP_WIDTH = 384  # in the mask decoder and in DV-MFI; 2048 in odonet-s
_FUSER_MLP_WIDTH = 128  # 1024 in odonet-s


class PositionalLinear(nn.Linear):
    """A linear layer with one bias for each token. That replaces a position embedding."""

    def __init__(self, width: int, out_width: int, token_count: int) -> None:
        super().__init__(width, out_width)
        self.bias = nn.Parameter(torch.zeros(token_count, out_width))

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input, self.weight) + self.bias


class NarrowAttention(nn.Module):
    """Attention whose heads together are narrower than its input and its output."""

    def __init__(self, q_proj: nn.Linear, k_proj: nn.Linear, width: int, head_count: int) -> None:
        super().__init__()
        self.q_proj, self.k_proj, self.head_count = q_proj, k_proj, head_count
        self.v_proj = nn.Linear(k_proj.in_features, k_proj.out_features)
        self.o_proj = nn.Linear(k_proj.out_features, width)

    def forward(self, queries: Tensor, sources: Tensor) -> Tensor:
        projected = self.q_proj(queries), self.k_proj(sources), self.v_proj(sources)
        return self.o_proj(compute_attention(*projected, self.head_count))


class NarrowBlock(nn.Module):
    """Hiera's block number `index`. Its queries are pooled before their projection, not after."""

    def __init__(self, index: int, crop_px: int, head_width: int, mlp_width: int) -> None:
        super().__init__()
        width, out_width = hiera.BLOCK_WIDTHS[index]
        head_count = out_width // hiera.HEAD_WIDTH
        q_proj, k_proj = (nn.Linear(width, head_count * head_width) for _ in range(2))
        self.window_count, self.has_pooling = hiera.count_windows(index, crop_px), width < out_width
        self.layer_norm1, self.layer_norm2 = (nn.LayerNorm(x, 1e-6) for x in (width, out_width))
        self.attn = NarrowAttention(q_proj, k_proj, out_width, head_count)
        self.proj_in = nn.Linear(out_width, mlp_width)
        self.proj_out = nn.Linear(mlp_width, out_width)
        if self.has_pooling:
            self.proj = nn.Linear(width, out_width)

    def forward(self, tokens: Tensor) -> Tensor:
        queries = normed = self.layer_norm1(tokens)
        if self.has_pooling:
            tokens = hiera.group_tokens(self.proj(normed)).amax(2)
            queries = hiera.group_tokens(normed).mean(2)
        update = self.attn(*(hiera.split_windows(x, self.window_count) for x in (queries, normed)))
        tokens = tokens + update.reshape(-1, *map(int, tokens.shape[1:]))
        return tokens + self.proj_out(functional.gelu(self.proj_in(self.layer_norm2(tokens))))


class NarrowEncoder(nn.Module):
    def __init__(self, crop_px: int) -> None:
        super().__init__()
        blocks = (NarrowBlock(index, crop_px, *x) for index, x in enumerate(_ENCODER_WIDTHS))
        self.backbone = hiera.Hiera(crop_px, blocks)
        self.neck = nn.ModuleList(nn.Linear(*x) for x in ((384, WIDTH), (192, 64), (96, 32)))

    def forward(self, crop: Tensor) -> Outputs:
        pairs = zip(self.neck, reversed(self.backbone(crop)), strict=True)
        return self.backbone.build_outputs(*(layer(tokens) for layer, tokens in pairs))


class NarrowMemoryLayer(nn.Module):
    def __init__(self, cells: int, slots: int, widths: tuple[int, int, int]) -> None:
        super().__init__()
        (self_width, cross_width, mlp_width), count = widths, cells**2
        q_proj, k_proj = (PositionalLinear(WIDTH, self_width, count) for _ in range(2))
        self.self_attn = NarrowAttention(q_proj, k_proj, WIDTH, 1)
        q_proj = PositionalLinear(WIDTH, cross_width, count)
        k_proj = PositionalLinear(MEMORY_WIDTH, cross_width, slots * (count + POINTER_TOKEN_COUNT))
        self.cross_attn_image = NarrowAttention(q_proj, k_proj, WIDTH, 1)
        self.mlp = Mlp(WIDTH, mlp_width, WIDTH)
        self.layer_norm1, self.layer_norm2, self.layer_norm3 = (
            nn.LayerNorm(WIDTH) for _ in range(3)
        )

    def forward(self, tokens: Tensor, templates: Tensor, _template_keys: Tensor) -> Tensor:
        normed = self.layer_norm1(tokens)
        tokens = tokens + self.self_attn(normed, normed)
        tokens = tokens + self.cross_attn_image(self.layer_norm2(tokens), templates.flatten(1, 2))
        return tokens + self.mlp(self.layer_norm3(tokens))


class OdonetN(MaskNetwork):
    vision_encoder: NarrowEncoder

    def __init__(self, crop_px: int, slots: int) -> None:
        cells = crop_px // CELL_PX
        memory_layers = (NarrowMemoryLayer(cells, slots, widths) for widths in _MEMORY_WIDTHS)
        super().__init__(
            crop_px,
            slots,
            vision_encoder=NarrowEncoder(crop_px),
            mask_decoder=MaskDecoder(_TOKEN_MLP_WIDTH),
            memory_encoder=MemoryEncoder(_FUSER_MLP_WIDTH),
            memory_attention=MemoryAttention(cells, memory_layers),
            tracker=TrackingHead(crop_px, _TOKEN_MLP_WIDTH),
        )
        del self.mask_decoder.conv_s0, self.mask_decoder.conv_s1  # the neck outputs their result
