"""SAM 2's image encoder, Hiera-tiny and its neck, for crops that fit in one late-stage window.

Tokens are ordered so that each attention window and each pooled 2 x 2 group is contiguous.
Windowing and pooling are then reshapes, with no transposes.
"""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from odonet_ros.network.layers import (
    Outputs,
    compute_attention,
    get_constant,
    normalise_image,
    reshape_to_grid,
)

HEAD_WIDTH = 96
BLOCK_WIDTHS = tuple(pairwise((96, 96, 192, 192, *[384] * 7, 768, 768)))
"""Each block's input and output width. A block that widens the tokens also pools them."""
_WINDOW_PX = 32  # the first blocks' attention window; later blocks attend globally
_WINDOWED_BLOCK_COUNT = 4


class Block(nn.Module):
    def __init__(self, index: int, crop_px: int) -> None:
        super().__init__()
        width, out_width = BLOCK_WIDTHS[index]
        self.window_count, self.head_count = count_windows(index, crop_px), out_width // HEAD_WIDTH
        self.has_pooling = width != out_width
        self.layer_norm1 = nn.LayerNorm(width, eps=1e-6)
        self.layer_norm2 = nn.LayerNorm(out_width, eps=1e-6)
        qkv, proj = nn.Linear(width, 3 * out_width), nn.Linear(out_width, out_width)
        self.attn = nn.ModuleDict({"qkv": qkv, "proj": proj})
        expand, reduce = nn.Linear(out_width, 4 * out_width), nn.Linear(4 * out_width, out_width)
        self.mlp = nn.ModuleDict({"proj_in": expand, "proj_out": reduce})
        if self.has_pooling:
            self.proj = nn.Linear(width, out_width)

    def forward(self, tokens: Tensor) -> Tensor:
        normed = self.layer_norm1(tokens)
        if self.has_pooling:
            tokens = group_tokens(self.proj(normed)).amax(2)
        mixed = compute_attention(*self.project_windows(normed), self.head_count)
        tokens = tokens + self.attn["proj"](mixed.reshape(-1, *map(int, tokens.shape[1:])))
        hidden = functional.gelu(self.mlp["proj_in"](self.layer_norm2(tokens)))
        return tokens + self.mlp["proj_out"](hidden)

    def project_windows(self, normed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the queries, keys and values, with one window in each row of the batch."""
        weights, biases = (tensor.chunk(3) for tensor in _get_weight_and_bias(self.attn["qkv"]))
        query, key, value = map(functional.linear, [normed] * 3, weights, biases)
        query = group_tokens(query).amax(2) if self.has_pooling else query
        query, key, value = (split_windows(x, self.window_count) for x in (query, key, value))
        return query, key, value


def count_windows(block_index: int, crop_px: int) -> int:
    """Return the number of attention windows in a block."""
    return (crop_px // _WINDOW_PX) ** 2 if block_index < _WINDOWED_BLOCK_COUNT else 1


def split_windows(tokens: Tensor, window_count: int) -> Tensor:
    """Move the windows of `(batch, tokens, channels)` into the batch dimension."""
    count, width = map(int, tokens.shape[1:])
    return tokens.reshape(-1, count // window_count, width)


def group_tokens(tokens: Tensor) -> Tensor:
    """Return `(batch, tokens / 4, 4, channels)`: the 2 x 2 groups that a block pools."""
    count, width = map(int, tokens.shape[1:])
    return tokens.reshape(-1, count // 4, 4, width)


class Hiera(nn.Module):
    def __init__(self, crop_px: int, blocks: Iterable[nn.Module]) -> None:
        super().__init__()
        self.windows_per_side = crop_px // _WINDOW_PX
        self.patch_embed = nn.ModuleDict({"projection": nn.Conv2d(3, 96, 7, stride=4, padding=3)})
        self.pos_embed = nn.Parameter(torch.zeros(1, 96, 7, 7))
        self.pos_embed_window = nn.Parameter(torch.zeros(1, 96, 8, 8))
        self.blocks = nn.ModuleList(blocks)

    def forward(self, crop: Tensor) -> list[Tensor]:
        """Return the last tokens of each stage, from stride 4 on, in window order."""
        stages, tokens = [], self.embed_patches(crop)
        for block in self.blocks:
            if block.has_pooling:
                stages.append(tokens)
            tokens = block(tokens)
        return [*stages, tokens]

    def embed_patches(self, crop: Tensor) -> Tensor:
        """Return the first block's input."""
        window_count = self.windows_per_side
        positions = functional.interpolate(self.pos_embed, size=8 * window_count, mode="bicubic")
        positions = positions + self.pos_embed_window.repeat(1, 1, window_count, window_count)
        grid = self.patch_embed["projection"](normalise_image(crop)) + positions
        order = self._compute_order((8 * window_count) ** 2)
        return _reorder_tokens(grid.flatten(2).transpose(1, 2), order)

    def build_outputs(self, features: Tensor, detail_8: Tensor, detail_4: Tensor) -> Outputs:
        """Return the outputs of `encode` for maps in window order, at strides 16, 8 and 4."""
        # CARE's `cells` hold each cell's features and the mean detail of its central 2 x 2 pixels.
        cells, restore_order = int(features.shape[1]), self.restore_row_order
        central = get_constant((3, 6, 9, 12), features.device)
        fine = (
            detail_8.reshape(-1, cells, 4, 64),
            detail_4.reshape(-1, cells, 16, 32).index_select(2, central),
        )
        return {
            "features": restore_order(features),
            "detail_8": reshape_to_grid(restore_order(detail_8)),
            "detail_4": reshape_to_grid(restore_order(detail_4)),
            "cells": restore_order(torch.cat([features, *(detail.mean(2) for detail in fine)], -1)),
        }

    def restore_row_order(self, tokens: Tensor) -> Tensor:
        """Convert a stage's tokens from window order to row-major order."""
        return _reorder_tokens(tokens, self._compute_order(int(tokens.shape[1])).argsort())

    def _compute_order(self, count: int) -> np.ndarray:
        """Return row-major indices sorted by window, and in Z-order within each window."""
        side = math.isqrt(count)
        axes = [self.windows_per_side, *[2] * int(math.log2(side // self.windows_per_side))]
        interleaved = np.arange(2 * len(axes)).reshape(2, -1).T.ravel()
        return np.arange(count).reshape(axes + axes).transpose(interleaved.tolist()).ravel()


def _reorder_tokens(tokens: Tensor, order: np.ndarray) -> Tensor:
    return tokens.index_select(1, get_constant(tuple(order.tolist()), tokens.device))


class VisionEncoder(nn.Module):
    def __init__(self, crop_px: int) -> None:
        super().__init__()
        self.backbone = Hiera(crop_px, (Block(x, crop_px) for x in range(len(BLOCK_WIDTHS))))
        laterals = nn.ModuleList(nn.Linear(width, 256) for width in (768, 384, 192, 96))
        self.neck = nn.ModuleDict({"convs": laterals})

    def forward(self, crop: Tensor, project_8: nn.Module, project_4: nn.Module) -> Outputs:
        """`project_8` and `project_4` are the mask decoder's layers for strides 8 and 4."""
        map_4, map_8, map_16, map_32 = self.backbone(crop)
        neck_32, neck_16, neck_8, neck_4 = self.neck["convs"].children()
        coarse = _reorder_tokens(neck_32(map_32), np.arange(int(map_16.shape[1])) // 4)
        features = neck_16(map_16) + coarse
        detail_8 = _apply_fused_linear(neck_8, project_8, map_8)
        detail_4 = _apply_fused_linear(neck_4, project_4, map_4)
        return self.backbone.build_outputs(features, detail_8, detail_4)


def _apply_fused_linear(first: nn.Module, second: nn.Module, tokens: Tensor) -> Tensor:
    """Apply two linear layers as one, which avoids a 256-channel map at high resolution."""
    (weight, bias), (projection, _) = map(_get_weight_and_bias, (first, second))
    return functional.linear(tokens, projection @ weight, second(bias))


def _get_weight_and_bias(layer: nn.Module) -> tuple[Tensor, Tensor]:
    linear = cast(nn.Linear, layer)
    return linear.weight, linear.bias
