"""DV-MFI: prompt tokens that encode a box, and two-way cross-attention with the image.

ODONet took both parts from SAM, so the attribute names are SAM 2's and its weights load unchanged.
"""

import math

import torch
from torch import Tensor, nn

from odonet_ros.network.layers import Attention, Mlp


class FourierEncoding(nn.Module):
    """Random Fourier features of `(..., 2)` points in fractions of the crop."""

    positional_embedding: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("positional_embedding", torch.randn(2, width // 2))

    def forward(self, points: Tensor) -> Tensor:
        # Back ends would run a matrix product in a precision that is too low for angles.
        cycles = ((2 * points[..., None] - 1) * self.positional_embedding).sum(-2)
        angles = 2 * math.pi * cycles
        return torch.cat([angles.sin(), angles.cos()], -1)


class PromptEncoder(nn.Module):
    def __init__(self, width: int, cells: int, shift: float) -> None:
        """`shift` is added to a box's coordinates, in fractions of the crop."""
        super().__init__()
        self.cells, self.shift = cells, shift
        self.shared_embedding = FourierEncoding(width)
        self.point_embed = nn.Embedding(4, width)
        self.no_mask_embed = nn.Embedding(1, width)
        self.not_a_point_embed = nn.Embedding(1, width)

    def embed_box(self, box: Tensor) -> Tensor:
        """Return `(batch, 2, width)` tokens for the top-left and bottom-right corners."""
        points = torch.stack([box[:, :2], box[:, :2] + box[:, 2:]], 1)
        return self.shared_embedding(points + self.shift) + self.point_embed.weight[2:]

    def embed_point(self, point: Tensor) -> Tensor:
        """Return a `(batch, 1, width)` token for a foreground point."""
        return self.shared_embedding(point[:, None] + self.shift) + self.point_embed.weight[1]

    def embed_grid(self) -> Tensor:
        """Return the `(1, cells**2, width)` positional encoding of the cell centres."""
        axis = (torch.arange(self.cells, device=self.point_embed.weight.device) + 0.5) / self.cells
        y, x = torch.meshgrid(axis, axis, indexing="ij")
        return self.shared_embedding(torch.stack([x, y], -1).reshape(1, -1, 2))


class TwoWayLayer(nn.Module):
    def __init__(self, width: int, mlp_width: int, is_first: bool) -> None:
        super().__init__()
        self.is_first = is_first
        self.self_attn = Attention(width, width)
        self.cross_attn_token_to_image = Attention(width, width // 2)
        self.mlp = Mlp(width, mlp_width, width)
        self.cross_attn_image_to_token = Attention(width, width // 2)
        self.layer_norm1, self.layer_norm2, self.layer_norm3, self.layer_norm4 = (
            nn.LayerNorm(width) for _ in range(4)
        )

    def forward(
        self, tokens: Tensor, image: Tensor, prompt: Tensor, positions: Tensor
    ) -> tuple[Tensor, Tensor]:
        if self.is_first:
            tokens = self.self_attn(tokens, tokens, tokens)
        else:
            tokens = tokens + self.self_attn(tokens + prompt, tokens + prompt, tokens)
        tokens = self.layer_norm1(tokens)
        image_keys = image + positions
        attended = self.cross_attn_token_to_image(tokens + prompt, image_keys, image)
        tokens = self.layer_norm2(tokens + attended)
        tokens = self.layer_norm3(tokens + self.mlp(tokens))
        update = self.cross_attn_image_to_token(image_keys, tokens + prompt, tokens)
        return tokens, self.layer_norm4(image + update)


class TwoWayTransformer(nn.Module):
    def __init__(
        self, width: int, mlp_width: int = 2048, depth: int = 2, has_final_attention: bool = True
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            TwoWayLayer(width, mlp_width, is_first=index == 0) for index in range(depth)
        )
        self.has_final_attention = has_final_attention
        if has_final_attention:
            self.final_attn_token_to_image = Attention(width, width // 2)
            self.layer_norm_final_attn = nn.LayerNorm(width)

    def forward(self, prompt: Tensor, image: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the updated prompt tokens and image tokens, with their input shapes."""
        tokens = prompt
        for layer in self.layers:
            tokens, image = layer(tokens, image, prompt, positions)
        if self.has_final_attention:
            attended = self.final_attn_token_to_image(tokens + prompt, image + positions, image)
            tokens = self.layer_norm_final_attn(tokens + attended)
        return tokens, image
