"""Weighted ridge regression in closed form. `rows` is (samples, features)."""

import numpy as np

_MAX_SAMPLE_WEIGHT = 3.0


def solve_ridge(
    rows: np.ndarray, labels: np.ndarray, penalty: float, sample_weights: np.ndarray | None = None
) -> np.ndarray:
    """Minimise `|sample_weights * (rows @ w - labels)|² + penalty * |w|²` by the smaller system."""
    if sample_weights is not None:
        rows, labels = rows * sample_weights[:, None], labels * sample_weights
    return (solve_dual if rows.shape[0] < rows.shape[1] else solve_primal)(rows, labels, penalty)


def solve_primal(rows: np.ndarray, labels: np.ndarray, penalty: float) -> np.ndarray:
    """Solve the (features, features) system."""
    return _solve_regularised(rows.T @ rows, penalty, rows.T @ labels)


def solve_dual(rows: np.ndarray, labels: np.ndarray, penalty: float) -> np.ndarray:
    """Solve the (samples, samples) system."""
    return rows.T @ _solve_regularised(rows @ rows.T, penalty, labels)


def compute_sample_weights(residuals: np.ndarray) -> np.ndarray:
    """Return CARE's adaptive weights, which grow with the residuals of the previous fit.

    They are averaged with 1, because otherwise successive fits oscillate between two solutions.
    """
    relative = abs(residuals) / max(float(abs(residuals).mean()), 1e-6)
    return np.minimum((1 + relative) / 2, _MAX_SAMPLE_WEIGHT)


def _solve_regularised(gram: np.ndarray, penalty: float, targets: np.ndarray) -> np.ndarray:
    gram.flat[:: len(gram) + 1] += penalty
    return np.linalg.solve(gram, targets)
