"""The centre head, which predicts a score, a box size and a sub-cell offset for each cell."""

from itertools import pairwise

from torch import Tensor, nn

from odonet_ros.network.layers import Outputs, reshape_to_grid

_EPSILON = 1e-4  # keeps the focal loss's logarithms finite


class CentreHead(nn.Module):
    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.ctr = _build_branch(widths, 1)
        self.size = _build_branch(widths, 2)
        self.offset = _build_branch(widths, 2)
        # The biases are priors: a cell is background, and a target is a quarter of the crop wide.
        nn.init.constant_(self.ctr[-1].get_parameter("bias"), -3.0)
        nn.init.constant_(self.size[-1].get_parameter("bias"), -1.1)

    def forward(self, tokens: Tensor) -> Outputs:
        """Return `score_map` `(batch, rows, columns)` and two `(batch, 2, rows, columns)` maps.

        `size_map` is (w, h) in fractions of the crop, and `offset_map` is (x, y) in cells.
        """
        grid = reshape_to_grid(tokens).permute(0, 3, 1, 2)
        return {
            "score_map": self.ctr(grid)[:, 0].float().sigmoid().clamp(_EPSILON, 1 - _EPSILON),
            "size_map": self.size(grid).float().sigmoid().clamp(_EPSILON, 1 - _EPSILON),
            "offset_map": self.offset(grid).float(),
        }


def _build_branch(widths: tuple[int, ...], output_width: int) -> nn.Sequential:
    stages = [
        nn.Sequential(nn.Conv2d(*pair, 3, padding=1), nn.BatchNorm2d(pair[1]), nn.ReLU())
        for pair in pairwise(widths)
    ]
    return nn.Sequential(*stages, nn.Conv2d(widths[-1], output_width, 1))
