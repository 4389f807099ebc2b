"""The follower and ground station nodes as processes, on a SITL vehicle that runs in real time.

The test acts only as the pilot: over MAVLink, routed by the autopilot, and on the RC channels.
A mock tracker serves `tracker/select` and publishes synthetic boxes.
"""

import math
import time
from functools import cached_property

import numpy as np
from odonet_ros.srv import SelectTarget
from processes import NodeHarness
from sensor_msgs.msg import Image
from sitl_autopilot import GUIDED, mav
from sitl_flight import (
    CAMERA_PITCH_DEG,
    FIELD_OF_VIEW_DEG,
    FRAME_PERIOD_S,
    HEIGHT_M,
    STANDOFF_M,
    SyntheticCamera,
    Walker,
)
from std_msgs.msg import Header

from odonet_ros import msg
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.ros.messages import create_image_message
from odonet_ros.simulation.actor_models import build_walker
from odonet_ros.simulation.camera import CameraView
from odonet_ros.simulation.renderer import Renderer
from odonet_ros.tracking.output.message_fields import OUTPUTS, fill_message, to_box

CAMERA_COMPONENT, ENABLE_CHANNEL = 100, 7


class Job(NodeHarness):
    """It also renders the camera's view on `image`, while that topic has a subscriber."""

    def __init__(self, autopilot):
        super().__init__()
        self.autopilot, self.walker = autopilot, Walker(velocity_m_s=(0.0, 0.7))
        self._camera, self._is_selected = SyntheticCamera(CAMERA_PITCH_DEG), False
        self._frame_time_s = -math.inf
        self._image_publisher = self.node.create_publisher(Image, "image", 1)
        self._tracker_publishers = {
            topic: self.node.create_publisher(getattr(msg, type_name), f"tracker/{topic}", 10)
            for topic, (type_name, _) in OUTPUTS.items()
        }
        self.node.create_service(SelectTarget, "tracker/select", self._on_select)
        self.periodic_tasks += [autopilot.receive_pending, self._publish_frame]

    def launch_nodes(self):
        self.start_node(
            "follower",
            link="mavlink",
            address=self.autopilot.link_address,
            enable_channel=ENABLE_CHANNEL,
            mode="follow",
            standoff_m=STANDOFF_M,
            height_m=HEIGHT_M,
            field_of_view_deg=FIELD_OF_VIEW_DEG,
            camera_pitch_deg=CAMERA_PITCH_DEG,
        )
        self.start_node("ground_station", ground_station=self.autopilot.camera_address)

    def take_off(self):
        autopilot = self.autopilot
        self.set_flight_mode(GUIDED)
        while not autopilot.is_armed:
            assert autopilot.time_s < 300, autopilot.status_texts[-5:]
            autopilot.send_command(mav.MAV_CMD_COMPONENT_ARM_DISARM, 1)
            self.wait_seconds(1)
        autopilot.send_command(mav.MAV_CMD_NAV_TAKEOFF, 0, 0, 0, 0, 0, 0, HEIGHT_M)
        self.wait_until(lambda: autopilot.get_ground_truth().position_m[2] > HEIGHT_M - 1)
        self.set_switch(False)

    def set_flight_mode(self, mode):
        self.autopilot.set_mode(mode)
        self.wait_until(lambda: self.autopilot.messages["HEARTBEAT"].custom_mode == mode)

    def set_switch(self, is_on):
        self.autopilot.set_sticks(channel_7_us=1900 if is_on else 1100)
        self.wait_seconds(1)

    def execute_command(self, command, *parameters):
        """Send a command to the camera component, and return its result."""
        messages = self.autopilot.camera_messages
        messages.pop("COMMAND_ACK", None)
        self.autopilot.send_command(command, *parameters, component=CAMERA_COMPONENT)
        return self.wait_until(lambda: messages.get("COMMAND_ACK")).result

    def wait_for_text(self, expected):
        """Wait for a status text that contains `expected`, and discard all texts up to it."""
        texts = self.autopilot.camera_texts
        while expected not in self.wait_until(lambda: texts and texts.pop(0)):
            pass

    def get_estimate(self):
        """Return the walker's box at this moment, whether it is selected or not."""
        return self._camera.synthesise_estimate(self.walker, self.autopilot.get_ground_truth())

    def get_offset_m(self):
        """Return the true ENU offset from the vehicle to the walker."""
        ground_truth = self.autopilot.get_ground_truth()
        return self.walker.compute_centre(ground_truth.time_s) - ground_truth.position_m

    @property
    def standoff_m(self):
        return math.hypot(*self.get_offset_m()[:2])

    def _on_select(self, request, response):
        box = self.get_estimate().box
        self._is_selected = response.success = bool(compute_iou(to_box(request.box), box) > 0.3)
        return response

    def _publish_frame(self):
        if time.monotonic() - self._frame_time_s < FRAME_PERIOD_S:
            return
        self._frame_time_s, ground_truth = time.monotonic(), self.autopilot.get_ground_truth()
        header = Header(stamp=self.node.get_clock().now().to_msg(), frame_id="camera_optical")
        walker = self.walker if self._is_selected else None
        estimate = self._camera.synthesise_estimate(walker, ground_truth)
        for topic, (type_name, build_fields) in OUTPUTS.items():
            message = fill_message(getattr(msg, type_name)(header=header), build_fields(estimate))
            self._tracker_publishers[topic].publish(message)
        if self._image_publisher.get_subscription_count():
            self._image_publisher.publish(
                create_image_message(self._render_image(ground_truth), header)
            )

    @cached_property
    def _renderer(self):
        return Renderer(np.array([[0.0, -100], [0, 100], [0, -100]]), (0, 0), seed=0)

    def _render_image(self, ground_truth):
        rotation = ground_truth.camera_mount @ self._camera.mounting
        view, model = CameraView(ground_truth.position_m, rotation), build_walker((45, 45, 190))
        foot_m = self.walker.compute_centre(ground_truth.time_s) * (1, 1, 0)
        image = self._renderer.render_ground(view)
        self._renderer.draw_actor(image, view, model.corners_m + foot_m, model.colours)
        return image
