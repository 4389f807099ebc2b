"""Range from parallax: how the line of sight responds to the vehicle's own manoeuvres."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

_WINDOW_S, _MIN_WINDOW_S, _SOLVE_INTERVAL_S = 6.0, 3.0, 2.0
_MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT = 12, 600
_UNMODELLED_MOTION_M = 0.06  # RMS: errors of the position estimate, and the target's gait
_MAX_STD = 0.2  # of the logarithm of the range


class ParallaxFix(NamedTuple):
    """A triangulated correction of the range, with its standard deviation."""

    log_range_error: float
    """The logarithm of the triangulated range over the range that was estimated."""
    std: float


class ParallaxWindow:
    """Fits a constant-velocity target to the recent lines of sight.

    Only the vehicle's deviation from constant velocity, across the line of sight, is a usable
    baseline. Following at a steady speed therefore gives no fix. A target that manoeuvres leaves
    a large residual, and gives none either.
    """

    def __init__(self) -> None:
        self._samples: deque[np.ndarray] = deque(maxlen=_MAX_SAMPLE_COUNT)
        """Rows of stamp, camera position and estimated offset from the camera to the target."""
        self._solve_stamp = -math.inf

    def add_sample(self, stamp: float, camera_m: np.ndarray, offset_m: np.ndarray) -> None:
        """Add the camera's position and its offset to the target, both in world axes."""
        while self._samples and not 0 < stamp - self._samples[0][0] <= _WINDOW_S:
            self._samples.popleft()
        self._samples.append(np.concatenate([[stamp], camera_m, offset_m]))

    def scale_range(self, factor: float) -> None:
        """Apply a correction of the estimated range to the stored offsets."""
        for sample in self._samples:
            sample[4:] *= factor

    def triangulate_target(self) -> ParallaxFix | None:
        """Return a fix if one is due and the geometry supports it."""
        if len(self._samples) < _MIN_SAMPLE_COUNT:
            return None
        first_stamp, stamp = self._samples[0][0], self._samples[-1][0]
        if (
            stamp - first_stamp < _MIN_WINDOW_S
            or 0 <= stamp - self._solve_stamp < _SOLVE_INTERVAL_S
        ):
            return None
        self._solve_stamp = stamp

        samples = np.array(self._samples)
        samples[:, 0] -= stamp
        mean_ray = samples[:, 4:].mean(0)
        transverse_axes = np.linalg.svd(mean_ray[None])[2][1:].T
        centred = samples - samples.mean(0)
        times_s = centred[:, :1]
        detrended = centred - times_s * (times_s.T @ centred) / (times_s.T @ times_s)
        baseline_m, offset_m = (
            detrended[:, 1:4] @ transverse_axes,
            detrended[:, 4:] @ transverse_axes,
        )

        # At the true scale the offset mirrors the baseline: offset_m = -scale * baseline_m.
        baseline_rms_m = _compute_rms(baseline_m)
        if baseline_rms_m < _UNMODELLED_MOTION_M:
            return None
        scale = -float(np.sum(offset_m * baseline_m) / np.sum(baseline_m**2))
        if scale <= 0:
            return None
        residual_rms_m = _compute_rms(offset_m + scale * baseline_m) / scale
        # Residuals are correlated in time, so the sample count does not reduce the error.
        std = math.hypot(residual_rms_m, _UNMODELLED_MOTION_M) / baseline_rms_m
        return ParallaxFix(-math.log(scale), std) if std <= _MAX_STD else None


def _compute_rms(vectors: np.ndarray) -> float:
    return math.sqrt(np.sum(vectors**2) / len(vectors))
