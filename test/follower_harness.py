"""Drives the follower in open loop, with scripted telemetry and a scripted target position."""

from dataclasses import replace

import numpy as np

from odonet_ros.following.follower import Follower
from odonet_ros.following.settings import FollowerSettings
from odonet_ros.following.vehicle import Telemetry
from odonet_ros.geometry import Box
from odonet_ros.geometry.rotations import compute_rotation_matrix
from odonet_ros.tracking import Estimate, State

STEP_S = 0.05
FOCAL_PX = 320  # a 90° field of view over 640 px
BASE_SETTINGS = {"mode": "follow", "field_of_view_deg": 90, "standoff_m": 10, "target_height_m": 0}
LOST = {"state": State.LOST, "box": None}


class FollowerHarness:
    """A level camera at 10 m height, facing east, and a 2 m target on the ground 20 m ahead."""

    def __init__(self, **changes):
        self.follower = Follower(FollowerSettings.from_values({**BASE_SETTINGS, **changes}))
        self.follower.set_enabled(True)
        self.now, self.target_m, self.estimate_fields = 100.0, (20, 0, 0), {}
        self.telemetry = Telemetry(0, (0, 0, 10), (0, 0, 0), (0, 0, 0, 1), 10, True)

    def set_telemetry(self, **fields):
        self.telemetry = replace(self.telemetry, **fields)

    def build_estimate(self):
        offset_m = np.subtract(self.target_m, self.telemetry.position_m)
        forward, left, up = offset_m @ compute_rotation_matrix(self.telemetry.attitude)
        side = 2 * FOCAL_PX / forward
        box = Box.from_centre(
            320 - FOCAL_PX * left / forward, 240 - FOCAL_PX * up / forward, side, side
        )
        estimate = Estimate(self.now + 1e9, 1, State.TRACKING, box, 1, image_size=(640, 480))
        return replace(estimate, **self.estimate_fields)

    def run_for(self, duration_s, images=True, telemetry=True):
        for _ in range(round(duration_s / STEP_S)):
            self.now += STEP_S
            if telemetry:
                self.set_telemetry(stamp=self.now + 1e9)
            self.follower.add_telemetry(self.telemetry, self.now)
            if images:
                self.follower.add_estimate(self.build_estimate(), self.now)
            decision = self.follower.compute_decision(self.now)
        return decision
