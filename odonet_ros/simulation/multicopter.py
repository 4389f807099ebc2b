"""Dynamics of a multicopter under an autopilot's velocity control, and of its gimbal."""

import math

import numpy as np

from odonet_ros.following.vehicle import Command, Quaternion
from odonet_ros.geometry.rotations import compute_quaternion, limit_magnitude, limit_norm

SETPOINT_TIMEOUT_S = 1.0
"""After this long without a command it brakes and hovers, as PX4 does by default."""
_GRAVITY_M_S2 = 9.81
_MAX_THRUST_M_S2 = 6.0  # horizontally, this is a tilt of 31 degrees
_DRAG_HZ = 0.12  # an airspeed of 12 m/s requires a tilt of 8 degrees
_VELOCITY_LAG_S, _TILT_LAG_S, _GIMBAL_LAG_S, _SERVO_LAG_S = 0.5, 0.15, 0.08, 0.06
# ArduPilot shapes a commanded yaw rate and limits its acceleration; the rate loop then lags.
_YAW_SHAPING_LAG_S, _YAW_LAG_S, _MAX_YAW_ACCELERATION_RAD_S2 = 0.15, 0.15, math.radians(270)
_TRIM_LAG_S = 1.5  # time constant with which the autopilot's integrator rejects a gust


class Multicopter:
    """A point mass with drag and first-order lags. Vectors have shape (3,), in ENU."""

    def __init__(
        self,
        position_m: np.ndarray,
        yaw_rad: float,
        gimbal_up_rad: float,
        wind_m_s: np.ndarray,
        body_frame_gimbal: bool = False,
    ) -> None:
        self.position_m, self.velocity_m_s = position_m, np.zeros(3)
        self.yaw_rad, self.yaw_rate_rad_s = yaw_rad, 0.0
        self._gimbal_rad, self._gimbal_rad_s = np.array([gimbal_up_rad, yaw_rad]), np.zeros(2)
        self._thrust_m_s2 = self._trim_m_s2 = -_DRAG_HZ * wind_m_s
        """The rotors' acceleration in excess of hover thrust, and the part that cancels drag."""
        self._command, self._command_age_s = Command(), 0.0
        self._shaped_yaw_rate_rad_s = 0.0
        self._body_frame_gimbal = body_frame_gimbal
        self._compensated_tilt_rad = self._compute_tilt_rad()
        """The part of the body's tilt that the servos of a body-frame gimbal have cancelled."""

    def advance_time(self, command: Command | None, wind_m_s: np.ndarray, dt_s: float) -> None:
        """Integrate one step. Without `command`, the last one holds for `SETPOINT_TIMEOUT_S`."""
        self._command_age_s = 0.0 if command else self._command_age_s + dt_s
        held_command = self._command if self._command_age_s < SETPOINT_TIMEOUT_S else Command()
        self._command = command = command or held_command

        def compute_gain(lag_s: float) -> float:
            """Return the fraction of an error that a first-order lag removes in `dt_s`."""
            return -math.expm1(-dt_s / lag_s)

        drag = _DRAG_HZ * (wind_m_s - self.velocity_m_s)
        self._trim_m_s2 = self._trim_m_s2 + compute_gain(_TRIM_LAG_S) * (-drag - self._trim_m_s2)
        velocity_error = command.velocity_m_s - self.velocity_m_s
        desired_thrust = velocity_error / _VELOCITY_LAG_S + self._trim_m_s2
        thrust_error = limit_norm(desired_thrust, _MAX_THRUST_M_S2) - self._thrust_m_s2
        self._thrust_m_s2 = self._thrust_m_s2 + compute_gain(_TILT_LAG_S) * thrust_error
        self.velocity_m_s = self.velocity_m_s + (self._thrust_m_s2 + drag) * dt_s
        self.position_m = self.position_m + self.velocity_m_s * dt_s

        shaping_error = command.yaw_rate_rad_s - self._shaped_yaw_rate_rad_s
        yaw_rate_step = compute_gain(_YAW_SHAPING_LAG_S) * shaping_error
        self._shaped_yaw_rate_rad_s += limit_magnitude(
            yaw_rate_step, _MAX_YAW_ACCELERATION_RAD_S2 * dt_s
        )
        yaw_rate_error = self._shaped_yaw_rate_rad_s - self.yaw_rate_rad_s
        self.yaw_rate_rad_s += compute_gain(_YAW_LAG_S) * yaw_rate_error
        self.yaw_rad += self.yaw_rate_rad_s * dt_s
        rates = command.gimbal_rates_rad_s or (0, 0)
        self._gimbal_rad_s += compute_gain(_GIMBAL_LAG_S) * (rates - self._gimbal_rad_s)
        self._gimbal_rad += self._gimbal_rad_s * dt_s
        self._gimbal_rad[0] = limit_magnitude(self._gimbal_rad[0], math.radians(100))
        self._compensated_tilt_rad += compute_gain(_SERVO_LAG_S) * self._compute_residual_tilt_rad()

    @property
    def attitude(self) -> Quaternion:
        """From body axes (FLU) to world axes."""
        roll, pitch = self._compute_tilt_rad().tolist()
        return compute_quaternion(roll, pitch, self.yaw_rad)

    @property
    def gimbal_attitude(self) -> Quaternion:
        """From the camera mount's axes (FLU) to world axes."""
        up_rad, yaw_rad = self._gimbal_rad.tolist()
        roll, pitch = self._compute_residual_tilt_rad().tolist()
        if not self._body_frame_gimbal:
            roll = pitch = 0
        return compute_quaternion(roll, pitch - up_rad, yaw_rad)

    def _compute_residual_tilt_rad(self) -> np.ndarray:
        return self._compute_tilt_rad() - self._compensated_tilt_rad

    def _compute_tilt_rad(self) -> np.ndarray:
        """Return the body's roll and pitch."""
        east, north, up = self._thrust_m_s2.tolist()
        cos, sin, lift = math.cos(self.yaw_rad), math.sin(self.yaw_rad), _GRAVITY_M_S2 + up
        forward, left = cos * east + sin * north, cos * north - sin * east
        roll = math.atan2(-left, math.hypot(forward, lift))
        return np.array([roll, math.atan2(forward, lift)])
