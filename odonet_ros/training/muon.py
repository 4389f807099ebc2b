"""Muon for a network's matrices and Adam for its other parameters, capturable in a CUDA graph.

`torch.optim.Muon` accepts neither convolutions nor a learning rate that stays on the device.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315  # by Jordan et al., as in torch.optim.Muon
_NEWTON_SCHULZ_ITERATIONS = 5
_ADAM_UPDATE_RMS = 0.2  # Muon's updates are scaled to this, so that both take one learning rate
_MIN_MATRIX_SIDE = 16
_WEIGHT_DECAY = 0.02


def is_matrix(name: str, parameter: Tensor) -> bool:
    """Whether Muon suits a parameter: the weight of a linear layer or a dense convolution."""
    is_weight = name.endswith("weight") and parameter.ndim > 1
    return is_weight and min(parameter.shape[:2]) >= _MIN_MATRIX_SIDE


def orthogonalise_matrices(matrices: Tensor) -> Tensor:
    """Bring the singular values of `(batch, rows, columns)` matrices close to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise_matrices(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.bfloat16() if x.is_cuda else x
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x.float()


class MuonAdam:
    """`learning_rates` maps parameter names to peak rates. Call `scale_rates` before `step`."""

    def __init__(self, network: nn.Module, learning_rates: dict[str, float]) -> None:
        device = next(network.parameters()).device
        self._matrices: dict[tuple[float, torch.Size], list[Tensor]] = defaultdict(list)
        adam_groups: dict[float, list[Tensor]] = defaultdict(list)
        for name, parameter in network.named_parameters():
            if is_matrix(name, parameter):
                self._matrices[learning_rates[name], parameter.shape].append(parameter)
            else:
                adam_groups[learning_rates[name]].append(parameter)
        self._momenta = [torch.zeros_like(torch.stack(group)) for group in self._matrices.values()]
        self._rates = {peak: torch.zeros((), device=device) for peak in learning_rates.values()}
        self._adam = torch.optim.Adam(
            [{"params": group, "peak_rate": peak} for peak, group in adam_groups.items()],
            betas=(0.9, 0.98),
            fused=True,
            capturable=device.type == "cuda",
        )

    def scale_rates(self, factor: float) -> None:
        """Set each learning rate to `factor` times its peak, in place."""
        for peak, rate in self._rates.items():
            rate.fill_(factor * peak)
        for group in self._adam.param_groups:
            group["lr"] = self._rates[group["peak_rate"]]

    @torch.no_grad()
    def step(self) -> None:
        self._adam.step()
        for ((peak, _), group), momentum in zip(self._matrices.items(), self._momenta, strict=True):
            gradients = torch.stack(
                [torch.zeros_like(x) if x.grad is None else x.grad for x in group]
            )
            momentum.lerp_(gradients, 1 - _MOMENTUM)
            updates = orthogonalise_matrices(gradients.lerp(momentum, _MOMENTUM).flatten(2))
            updates *= _ADAM_UPDATE_RMS * max(updates.shape[1:]) ** 0.5
            updates = updates.reshape(gradients.shape) + _WEIGHT_DECAY * torch.stack(group)
            torch._foreach_sub_(group, (self._rates[peak] * updates).unbind())

    def state_dict(self) -> dict[str, Any]:
        return {"adam": self._adam.state_dict(), "momenta": self._momenta}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(state["adam"])
        for momentum, saved in zip(self._momenta, state["momenta"], strict=True):
            momentum.copy_(saved)
