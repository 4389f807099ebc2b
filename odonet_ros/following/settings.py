"""The follower's settings. The defaults are conservative, for a first flight."""

from typing import Any, Literal

from pydantic import Field, model_validator

from odonet_ros.settings import Settings

Mode = Literal["look", "follow", "overhead", "orbit"]
"""The order gives the mode's number in a MAVLink command."""


class FollowerSettings(Settings):
    """Setpoints, camera geometry, range priors, gains, safety limits and timeouts."""

    mode: Mode = Field(
        default="look",
        description="Only point, keep a stand-off, stay above the target, or circle it.",
    )
    standoff_m: float = Field(
        default=0.0,
        ge=0,
        le=500,
        description="Horizontal distance to the target. 0 keeps the distance at the hand-over.",
    )
    height_m: float = Field(
        default=0.0, ge=0, le=500, description="Height setpoint. 0 keeps the hand-over's."
    )
    orbit_speed_m_s: float = Field(
        default=2.0,
        ge=-10,
        le=10,
        description="Speed around the target in orbit. Positive is anticlockwise seen from above.",
    )
    enable_channel: int = Field(
        default=0,
        ge=0,
        le=18,
        description="The RC channel of a switch that enables and releases. 0 is none.",
    )

    gimbal: bool = Field(
        default=False, description="The camera is on a gimbal, which the follower controls."
    )
    field_of_view_deg: float = Field(
        default=0.0,
        ge=0,
        le=170,
        description="Horizontal field of view, for a camera without calibration. 0 is unknown.",
    )
    camera_pitch_deg: float = Field(
        default=0.0, ge=-90, le=90, description="Downward pitch of the camera on its mount."
    )
    camera_yaw_deg: float = Field(
        default=0.0, ge=-180, le=180, description="Leftward yaw of the camera on its mount."
    )
    camera_roll_deg: float = Field(
        default=0.0, ge=-180, le=180, description="Clockwise camera roll, seen from behind."
    )
    camera_delay_s: float = Field(
        default=0.0, ge=0, le=1, description="Time from an image's exposure to its stamp."
    )

    ground_from_deg: float = Field(
        default=8.0,
        ge=2,
        le=90,
        description="Minimum depression angle for ranging by ground intersection. 90 disables it.",
    )
    target_height_m: float = Field(
        default=1.7,
        ge=0,
        le=20,
        description="The target's height. For an upright target, it is also a prior for the range.",
    )
    target_size_m: float = Field(
        default=0.0,
        ge=0,
        le=100,
        description="Geometric mean of the target's visible width and height. 0 is unknown.",
    )
    start_range_m: float = Field(
        default=0.0, ge=0, le=1000, description="Range at target selection. 0 is unknown."
    )

    pointing_gain_hz: float = Field(
        default=2.0,
        ge=0.1,
        le=10,
        description="Angular rate per unit of pointing error. The vehicle's yaw uses at most 4.",
    )
    turn_lag_s: float = Field(
        default=0.1, ge=0, le=0.5, description="Delay of the camera's response to a rate command."
    )
    position_gain_hz: float = Field(
        default=0.4, ge=0.05, le=2, description="Speed per unit of distance or height error."
    )
    sideways_share: float = Field(
        default=0.5,
        ge=0,
        le=1,
        description="Feed-forward fraction of the target's lateral velocity. 1 flies alongside it.",
    )
    warning_share: float = Field(
        default=0.5, ge=0, le=0.9, description="Speed factor during a drift warning."
    )

    max_speed_m_s: float = Field(default=3.0, ge=0.1, le=25, description="Speed in any direction.")
    max_backward_m_s: float = Field(
        default=1.0, ge=0, le=25, description="Speed opposite to the vehicle's heading."
    )
    max_climb_m_s: float = Field(default=1.0, ge=0, le=5, description="Climb or descent rate.")
    max_acceleration_m_s2: float = Field(
        default=1.5, ge=0.1, le=10, description="Slew rate of the command. Stops are exempt."
    )
    max_yaw_rate_deg_s: float = Field(
        default=45.0, ge=1, le=180, description="The vehicle's yaw rate."
    )
    max_gimbal_rate_deg_s: float = Field(
        default=60.0, ge=1, le=360, description="The gimbal's angular rate about each axis."
    )
    min_height_m: float = Field(
        default=5.0, ge=1, le=500, description="Height below which it neither descends nor follows."
    )
    max_height_m: float = Field(default=50.0, ge=3, le=500, description="Maximum height.")
    min_standoff_m: float = Field(
        default=5.0, ge=1, le=500, description="Minimum range to the target."
    )
    max_distance_m: float = Field(
        default=100.0, ge=5, le=10_000, description="Horizontal distance from the hand-over."
    )

    timeout_s: float = Field(
        default=0.4, ge=0.1, le=2, description="Age of a measurement or of telemetry that stops it."
    )
    coast_s: float = Field(
        default=1.5, ge=0, le=5, description="How long pointing continues after target loss."
    )
    resume_within_s: float = Field(
        default=5.0, ge=0.5, le=30, description="Duration of target loss that releases control."
    )
    resume_radius_m: float = Field(
        default=1.5,
        ge=0.5,
        le=100,
        description="Gate radius around the predicted position. It grows during an occlusion.",
    )

    @model_validator(mode="after")
    def _check_limits(self) -> "FollowerSettings":
        min_m, max_m = self.min_height_m, self.max_height_m
        if max_m < min_m + 2:
            raise ValueError(f"max_height_m must be >= min_height_m + 2 = {min_m + 2}; got {max_m}")
        if 0 < self.standoff_m < self.min_standoff_m:
            expected = f"0 or >= min_standoff_m = {self.min_standoff_m}"
            raise ValueError(f"standoff_m must be {expected}; got {self.standoff_m}")
        if self.height_m and not min_m <= self.height_m <= max_m:
            expected = f"0 or between min_height_m = {min_m} and max_height_m = {max_m}"
            raise ValueError(f"height_m must be {expected}; got {self.height_m}")
        return self


SIMULATION_PROFILE: dict[str, Any] = {
    "max_speed_m_s": 18.0,
    "max_backward_m_s": 5.0,
    "max_climb_m_s": 2.0,
    "max_acceleration_m_s2": 4.0,
    "max_yaw_rate_deg_s": 90.0,
    "max_gimbal_rate_deg_s": 120.0,
    "max_distance_m": 500.0,
    "sideways_share": 0.7,
    "warning_share": 0.85,
    "coast_s": 4.0,
}
"""Limits wide enough to follow a car, with the default gains. Not for a real vehicle."""
