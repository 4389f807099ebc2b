"""The conditions of one flight, sampled from a seed."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

DRIFT_DURATION_S = 30.0


@dataclass(frozen=True)
class Scenario:
    """The field names are the keys of `scenario` in `flights.json`."""

    seed: int
    target: Literal["car", "walker"]
    speed_m_s: float
    stop_at_s: float
    stop_s: float
    cover_at_s: float
    cover_s: float
    """The approximate duration of the occlusion by a roof, which starts at `cover_at_s`."""
    standoff_m: float
    height_m: float
    gimbal: bool
    latency_s: float
    """The delay from an image's exposure to the arrival of its estimate."""
    wind_m_s: tuple[float, float]
    """The mean wind (east, north). Gusts add up to 50% of its speed."""
    slope: tuple[float, float]
    """The terrain's gradient (east, north), in metres per metre."""
    mounting_error_deg: tuple[float, ...]
    """The camera's roll, pitch and yaw offsets, which are unknown to the follower."""
    twin: bool
    """Whether an identical distractor follows the target. Oncoming ones are always present."""
    rangefinder: bool
    barometer_error_m: float
    """The excess of the reported altitude at the hand-over, accumulated since arming."""
    barometer_drift_m: float
    """The further excess that accumulates in the first `DRIFT_DURATION_S` after the hand-over."""
    home_reset_m: float
    """The barometer's drift before arming, which arming removes from the height by moving home."""
    telemetry_delay_s: float
    """The link's delay of telemetry. 20% of it remains as a timestamp error."""
    body_frame_gimbal: bool
    """Servos relative to the body stabilise the gimbal, so that a tilt disturbs it briefly."""

    @classmethod
    def from_seed(cls, seed: int) -> "Scenario":
        """Sample a scenario. Four consecutive seeds span {car, walker} x {gimbal, fixed camera}."""
        random = np.random.default_rng(seed)

        def sample_vector(max_norm: float) -> tuple[float, float]:
            norm, angle = random.uniform(0, max_norm), random.uniform(0, math.tau)
            return norm * math.cos(angle), norm * math.sin(angle)

        is_car = seed % 2 == 0
        stop_at_s, cover_at_s = random.permutation([random.uniform(9, 11), random.uniform(19, 21)])
        return cls(
            seed=seed,
            target="car" if is_car else "walker",
            speed_m_s=random.uniform(6, 12) if is_car else random.uniform(1, 2.2),
            stop_at_s=float(stop_at_s),
            stop_s=random.uniform(1, 3),
            cover_at_s=float(cover_at_s),
            cover_s=random.uniform(1, 3),
            standoff_m=random.uniform(18, 22) if is_car else random.uniform(10, 13),
            height_m=random.uniform(13, 16) if is_car else random.uniform(7, 9),
            gimbal=seed % 4 < 2,
            latency_s=float(random.choice([0.05, 0.1, 0.15, 0.2])),
            wind_m_s=sample_vector(6),
            slope=sample_vector(0.1),
            mounting_error_deg=tuple(random.uniform(-1.5, 1.5, 3).tolist()),
            twin=seed % 5 == 0,
            rangefinder=bool(random.random() < 0.25),
            barometer_error_m=random.uniform(-1, 1),
            barometer_drift_m=random.uniform(-2, 2),
            home_reset_m=random.uniform(-2, 2),
            telemetry_delay_s=float(random.choice([0, 0.05, 0.1])),
            body_frame_gimbal=bool(random.random() < 0.5),
        )
