"""SAM 2's memory encoder, which fuses a crop's features and the target's mask into a template."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from odonet_ros.network.layers import apply_channels_last, reshape_to_grid
from odonet_ros.network.memory_attention import MEMORY_WIDTH, WIDTH


class DownsamplingBlock(nn.Module):
    def __init__(self, width: int, out_width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, out_width, 3, stride=2, padding=1)
        self.layer_norm = nn.LayerNorm(out_width, eps=1e-6)

    def forward(self, grid: Tensor) -> Tensor:
        return functional.gelu(self.layer_norm(apply_channels_last(self.conv, grid)))


class FuserBlock(nn.Module):
    def __init__(self, mlp_width: int) -> None:
        super().__init__()
        self.depthwise_conv = nn.Conv2d(WIDTH, WIDTH, 7, padding=3, groups=WIDTH)
        self.layer_norm = nn.LayerNorm(WIDTH, eps=1e-6)
        self.pointwise_conv1 = nn.Linear(WIDTH, mlp_width)
        self.pointwise_conv2 = nn.Linear(mlp_width, WIDTH)
        self.scale = nn.Parameter(torch.zeros(WIDTH))

    def forward(self, grid: Tensor) -> Tensor:
        hidden = self.layer_norm(apply_channels_last(self.depthwise_conv, grid))
        hidden = functional.gelu(self.pointwise_conv1(hidden))
        return grid + self.scale * self.pointwise_conv2(hidden)


class MemoryEncoder(nn.Module):
    def __init__(self, mlp_width: int = 4 * WIDTH) -> None:
        super().__init__()
        blocks = [DownsamplingBlock(*widths) for widths in pairwise((1, 4, 16, 64, WIDTH))]
        self.mask_downsampler = nn.ModuleDict(
            {"layers": nn.Sequential(*blocks), "final_conv": nn.Linear(WIDTH, WIDTH)}
        )
        self.feature_projection = nn.Linear(WIDTH, WIDTH)
        fuser = nn.Sequential(FuserBlock(mlp_width), FuserBlock(mlp_width))
        self.memory_fuser = nn.ModuleDict({"layers": fuser})
        self.projection = nn.Linear(WIDTH, MEMORY_WIDTH)

    def forward(self, features: Tensor, mask_logits: Tensor) -> Tensor:
        upsampled = functional.interpolate(mask_logits[:, None], scale_factor=4.0, mode="bilinear")
        mask = self.mask_downsampler["layers"](20 * upsampled.permute(0, 2, 3, 1).sigmoid() - 10)
        grid = self.feature_projection(reshape_to_grid(features))
        grid = grid + self.mask_downsampler["final_conv"](mask)
        return self.projection(self.memory_fuser["layers"](grid)).flatten(1, 2)
