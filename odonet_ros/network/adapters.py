"""Low-rank adapters (LoRA) for frozen linear layers. Once merged, they add no inference time."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from odonet_ros.network.artifacts.model_directory import DOWN_SUFFIX, UP_SUFFIX


class Adapter(nn.Module):
    """A parametrisation that adds `up @ down` to a weight."""

    def __init__(self, up: Tensor, down: Tensor) -> None:
        super().__init__()
        self.up, self.down = nn.Parameter(up.float()), nn.Parameter(down.float())

    def forward(self, weight: Tensor) -> Tensor:
        return weight + self.up @ self.down


def attach_adapters(
    network: nn.Module, parts: Iterable[str], rank: int, stored: Mapping[str, Tensor]
) -> None:
    """Restore the `stored` adapters, and add zero-initialised ones to the other layers of `parts`.

    Only the adapters in `parts`, which are prefixes of module names, are trainable.
    """
    parts = tuple(parts)
    for name, layer in list(network.named_modules()):
        if not isinstance(layer, nn.Linear):
            continue
        weight_name, is_trainable = f"{name}.weight", name.startswith(parts)
        if weight_name + UP_SUFFIX in stored:
            adapter = Adapter(stored[weight_name + UP_SUFFIX], stored[weight_name + DOWN_SUFFIX])
        elif is_trainable:
            rows, columns = layer.weight.shape
            adapter = Adapter(torch.zeros(rows, rank), torch.randn(rank, columns) / columns**0.5)
        else:
            continue
        parametrize.register_parametrization(layer, "weight", adapter.requires_grad_(is_trainable))


def get_adapter_factors(network: nn.Module) -> dict[str, Tensor]:
    """Return the adapters' factors, keyed by their names in the weights file."""
    return {
        name.replace(".parametrizations.weight.0", ".weight") + suffix: factor.detach()
        for name, adapter in network.named_modules()
        if isinstance(adapter, Adapter)
        for suffix, factor in ((UP_SUFFIX, adapter.up), (DOWN_SUFFIX, adapter.down))
    }
