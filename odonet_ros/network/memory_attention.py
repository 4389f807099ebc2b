"""SAM 2's memory attention from a crop to its templates, for a fixed number of slots.

The result equals SAM 2's at a lower cost: values are projected from 64 channels after mixing.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from odonet_ros.network.layers import compute_attention

WIDTH = 256
MEMORY_WIDTH = 64
POINTER_TOKEN_COUNT = WIDTH // MEMORY_WIDTH
"""A template has one token per cell, then this many tokens of SAM's object pointer."""


def _compute_frequencies(count: int) -> Tensor:
    return 10000 ** -(torch.arange(count) / count)


def _compute_cell_indices(cells: int) -> tuple[Tensor, Tensor]:
    index = torch.arange(cells**2)[:, None]
    return index // cells, index % cells


def encode_positions(cells: int, width: int) -> Tensor:
    """Return the `(cells**2, width)` sinusoidal encoding of the cell positions."""
    frequencies = _compute_frequencies(width // 4)
    angles = torch.cat([(index + 1) * frequencies for index in _compute_cell_indices(cells)], -1)
    angles = angles * 2 * math.pi / cells
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


def encode_ages(ages: Tensor) -> Tensor:
    """Return the `(slots, WIDTH)` sinusoidal encoding of pointer ages between 0 and 1."""
    angles = ages[:, None] * _compute_frequencies(WIDTH // 4).repeat_interleave(2)
    return torch.cat([angles.sin(), angles.cos()], -1)


class RotaryPositions(nn.Module):
    """Projects tokens and applies a two-dimensional rotary position embedding (RoPE)."""

    cos: Tensor
    sin: Tensor
    order: Tensor

    def __init__(self, cells: int) -> None:
        super().__init__()
        row, column = _compute_cell_indices(cells)
        angles = torch.cat(
            [index * _compute_frequencies(WIDTH // 4) for index in (column, row)], -1
        )
        angles = torch.cat([angles, torch.zeros(POINTER_TOKEN_COUNT, WIDTH // 2)])
        self.register_buffer("cos", angles.cos(), persistent=False)
        self.register_buffer("sin", angles.sin(), persistent=False)
        self.register_buffer("order", torch.arange(WIDTH).reshape(-1, 2).T.flatten(), False)

    def forward(self, projection: nn.Linear, tokens: Tensor) -> Tensor:
        # Attention is invariant to channel order, so permute the weights instead of the tokens.
        weight, bias = projection.weight[self.order], projection.bias[self.order]
        even, odd = nn.functional.linear(tokens, weight, bias).split(len(self.order) // 2, -1)
        count = int(tokens.shape[-2])
        cos, sin = self.cos[:count], self.sin[:count]
        return torch.cat([even * cos - odd * sin, odd * cos + even * sin], -1)


class Projections(nn.Module):
    def __init__(self, source_width: int) -> None:
        super().__init__()
        self.q_proj, self.o_proj = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.k_proj, self.v_proj = nn.Linear(source_width, WIDTH), nn.Linear(source_width, WIDTH)


class MemoryLayer(nn.Module):
    def __init__(self, cells: int) -> None:
        super().__init__()
        self.rotary = RotaryPositions(cells)
        self.self_attn, self.cross_attn_image = Projections(WIDTH), Projections(MEMORY_WIDTH)
        self.linear1, self.linear2 = nn.Linear(WIDTH, 2048), nn.Linear(2048, WIDTH)
        self.layer_norm1, self.layer_norm2, self.layer_norm3 = (
            nn.LayerNorm(WIDTH) for _ in range(3)
        )

    def forward(self, tokens: Tensor, templates: Tensor, template_keys: Tensor) -> Tensor:
        attention, rotary, normed = self.self_attn, self.rotary, self.layer_norm1(tokens)
        query, key = rotary(attention.q_proj, normed), rotary(attention.k_proj, normed)
        mixed = compute_attention(query, key, attention.v_proj(normed), head_count=1)
        tokens = tokens + attention.o_proj(mixed)

        cross = self.cross_attn_image
        query = rotary(cross.q_proj, self.layer_norm2(tokens)) / math.sqrt(WIDTH)
        key = rotary(cross.k_proj, template_keys).flatten(1, 2)
        mixed = (query @ key.transpose(1, 2)).softmax(-1) @ templates.flatten(1, 2)
        tokens = tokens + cross.o_proj(cross.v_proj(mixed))
        return tokens + self.linear2(self.linear1(self.layer_norm3(tokens)).relu())


class MemoryAttention(nn.Module):
    positions: Tensor

    def __init__(self, cells: int, layers: Iterable[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.layer_norm = nn.LayerNorm(WIDTH)
        self.register_buffer("positions", 0.1 * encode_positions(cells, WIDTH), persistent=False)

    def forward(self, tokens: Tensor, templates: Tensor, template_positions: Tensor) -> Tensor:
        tokens, template_keys = tokens + self.positions, templates + template_positions
        for layer in self.layers:
            tokens = layer(tokens, templates, template_keys)
        return self.layer_norm(tokens)
