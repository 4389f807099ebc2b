"""Changes of the settings in flight: which are allowed, and how they take effect."""

import math

from odonet_ros.errors import InputError
from odonet_ros.following.settings import FollowerSettings

_SPEED_LIMITS = "max_speed_m_s", "max_backward_m_s", "max_climb_m_s"
GEOMETRY_SETTINGS = "mode", "standoff_m", "height_m"
ADJUSTABLE_SETTINGS = (
    *GEOMETRY_SETTINGS,
    "orbit_speed_m_s",
    *_SPEED_LIMITS,
    "max_yaw_rate_deg_s",
    "min_height_m",
    "max_height_m",
)


def ramp_speed_limits(
    current: FollowerSettings, requested: FollowerSettings, speed_m_s: float, step_s: float
) -> FollowerSettings:
    """Return `requested`, with each lowered speed limit falling at `max_acceleration_m_s2`.

    `speed_m_s` is that of the last command. A limit above it is inactive, and needs no ramp.
    """
    decrease_m_s = requested.max_acceleration_m_s2 * step_s
    limits_m_s = {
        name: limit_m_s
        for name in _SPEED_LIMITS
        if (limit_m_s := min(getattr(current, name), speed_m_s) - decrease_m_s)
        > getattr(requested, name)
    }
    return requested.model_copy(update=limits_m_s) if limits_m_s else requested


def check_target_stays_in_view(
    settings: FollowerSettings, standoff_m: float, height_m: float, half_view_rad: float
) -> None:
    """Raise `InputError` if a fixed camera cannot see a target at this distance and depth."""
    depression_deg = math.degrees(math.atan2(height_m, standoff_m))
    pitch_deg, half_view_deg = settings.camera_pitch_deg, math.degrees(half_view_rad)
    if abs(depression_deg - pitch_deg) > half_view_deg:
        raise InputError(
            f"the target would be {depression_deg:.0f} deg below the horizon; the fixed camera "
            f"sees {pitch_deg - half_view_deg:.0f} to {pitch_deg + half_view_deg:.0f} deg"
        )
