"""ODOP: deformable attention, whose keys are sampled at a blend of online and offline offsets."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from odonet_ros.network.layers import apply_channels_last, compute_attention, reshape_to_grid


class DeformableAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.proj_q, self.proj_k, self.proj_v, self.proj_out = (
            nn.Linear(width, width) for _ in range(4)
        )
        self.offset_conv = nn.Conv2d(width, width, 5, padding=2, groups=width)
        self.offset_norm = nn.LayerNorm(width)
        self.offset_out = nn.Linear(width, 2, bias=False)
        self.position_conv = nn.Conv2d(width, width, 3, padding=1, groups=width)

    def forward(
        self, tokens: Tensor, online_offset: Tensor, online_weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the updated tokens and the offline offset.

        Offsets are `(batch, cells, cells, 2)` fields of (dy, dx), in units that make the grid 2
        wide.
        """
        query = self.proj_q(tokens)
        hidden = self.offset_norm(apply_channels_last(self.offset_conv, reshape_to_grid(query)))
        offline_offset = 2 * self.offset_out(functional.gelu(hidden)).float().tanh()
        fused = (1 - online_weight) * offline_offset + online_weight * online_offset
        sampled = _sample_grid(reshape_to_grid(tokens), fused).flatten(1, 2)
        mixed = compute_attention(query, self.proj_k(sampled), self.proj_v(sampled))
        local = apply_channels_last(self.position_conv, reshape_to_grid(query)).flatten(1, 2)
        return self.proj_out(mixed + local), offline_offset


def _sample_grid(grid: Tensor, offset: Tensor) -> Tensor:
    cells = int(grid.shape[1])
    # As in the authors' code, the half-cell shift makes a zero offset average a 2 x 2 block.
    axis = (torch.arange(cells, device=grid.device) + 0.5) * 2 / (cells - 1) - 1
    y, x = torch.meshgrid(axis, axis, indexing="ij")
    points = torch.stack([x + offset[..., 1], y + offset[..., 0]], -1).clamp(-1, 1)
    sampled = functional.grid_sample(grid.permute(0, 3, 1, 2).float(), points, align_corners=True)
    return sampled.permute(0, 2, 3, 1)
