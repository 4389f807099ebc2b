"""Estimation of the remaining offset between the stamps of images and those of telemetry.

With an offset, a rotation of the camera appears as motion of the target. A follower that responds
tilts the vehicle again, and the loop rocks. Over a short window the target's own path is close to
a parabola, so whatever else correlates with the camera's angular velocity is due to the offset.
"""

import math

import numpy as np

from odonet_ros.geometry.rotations import limit_magnitude

_WINDOW_S, _MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT = 0.75, 6, 200
_PRIOR_STD_S, _MAX_OFFSET_S, _MEMORY_S = 0.04, 0.15, 30.0
_MIN_RESIDUAL_RAD = 0.002


class TimeOffsetEstimator:
    """Fits `offset_s` by weighted least squares, with exponential forgetting."""

    def __init__(self) -> None:
        self.offset_s = 0.0
        """Add it to an image's stamp to obtain the telemetry's stamp for the exposure."""
        self._information = self._weighted_offset = 0.0
        self._samples: list[np.ndarray] = []
        """Rows of stamp, camera position, ray at zero offset, and the ray's rate of change."""

    def add_sample(
        self,
        stamp: float,
        camera_m: np.ndarray,
        ray: np.ndarray,
        camera_rad_s: np.ndarray,
        range_m: float,
    ) -> None:
        """`ray` was computed with the current `offset_s`. All vectors are in world axes."""
        if self._samples and not 0 < stamp - self._samples[-1][0] < _WINDOW_S / 2:
            self._samples.clear()
        ray_rate = np.cross(camera_rad_s, ray)
        self._samples.append(np.r_[stamp, camera_m, ray - self.offset_s * ray_rate, ray_rate])
        count = len(self._samples)
        complete = count >= _MIN_SAMPLE_COUNT and stamp - self._samples[0][0] >= _WINDOW_S
        if complete or count >= _MAX_SAMPLE_COUNT:
            self._fit_window(np.array(self._samples), range_m)
            self._samples.clear()

    def _fit_window(self, samples: np.ndarray, range_m: float) -> None:
        centred = samples - samples[-1]
        basis = np.linalg.qr(np.vander(centred[:, 0], 3))[0]
        detrended = centred - basis @ (basis.T @ centred)
        ray = samples[:, 4:7].mean(0)
        translation = detrended[:, 1:4] - np.outer(detrended[:, 1:4] @ ray, ray)
        errors_rad, rates_rad_s = detrended[:, 4:7] + translation / range_m, detrended[:, 7:]

        residuals_rad = errors_rad + self.offset_s * rates_rad_s
        variance = np.sum(residuals_rad**2) / (2 * (len(samples) - 3)) + _MIN_RESIDUAL_RAD**2
        decay = math.exp(centred[0, 0] / _MEMORY_S)
        self._information = decay * self._information + np.sum(rates_rad_s**2) / variance
        self._weighted_offset *= decay
        self._weighted_offset -= np.sum(errors_rad * rates_rad_s) / variance
        offset_s = self._weighted_offset / (self._information + _PRIOR_STD_S**-2)
        self.offset_s = limit_magnitude(offset_s, _MAX_OFFSET_S)
