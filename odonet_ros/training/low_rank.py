"""Closed-form fits that replace a layer by a narrower one. Tensors are channels-last samples."""

import torch
from torch import Tensor, nn

_RIDGE = 1e-4  # times the mean variance
_ELIMINATION_FRACTION = 0.025  # of the remaining units, removed in one round


def compute_covariance(samples: Tensor, centred: bool = True) -> Tensor:
    """Return the channels' covariance, or their second moments, plus a ridge. It is in fp64."""
    rows = samples.flatten(0, -2)
    rows = rows - rows.mean(0) if centred else rows
    moments = (rows.T @ rows).double() / len(rows)
    return moments + (_RIDGE * moments.diag().mean() + 1e-12) * torch.eye(len(moments)).to(moments)


def fit_linear(layer: nn.Linear, inputs: Tensor, targets: Tensor) -> None:
    """Set `layer` to the least-squares map. Its bias may have one row for each token."""
    inputs = inputs.reshape(-1, *layer.bias.shape[:-1], layer.in_features)
    targets = targets.reshape(-1, *layer.bias.shape)
    mean = inputs.mean(0)
    rows = (inputs - mean).flatten(0, -2)
    cross = rows.T @ (targets - targets.mean(0)).flatten(0, -2) / len(rows)
    weight = torch.linalg.solve(compute_covariance(rows, centred=False), cross.double()).float()
    layer.weight.copy_(weight.T)
    layer.bias.copy_(targets.mean(0) - mean @ weight)


def factorise_product(left: Tensor, right: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Return the `(channels, rank)` maps A and B for which `(a @ A) · (b @ B)` is nearest `a · b`.

    `left` and `right` are the second moments of a and b, which are treated as independent.
    """
    left, right = torch.linalg.cholesky(left), torch.linalg.cholesky(right)
    u, values, v_transposed = torch.linalg.svd(left.T @ right)
    scale = values[:rank].rsqrt()
    return (right @ v_transposed[:rank].T * scale).float(), (left @ u[:, :rank] * scale).float()


def select_units(activations: Tensor, out_weight: Tensor, count: int) -> Tensor:
    """Return the indices of `count` hidden units from which an MLP's output is best predicted.

    This is backward elimination, as in Optimal Brain Surgeon: the units that remain take over
    whatever they can predict of those that are removed.
    """
    precision, weight = torch.linalg.inv(compute_covariance(activations)), out_weight.double()
    indices = torch.arange(len(precision), device=weight.device)
    while (excess := len(indices) - count) > 0:
        order = (weight.square().sum(0) / precision.diag()).argsort()
        removed_count = min(int(_ELIMINATION_FRACTION * len(indices)) + 1, excess)
        removed, kept = order[:removed_count], order[removed_count:]
        transfer = torch.linalg.solve(precision[removed][:, removed], precision[removed][:, kept])
        weight = weight[:, kept] - weight[:, removed] @ transfer
        precision = precision[kept][:, kept] - precision[kept][:, removed] @ transfer
        indices = indices[kept]
    return indices
