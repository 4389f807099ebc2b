"""A constant-velocity Kalman filter for the target, with camera motion compensation."""

import math

import numpy as np

from odonet_ros.geometry import Box
from odonet_ros.tracking.estimate import Motion, Vector
from odonet_ros.tracking.timing import measure_time

# The axes are x, y and log size. Noise is in target sizes, so that all three axes share one 2 x 2
# covariance of value and rate.
_MEASUREMENT_STD = 0.05
_ACCELERATION_STD = 8.0  # per second squared
_INITIAL_SPEED_STD = 5.0  # per second
_NOISE_TIME_CONSTANT_S = 1.0
_VELOCITY_DECAY_S = 2.0  # time constant while the target is lost


class KalmanFilter:
    """Boxes are in pixels."""

    def __init__(self, box: Box) -> None:
        self.box = box
        """The last measurement, propagated to the newest frame."""
        self._value, self._rate = _to_axes(box), np.zeros(3)
        self._covariance = np.diag([_MEASUREMENT_STD**2, _INITIAL_SPEED_STD**2])
        self._noise_scale = np.ones(3)  # the moving average of the squared normalised innovation
        self._camera_rate: np.ndarray | None = None
        self._step_s = 0.0  # until the first prediction
        self._relative_step_std = 0.0

    @measure_time("motion")
    def predict_state(
        self, warp: np.ndarray | None, step_s: float, is_lost: bool, step_std_s: float = 0.0
    ) -> None:
        """Advance by one frame, in which the camera moved the image by the 2 x 3 map `warp`.

        `step_std_s` is the uncertainty of `step_s`.
        """
        camera_shift = np.zeros(3)
        if warp is not None:
            zoom = math.log(np.linalg.det(warp[:, :2])) / 2
            camera_shift[:] = *(warp @ (*self.box.centre, 1) - self.box.centre), zoom
            self._rate[:2] = warp[:, :2] @ self._rate[:2]
        self._set_camera_rate(None if warp is None else camera_shift / step_s)
        if is_lost:
            self._rate *= math.exp(-step_s / _VELOCITY_DECAY_S)
        shift = camera_shift + self._rate * step_s
        self._value += shift
        self.box = self.box._replace(x=self.box.x + shift[0].item(), y=self.box.y + shift[1].item())
        transition = np.array([[1, step_s], [0, 1]])
        noise = _ACCELERATION_STD * np.array([step_s**2 / 2, step_s])
        self._covariance = transition @ self._covariance @ transition.T + np.outer(noise, noise)
        self._covariance[0, 0] += (abs(self._rate / self._units).max() * step_std_s) ** 2
        self._step_s, self._relative_step_std = step_s, step_std_s / step_s

    @measure_time("motion")
    def correct_state(self, box: Box) -> None:
        """Update the state with a measurement on the newest frame."""
        decay = math.exp(-self._step_s / _NOISE_TIME_CONSTANT_S)
        self._noise_scale = decay * self._noise_scale + (1 - decay) * self._square_innovation(box)
        innovation = _to_axes(box) - self._value
        gain = self._covariance[0] / self._innovation_variance
        self._value += gain[0] * innovation
        self._rate += gain[1] * innovation
        self._covariance -= np.outer(gain, self._covariance[0])
        self.box = box

    def compute_normalised_innovation(self, box: Box) -> float:
        """Return the distance of `box` from the prediction, in this target's recent RMS errors."""
        return math.sqrt((self._square_innovation(box) / (self._noise_scale + 0.1)).mean())

    def get_motion(self, network_offset_px: Vector) -> Motion:
        """Return the image-plane rates, which include the camera's contribution."""
        has_camera_rate = self._camera_rate is not None
        camera_rate = np.zeros(3) if self._camera_rate is None else self._camera_rate
        rate = self._rate + camera_rate
        variance = self._covariance[1, 1] * self._noise_scale * self._units**2
        variance += (rate * self._relative_step_std) ** 2
        x, y, scale = rate.tolist()
        return Motion(
            velocity_px_s=(x, y),
            scale_rate_hz=scale,
            variance=tuple(variance.tolist()),
            camera_velocity_px_s=tuple(camera_rate[:2].tolist()) if has_camera_rate else None,
            camera_scale_rate_hz=camera_rate[2].item() if has_camera_rate else None,
            network_offset_px=network_offset_px,
        )

    def _set_camera_rate(self, rate: np.ndarray | None) -> None:
        """While the camera's rate is unknown, the filter's rate is the sum of both motions."""
        if rate is None and self._camera_rate is not None:
            self._rate += self._camera_rate
        elif rate is not None and self._camera_rate is None and self._step_s:
            self._rate -= rate
        self._camera_rate = rate

    def _square_innovation(self, box: Box) -> np.ndarray:
        innovation = (_to_axes(box) - self._value) / self._units
        return np.asarray(innovation**2 / self._innovation_variance)

    @property
    def _innovation_variance(self) -> float:
        return float(self._covariance[0, 0] + _MEASUREMENT_STD**2)

    @property
    def _units(self) -> np.ndarray:
        return np.array([self.box.size, self.box.size, 1])


def _to_axes(box: Box) -> np.ndarray:
    return np.array([*box.centre, math.log(box.size)])
