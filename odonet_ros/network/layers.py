"""Layers and tensor operations that all networks share."""

import math
from functools import cache

import torch
from torch import Tensor, nn

from odonet_ros.geometry.grid import CELL_PX

Outputs = dict[str, Tensor]


class Network(nn.Module):
    """A module with one method for each of its architecture's graphs.

    The method's parameter names and output keys are the graph's tensor names.
    """


@cache
def get_constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Return a cached tensor, because a CUDA graph cannot capture a host-to-device copy."""
    return torch.tensor(values, device=device)


def build_template_outputs(template: Tensor) -> Outputs:
    """Return `template` and its sum, which shows non-finite values without a full GPU download."""
    return {"template": template, "template_sum": template.float().sum((1, 2))}


def normalise_image(crop: Tensor) -> Tensor:
    """Convert channels-last RGB bytes to channels-first floats with ImageNet normalisation."""
    mean = get_constant((0.485, 0.456, 0.406), crop.device)
    std = get_constant((0.229, 0.224, 0.225), crop.device)
    return (crop.float().permute(0, 3, 1, 2) / 255 - mean[:, None, None]) / std[:, None, None]


def apply_channels_last(layer: nn.Module, grid: Tensor) -> Tensor:
    """Apply a channels-first layer to a channels-last map."""
    return layer(grid.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def reshape_to_grid(tokens: Tensor) -> Tensor:
    """Reshape `(batch, side**2, channels)` tokens to `(batch, side, side, channels)`."""
    count, width = map(int, tokens.shape[1:])
    return tokens.reshape(-1, math.isqrt(count), math.isqrt(count), width)


def compute_box_coverage(box: Tensor, crop_px: int) -> Tensor:
    """Return the fraction of each cell's pixels inside `box`, as `(batch, cells**2, 1)` tokens."""
    pixel = torch.arange(crop_px, dtype=torch.float32, device=box.device)
    start = box[:, :2, None] * crop_px
    inside = (start <= pixel) & (pixel < start + box[:, 2:, None] * crop_px)
    fraction = inside.float().reshape(-1, 2, crop_px // CELL_PX, CELL_PX).mean(-1)
    return (fraction[:, 1, :, None] * fraction[:, 0, None, :]).flatten(1)[..., None]


def compute_attention(
    query: Tensor, key: Tensor, value: Tensor, head_count: int = 8, key_counts: Tensor | None = None
) -> Tensor:
    """Return multi-head attention over `(batch, tokens, channels)` inputs.

    `key_counts` gives the number of identical tokens that each key represents.
    """

    def split_heads(tokens: Tensor) -> Tensor:
        count, width = map(int, tokens.shape[1:])
        return tokens.reshape(-1, count, head_count, width // head_count).transpose(1, 2)

    # With so few tokens, `scaled_dot_product_attention` trains at half this speed on a CPU.
    scale = (int(query.shape[-1]) // head_count) ** -0.5
    logits = split_heads(query * scale) @ split_heads(key).transpose(2, 3)
    weights = (logits if key_counts is None else logits + key_counts.log()).softmax(-1)
    return (weights @ split_heads(value)).transpose(1, 2).flatten(2)


class Attention(nn.Module):
    def __init__(self, width: int, inner_width: int, key_bias: bool = True) -> None:
        super().__init__()
        self.q_proj = nn.Linear(width, inner_width)
        self.k_proj = nn.Linear(width, inner_width, bias=key_bias)
        self.v_proj = nn.Linear(width, inner_width)
        self.o_proj = nn.Linear(inner_width, width)

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, key_counts: Tensor | None = None
    ) -> Tensor:
        projected = self.q_proj(query), self.k_proj(key), self.v_proj(value)
        return self.o_proj(compute_attention(*projected, key_counts=key_counts))


class Mlp(nn.Module):
    def __init__(self, width: int, hidden_width: int, out_width: int, depth: int = 2) -> None:
        super().__init__()
        self.proj_in = nn.Linear(width, hidden_width)
        self.layers = nn.ModuleList(nn.Linear(hidden_width, hidden_width) for _ in range(depth - 2))
        self.proj_out = nn.Linear(hidden_width, out_width)

    def forward(self, tokens: Tensor) -> Tensor:
        for layer in (self.proj_in, *self.layers):
            tokens = layer(tokens).relu()
        return self.proj_out(tokens)
