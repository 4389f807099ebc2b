"""The optimiser of the stage `distil`."""

import copy

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from odonet_ros.training.muon import MuonAdam, orthogonalise_matrices


@given(
    singular_values=st.lists(st.floats(0.1, 1), min_size=1, max_size=24),
    extra_row_count=st.integers(0, 24),
    is_transposed=st.booleans(),
    scale=st.floats(1e-6, 1e3),
    seed=st.integers(0, 2**31),
)
def test_orthogonalise_keeps_singular_vectors_and_brings_singular_values_near_one(
    singular_values, extra_row_count, is_transposed, scale, seed
):
    rank, generator = len(singular_values), torch.Generator().manual_seed(seed)
    left, right = (
        torch.linalg.qr(torch.randn(row_count, rank, generator=generator)).Q
        for row_count in (rank + extra_row_count, rank)
    )
    if is_transposed:
        left, right = right, left
    matrix = left * torch.tensor(singular_values) @ right.T
    for result in orthogonalise_matrices(torch.stack([matrix, scale * matrix])):
        values = (left.T @ result @ right).diagonal()
        assert 0.65 < values.min() <= values.max() < 1.25
        torch.testing.assert_close(result, left * values @ right.T, atol=1e-3, rtol=0)


def test_orthogonalise_leaves_a_zero_gradient_at_zero():
    assert not orthogonalise_matrices(torch.zeros(1, 16, 32)).any()


def build_network():
    """Return a network with weights for Muon, and biases and a narrow layer for Adam."""
    torch.manual_seed(0)
    layers = nn.Conv2d(16, 32, 2), nn.Flatten(), nn.Tanh(), nn.Linear(32, 16), nn.Linear(16, 2)
    return nn.Sequential(*layers)


def build_optimiser(network):
    return MuonAdam(network, dict.fromkeys(network.state_dict(), 0.01))


def run_steps(network, optimiser, step_count):
    """Train on a fixed regression problem, and return each step's loss."""
    inputs = torch.randn(64, 16, 2, 2, generator=torch.Generator().manual_seed(1))
    losses = []
    for _ in range(step_count):
        network.zero_grad()
        loss = nn.functional.mse_loss(network(inputs), inputs[:, :2, 0, 0])
        loss.backward()
        optimiser.scale_rates(1)
        optimiser.step()
        losses.append(loss.item())
    return losses


def test_optimiser_reduces_the_loss_and_updates_every_parameter():
    network = build_network()
    losses = run_steps(network, build_optimiser(network), 60)
    assert losses[-1] < 0.05 * losses[0]
    assert not any(map(torch.equal, network.parameters(), build_network().parameters()))


def test_optimiser_continues_identically_after_its_state_is_saved_and_loaded(tmp_path):
    network = build_network()
    optimiser = build_optimiser(network)
    run_steps(network, optimiser, 3)
    torch.save(optimiser.state_dict(), tmp_path / "state.pt")
    resumed_network, restarted_network = copy.deepcopy(network), copy.deepcopy(network)
    resumed_optimiser = build_optimiser(resumed_network)
    resumed_optimiser.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))

    expected = run_steps(network, optimiser, 3)
    assert run_steps(resumed_network, resumed_optimiser, 3) == expected
    assert run_steps(restarted_network, build_optimiser(restarted_network), 3) != expected
