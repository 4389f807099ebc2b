"""The simulated multicopter, camera and traffic, with ground truth. World axes are ENU."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from odonet_ros.following.settings import SIMULATION_PROFILE
from odonet_ros.following.vehicle import Command, Telemetry
from odonet_ros.geometry import Box
from odonet_ros.geometry.rotations import compute_quaternion, compute_rotation_matrix
from odonet_ros.simulation.actor_models import ActorModel, build_car, build_walker
from odonet_ros.simulation.camera import FIELD_OF_VIEW_DEG, CameraView
from odonet_ros.simulation.multicopter import Multicopter
from odonet_ros.simulation.renderer import Renderer
from odonet_ros.simulation.scenario import Scenario
from odonet_ros.simulation.sensors import Sensors
from odonet_ros.simulation.traffic import ROOF_HEIGHT_M, ROOF_WIDTH_M, GroundPose, Traffic

_MAX_STEP_S = 0.025
_RED, _NEARLY_RED, _WHITE, _BLUE = (45, 45, 190), (55, 60, 175), (225, 225, 222), (150, 95, 45)
_DISTRACTOR_COLOURS = [_WHITE, *2 * [_RED, _BLUE, _NEARLY_RED, _WHITE]]  # ahead, then oncoming


class World:
    """Initially, the vehicle hovers behind the target, in its external control mode."""

    def __init__(self, seed: int | Scenario = 0) -> None:
        self.scenario = scenario = seed if isinstance(seed, Scenario) else Scenario.from_seed(seed)
        self.time_s = 0.0
        self.in_external_mode = True
        """Set to False to simulate a takeover by the pilot, who then hovers."""
        self.traffic = Traffic(scenario)
        self._random = np.random.default_rng([scenario.seed, 2])
        self._gust_phases = self._random.uniform(0, math.tau, (2, 2))
        build_model = build_car if scenario.target == "car" else build_walker
        colours = [_RED if scenario.twin else _BLUE, *_DISTRACTOR_COLOURS]
        self._target_model, *self._distractor_models = map(build_model, [_RED, *colours])

        relative_height_m = scenario.height_m - self._target_model.height_m / 2
        down_rad = math.atan2(relative_height_m, scenario.standoff_m)
        # A fixed camera is mounted for the planned view, less the tilt of forward flight.
        self._pitch_deg = 0.0 if scenario.gimbal else round(math.degrees(down_rad)) - 5.0
        angles_deg = np.add(scenario.mounting_error_deg, (0, self._pitch_deg, 0))
        self._mounting = compute_rotation_matrix(compute_quaternion(*np.radians(angles_deg)))
        east, north, heading = self.traffic.get_target_pose(0)
        east -= scenario.standoff_m * math.cos(heading)
        north -= scenario.standoff_m * math.sin(heading)
        position_m = self._get_world_point(east, north, scenario.height_m)
        self.vehicle = Multicopter(
            position_m, heading, -down_rad, self._compute_wind_m_s(), scenario.body_frame_gimbal
        )
        self.sensors = Sensors(scenario, self._get_world_point(east, north, 0), self._random)

    def get_follower_settings(self) -> dict[str, Any]:
        """Return the settings that a user could know: no mounting error, slope or latency."""
        return {
            **SIMULATION_PROFILE,
            "mode": "follow",
            "standoff_m": self.scenario.standoff_m,
            "gimbal": self.scenario.gimbal,
            "field_of_view_deg": FIELD_OF_VIEW_DEG,
            "camera_pitch_deg": self._pitch_deg,
        }

    def advance_time(self, command: Command | None, dt_s: float) -> None:
        """Advance the simulation by `dt_s`. `command` is None if no setpoint was received."""
        step_count = math.ceil(dt_s / _MAX_STEP_S - 1e-9)
        setpoint = command if self.in_external_mode else Command()
        error_m = self.sensors.get_barometer_error_m(self.time_s)
        for _ in range(step_count):
            self.vehicle.advance_time(setpoint, self._compute_wind_m_s(), dt_s / step_count)
            self.time_s += dt_s / step_count
        # The autopilot controls the reported altitude, so the barometer's drift moves the vehicle.
        drift_m = self.sensors.get_barometer_error_m(self.time_s) - error_m
        self.vehicle.position_m = self.vehicle.position_m - (0, 0, drift_m)

    def sample_telemetry(self) -> Telemetry:
        """Sample the autopilot's current estimate. The closed loop adds the link's delay."""
        sample = self.sensors.measure_telemetry(self.vehicle, self.height_m, self.time_s)
        return replace(sample, in_external_mode=self.in_external_mode)

    def render_image(self) -> np.ndarray:
        """Return the camera's BGR image, of shape (480, 640, 3)."""
        view, renderer = self.get_view(), self._renderer
        image = renderer.render_ground(view)
        poses = [
            self.traffic.get_target_pose(self.time_s),
            *self.traffic.get_distractor_poses(self.time_s),
        ]
        actors = list(zip(poses, [self._target_model, *self._distractor_models], strict=True))
        actors.sort(key=lambda actor: -math.dist(actor[0][:2], view.position_m[:2]))  # far to near
        for pose, model in actors:
            renderer.draw_actor(image, view, self._transform_corners(model, pose), model.colours)
        renderer.draw_roof(image, view, *self._roof)
        return image

    def get_target_box(self) -> Box | None:
        """Return the ground-truth box in pixels; None if occluded or outside the image."""
        corners_m = self._transform_corners(
            self._target_model, self.traffic.get_target_pose(self.time_s)
        )
        return None if self.is_target_occluded() else self.get_view().project_box(corners_m)

    def is_target_occluded(self) -> bool:
        """Return whether the roof occludes the target's centre."""
        (centre_m, sides_m), target_m = self._roof, self.get_target_position_m()
        to_camera_m = self.vehicle.position_m - target_m
        along, across, _ = np.linalg.solve(np.c_[sides_m, -to_camera_m], target_m - centre_m)
        return bool(max(abs(along), abs(across)) < 0.5)

    def get_target_position_m(self) -> np.ndarray:
        """Return the target's centre, of shape (3,)."""
        east, north, _ = self.traffic.get_target_pose(self.time_s)
        return self._get_world_point(east, north, self._target_model.height_m / 2)

    def get_view(self) -> CameraView:
        """Return the camera's true pose, including the mounting error."""
        vehicle = self.vehicle
        mount = vehicle.gimbal_attitude if self.scenario.gimbal else vehicle.attitude
        return CameraView(vehicle.position_m, compute_rotation_matrix(mount) @ self._mounting)

    @property
    def height_m(self) -> float:
        """The vehicle's true height above the ground directly below it."""
        east, north, up = self.vehicle.position_m
        return float(up - self._get_world_point(east, north, 0)[2])

    @cached_property
    def _renderer(self) -> Renderer:
        return Renderer(self.traffic.road_m, self.scenario.slope, self.scenario.seed)

    @cached_property
    def _roof(self) -> tuple[np.ndarray, np.ndarray]:
        """The roof's centre (3,), and its two edge vectors as columns (3, 2)."""
        east, north, heading = self.traffic.roof_pose
        size_m = self.traffic.roof_length_m, ROOF_WIDTH_M
        sides_m = self._get_ground_axes(heading)[:, :2] * size_m
        return self._get_world_point(east, north, ROOF_HEIGHT_M), sides_m

    def _compute_wind_m_s(self) -> np.ndarray:
        gusts = np.sin(np.array([0.7, 1.9]) * self.time_s + self._gust_phases).mean(1)
        mean = self.scenario.wind_m_s
        return np.append(mean + math.hypot(*mean) / 2 * gusts / math.sqrt(2), 0)

    def _get_world_point(self, east_m: float, north_m: float, height_m: float) -> np.ndarray:
        east_slope, north_slope = self.scenario.slope
        return np.array([east_m, north_m, east_slope * east_m + north_slope * north_m + height_m])

    def _get_ground_axes(self, heading_rad: float) -> np.ndarray:
        """Return the columns (3, 3): forward and left along the ground, and vertically up."""
        cos, sin = math.cos(heading_rad), math.sin(heading_rad)
        forward, left = self._get_world_point(cos, sin, 0), self._get_world_point(-sin, cos, 0)
        return np.array([forward, left, (0, 0, 1)]).T

    def _transform_corners(self, model: ActorModel, pose: GroundPose) -> np.ndarray:
        rotated_m = model.corners_m @ self._get_ground_axes(pose.heading_rad).T
        return rotated_m + self._get_world_point(pose.east_m, pose.north_m, 0)
