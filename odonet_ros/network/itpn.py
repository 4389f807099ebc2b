"""Fast-iTPN-B, the backbone of the published models, and its interaction layers.

Those exchange information between the backbone's tokens (`main`) and ODOP's stream (`side`).
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from odonet_ros.network.layers import (
    Attention,
    apply_channels_last,
    normalise_image,
    reshape_to_grid,
)

WIDTH = 512


def build_layer_norm(width: int = WIDTH) -> nn.LayerNorm:
    """Return a layer normalisation with Fast-iTPN's epsilon."""
    return nn.LayerNorm(width, eps=1e-6)


class CellBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm2 = build_layer_norm(width)
        self.fc1 = nn.Linear(width, 3 * width)
        self.ffn_ln = build_layer_norm(3 * width)
        self.fc2 = nn.Linear(3 * width, width)

    def forward(self, grid: Tensor) -> Tensor:
        return grid + self.fc2(self.ffn_ln(functional.gelu(self.fc1(self.norm2(grid)))))


class PatchMerging(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = build_layer_norm(width)
        self.reduction = nn.Conv2d(width, 2 * width, 2, stride=2)

    def forward(self, grid: Tensor) -> Tensor:
        return apply_channels_last(self.reduction, self.norm(grid))


class Stem(nn.Module):
    """Embeds each 16 x 16 patch of a crop as a token, independently of its neighbours."""

    def __init__(self) -> None:
        super().__init__()
        self.patch_embed = nn.Conv2d(3, 128, 4, stride=4)
        stage = (CellBlock, CellBlock, CellBlock, PatchMerging)
        self.blocks = nn.Sequential(*(block(width) for width in (128, 256) for block in stage))

    def forward(self, crop: Tensor) -> Tensor:
        grid = self.patch_embed(normalise_image(crop)).permute(0, 2, 3, 1)
        return self.blocks(grid).flatten(1, 2)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = build_layer_norm(), build_layer_norm()
        self.gamma_1, self.gamma_2 = (nn.Parameter(torch.full((WIDTH,), 0.1)) for _ in range(2))
        self.attn = Attention(WIDTH, WIDTH, key_bias=False)
        self.w1, self.w2 = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
        self.ffn_ln = build_layer_norm(3 * WIDTH)
        self.w3 = nn.Linear(3 * WIDTH, WIDTH)

    def forward(self, tokens: Tensor, key_counts: Tensor | None) -> Tensor:
        normed = self.norm1(tokens)
        tokens = tokens + self.gamma_1 * self.attn(normed, normed, normed, key_counts)
        normed = self.norm2(tokens)
        gated = functional.silu(self.w1(normed)) * self.w2(normed)
        return tokens + self.gamma_2 * self.w3(self.ffn_ln(gated))


class CrossAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query_norm, self.feat_norm = build_layer_norm(), build_layer_norm()
        self.attn = Attention(WIDTH, WIDTH)

    def attend_to(self, query: Tensor, source: Tensor, key_counts: Tensor | None = None) -> Tensor:
        """Return the attention output of the normalised `query` tokens over the `source` tokens."""
        source = self.feat_norm(source)
        return self.attn(self.query_norm(query), source, source, key_counts)


class Injector(CrossAttention):
    """Updates the backbone's tokens from the side stream."""

    def __init__(self) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.zeros(WIDTH))

    def forward(self, main: Tensor, side: Tensor) -> Tensor:
        return main + self.gamma * self.attend_to(main, side)


class Extractor(CrossAttention):
    """Updates the side stream from the backbone's tokens."""

    def __init__(self) -> None:
        super().__init__()
        self.ffn_norm = build_layer_norm()
        self.fc1 = nn.Linear(WIDTH, 128)
        self.dwconv = nn.Conv2d(128, 128, 3, padding=1, groups=128)
        self.fc2 = nn.Linear(128, WIDTH)

    def forward(self, main: Tensor, side: Tensor, key_counts: Tensor | None) -> Tensor:
        side = side + self.attend_to(side, main, key_counts)
        hidden = apply_channels_last(self.dwconv, reshape_to_grid(self.fc1(self.ffn_norm(side))))
        return side + self.fc2(functional.gelu(hidden).flatten(1, 2))


class InteractionGroup(nn.Module):
    def __init__(self, extractor_count: int) -> None:
        super().__init__()
        self.injector = Injector()
        self.blocks = nn.ModuleList(Block() for _ in range(6))
        self.extractors = nn.ModuleList(Extractor() for _ in range(extractor_count))

    def forward(
        self, main: Tensor, side: Tensor, key_counts: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        main = self.injector(main, side)
        for block in self.blocks:
            main = block(main, key_counts)
        for extractor in self.extractors:
            side = extractor(main, side, key_counts)
        return main, side
