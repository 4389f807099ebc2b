"""The real follower and mavlink link on a SITL vehicle, with synthetic tracker output."""

import math
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from sitl_autopilot import GUIDED, GroundTruth, build_rotation, mav

from odonet_ros.following.follower import Follower
from odonet_ros.following.mavlink.autopilot_link import MavlinkLink
from odonet_ros.following.settings import FollowerSettings
from odonet_ros.following.vehicle import Decision, Engagement, Telemetry
from odonet_ros.geometry import Box
from odonet_ros.tracking import Estimate, State

IMAGE_SIZE, FIELD_OF_VIEW_DEG = (640, 480), 80
FOCAL_PX = IMAGE_SIZE[0] / 2 / math.tan(math.radians(FIELD_OF_VIEW_DEG / 2))
FRAME_PERIOD_S, TRACKER_LATENCY_S, BOX_NOISE_PX = 1 / 15, 0.08, 0.5
CONTROL_PERIOD_S = 1 / 30
HEIGHT_M, STANDOFF_M, CAMERA_PITCH_DEG = 10.0, 20.0, 25.0


@dataclass
class Walker:
    """Stands until `start_s`, then walks straight. The ground is a plane through (0, 0, 0)."""

    origin_m: tuple[float, float] = (0.0, STANDOFF_M)
    velocity_m_s: tuple[float, float] = (0.0, 1.5)
    northward_slope: float = 0.0
    start_s: float = math.inf
    size_m: tuple[float, float, float] = (0.5, 0.4, 1.75)

    def compute_centre(self, time_s):
        east, north = self.origin_m + np.multiply(self.velocity_m_s, max(time_s - self.start_s, 0))
        return np.array([east, north, self.northward_slope * north + self.size_m[2] / 2])


class SyntheticCamera:
    """Projects a walker to a noisy box. `mounting` is the rotation from camera to mount axes."""

    def __init__(self, pitch_deg, error_deg=(0, 0, 0)):
        self.mounting = build_rotation(*np.radians(np.add(error_deg, (0, -pitch_deg, 0))))
        self._random = np.random.default_rng(0)

    def synthesise_estimate(self, walker, ground_truth):
        if not walker:
            return Estimate(ground_truth.time_s, image_size=IMAGE_SIZE)
        offsets_m = np.array(list(product((-0.5, 0.5), repeat=3))) * walker.size_m
        corners_m = walker.compute_centre(ground_truth.time_s) + offsets_m - ground_truth.position_m
        forward, left, up = (corners_m @ ground_truth.camera_mount @ self.mounting).T
        pixels = (
            np.divide(IMAGE_SIZE, 2) - FOCAL_PX * np.column_stack([left, up]) / forward[:, None]
        )
        if forward.min() <= 0 or pixels.min() < 0 or (pixels > IMAGE_SIZE).any():
            return Estimate(ground_truth.time_s, 1, State.LOST, image_size=IMAGE_SIZE)
        edges_px = self._random.normal([*pixels.min(axis=0), *pixels.max(axis=0)], BOX_NOISE_PX)
        box = Box.from_corners(*edges_px.tolist())
        return Estimate(ground_truth.time_s, 1, State.TRACKING, box, 1.0, image_size=IMAGE_SIZE)


class Record(NamedTuple):
    ground_truth: GroundTruth
    to_target_m: np.ndarray
    decision: Decision
    telemetry: Telemetry | None

    @property
    def standoff_m(self):
        return math.hypot(*self.to_target_m[:2])

    @property
    def pointing_error_deg(self):
        forward, left, _ = self.to_target_m @ self.ground_truth.camera_mount
        return math.degrees(math.atan2(left, forward))


class Flight:
    """`settings` override the follower's defaults, beyond the task and the camera's description."""

    def __init__(self, autopilot, **settings):
        camera_pitch_deg = 0.0 if settings.get("gimbal") else CAMERA_PITCH_DEG
        task = {"mode": "follow", "standoff_m": STANDOFF_M, "height_m": HEIGHT_M}
        camera = {"field_of_view_deg": FIELD_OF_VIEW_DEG, "camera_pitch_deg": camera_pitch_deg}
        self.autopilot, self.follower = (
            autopilot,
            Follower(FollowerSettings(**task | camera | settings)),
        )
        self.walker, self.telemetry, self.is_follower_alive = None, None, True
        self.decision = Decision(Engagement.DISABLED)
        self.camera = SyntheticCamera(camera_pitch_deg)
        self._next_step_s = self._next_frame_s = autopilot.time_s
        self.link = MavlinkLink(
            autopilot.link_address,
            1,
            self.follower.settings.gimbal,
            lambda: autopilot.time_s,
            self._on_telemetry,
        )

    def run_for(self, duration_s):
        end_s, records = self.autopilot.time_s + duration_s, []
        while self.autopilot.time_s < end_s:
            records.append(self._run_cycle())
        return records

    def run_until(self, condition, timeout_s=60, retry=lambda: None):
        """Call `retry` once a second. `timeout_s` is in simulated time."""
        for _ in range(math.ceil(timeout_s)):
            retry()
            end_s = self.autopilot.time_s + 1
            while self.autopilot.time_s < end_s:
                self._run_cycle()
                if condition():
                    return
        raise TimeoutError(f"{self.decision}; autopilot: {self.autopilot.status_texts[-5:]}")

    def wait_for_position(self):
        self.run_until(lambda: any("using GPS" in t for t in self.autopilot.status_texts), 90)

    def take_off(self):
        """Take off in Guided, on the ground station's command."""
        autopilot = self.autopilot
        self.wait_for_position()
        self.run_until(
            lambda: autopilot.messages["HEARTBEAT"].custom_mode == GUIDED,
            retry=lambda: autopilot.set_mode(GUIDED),
        )
        self.run_until(
            lambda: autopilot.is_armed,
            retry=lambda: autopilot.send_command(mav.MAV_CMD_COMPONENT_ARM_DISARM, 1),
        )
        autopilot.send_command(mav.MAV_CMD_NAV_TAKEOFF, 0, 0, 0, 0, 0, 0, HEIGHT_M)
        self.run_until(lambda: autopilot.get_ground_truth().position_m[2] > HEIGHT_M - 1, 20)
        autopilot.set_sticks()
        self.run_for(2)

    def start_following(self, walker):
        """Select `walker`, enable the follower, and let the walker start 2 s later."""
        self.walker = walker
        self.run_for(0.5)
        self.follower.set_enabled(True)
        self.run_until(lambda: self.decision.engagement is Engagement.ACTIVE, 5)
        walker.start_s = self.autopilot.time_s + 2

    def _run_cycle(self):
        autopilot = self.autopilot
        self._next_step_s = max(self._next_step_s + CONTROL_PERIOD_S, autopilot.time_s + 0.001)
        autopilot.advance_to(self._next_step_s)
        now_s = autopilot.time_s
        if self.is_follower_alive:
            self.link.update_readings()
            while self._next_frame_s + TRACKER_LATENCY_S <= now_s:
                ground_truth = autopilot.get_ground_truth(self._next_frame_s)
                estimate = self.camera.synthesise_estimate(self.walker, ground_truth)
                self.follower.add_estimate(estimate, now_s)
                self._next_frame_s += FRAME_PERIOD_S
            self.decision = self.follower.compute_decision(now_s)
            self.link.send_decision(self.decision)
        ground_truth = autopilot.get_ground_truth()
        target_m = self.walker.compute_centre(now_s) if self.walker else np.full(3, np.nan)
        return Record(
            ground_truth, target_m - ground_truth.position_m, self.decision, self.telemetry
        )

    def _on_telemetry(self, telemetry):
        self.telemetry = telemetry
        self.follower.add_telemetry(telemetry, self.autopilot.time_s)
