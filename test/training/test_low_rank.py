"""The closed-form fits from which a student starts."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from odonet_ros.network.odonet_n import PositionalLinear
from odonet_ros.training.low_rank import (
    compute_covariance,
    factorise_product,
    fit_linear,
    select_units,
)

seeds = st.integers(0, 1000)


@given(seeds, st.booleans())
@torch.no_grad()
def test_fit_recovers_a_linear_layer(seed, is_positional):
    torch.manual_seed(seed)
    expected, fitted = (
        PositionalLinear(6, 3, 5) if is_positional else nn.Linear(6, 3) for _ in range(2)
    )
    expected.bias.normal_()
    inputs = torch.randn(40, 5, 6) + 2
    fit_linear(fitted, inputs, expected(inputs))
    torch.testing.assert_close(fitted.state_dict(), expected.state_dict(), atol=0.01, rtol=0)


@given(seeds)
def test_factors_preserve_products_with_vectors_of_low_rank(seed):
    torch.manual_seed(seed)
    queries = torch.randn(200, 3) @ torch.linalg.qr(torch.randn(12, 3)).Q.T
    keys = torch.randn(200, 12) * torch.linspace(1, 4, 12)
    to_query, to_key = factorise_product(
        *(compute_covariance(x, False) for x in (queries, keys)), 3
    )
    actual = (queries @ to_query) @ (keys @ to_key).T
    torch.testing.assert_close(actual, queries @ keys.T, atol=0.05, rtol=0)


@given(seeds)
def test_selection_removes_duplicate_constant_and_unused_units(seed):
    torch.manual_seed(seed)
    distinct = torch.randn(200, 4)
    activations = torch.cat([distinct, distinct, torch.ones(200, 1), torch.randn(200, 1)], 1)
    out_weight = torch.cat([torch.rand(5, 9) + 0.5, torch.zeros(5, 1)], 1)
    selected = select_units(activations, out_weight, 4)
    assert selected.max() < 8
    assert sorted((selected % 4).tolist()) == [0, 1, 2, 3]
