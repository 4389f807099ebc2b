"""The `simulator` node: runs the simulated world in real time and enables the follower."""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from geometry_msgs.msg import QuaternionStamped, TwistStamped, Vector3Stamped
from nav_msgs.msg import Odometry
from rclpy.node import Node
from sensor_msgs.msg import Image, NavSatFix
from std_msgs.msg import Float64, Header
from std_srvs.srv import SetBool

from odonet_ros.errors import InputError
from odonet_ros.following.geodesy import GeodeticPosition, GeodeticReference
from odonet_ros.following.vehicle import Command, Decision, Engagement
from odonet_ros.io.encodings import to_frame
from odonet_ros.io.video_writer import VideoWriter
from odonet_ros.msg import FollowerStatus, TrackedTarget
from odonet_ros.ros.links.twist import create_world_header
from odonet_ros.ros.messages import create_image_message
from odonet_ros.ros.node_runner import create_steady_timer, load_read_only_settings, run_node
from odonet_ros.ros.settings import SIMULATION_NAMESPACE, SimulatorSettings
from odonet_ros.ros.world_messages import (
    create_fix_message,
    create_vehicle_odometry,
    quaternion_to_fields,
)
from odonet_ros.simulation import metrics
from odonet_ros.simulation.closed_loop import FPS, TICK_S, TICKS_PER_FRAME, FlightSample
from odonet_ros.simulation.world import World
from odonet_ros.tracking.output.message_fields import fill_message

_ORIGIN = GeodeticReference((0, 0, 0), GeodeticPosition(47.0, 8.0, 500.0, np.zeros((3, 3))))
"""The arbitrary location of the simulated world."""


class SimulatorNode(Node):
    """Simulated time is paused, with no timeout, until the follower is active and not holding."""

    def __init__(self) -> None:
        super().__init__("simulator", namespace=SIMULATION_NAMESPACE)
        self._settings = settings = load_read_only_settings(self, SimulatorSettings())
        self._video_path = Path(settings.video)
        if not self._video_path.parent.is_dir():
            raise InputError(f"video must be in an existing directory; got {settings.video}")
        self._world, self._video = World(settings.seed), VideoWriter(self._video_path, FPS)
        self._flight: list[FlightSample] = []
        self._command: Command | None = None
        self._gimbal_rates_rad_s = 0.0, 0.0
        self._decision = Decision(Engagement.DISABLED)
        self._start_time_s: float | None = None
        self._tick_count, self._has_target = 0, False

        self._image_publisher = self.create_publisher(Image, "image", 1)
        self._odometry_publisher = self.create_publisher(Odometry, "odometry", 1)
        self._fix_publisher = self.create_publisher(NavSatFix, "gps/fix", 1)
        self._height_publisher = self.create_publisher(Float64, "height", 1)
        self._gimbal_publisher = self.create_publisher(QuaternionStamped, "gimbal/attitude", 1)
        self.create_subscription(Vector3Stamped, "gimbal/cmd_rates", self._on_gimbal_rates, 1)
        self.create_subscription(TwistStamped, "cmd_vel", self._on_command, 1)
        self.create_subscription(FollowerStatus, "follower/status", self._on_status, 1)
        self.create_subscription(TrackedTarget, "tracker/target", self._on_target, 1)
        self.create_subscription(Image, "tracker/overlay", self._on_overlay, 5)
        self._enable_client = self.create_client(SetBool, "follower/enable")
        create_steady_timer(self, TICK_S, self._on_tick)

    def destroy_node(self) -> None:
        self._video.close()
        if self._flight:
            in_frame = metrics.compute_in_frame_fraction(self._flight)
            status = self._decision.holding or "following"
            self.get_logger().info(f"in frame: {in_frame:.1%}; at the end: {status}")
            self.get_logger().info(f"overlay video: {self._video_path}")
            self._save_plot(self._video_path.with_suffix(".png"))
        super().destroy_node()

    def _save_plot(self, path: Path) -> None:
        try:
            from odonet_ros.simulation.recording import plot_paths
        except ImportError:
            self.get_logger().warning("trajectory plot skipped: matplotlib is not installed")
        else:
            plot_paths(self._flight, self._world.scenario, path)
            self.get_logger().info(f"paths: {path}")

    def _on_command(self, message: TwistStamped) -> None:
        linear, angular = message.twist.linear, message.twist.angular
        self._command = Command((linear.x, linear.y, linear.z), angular.z)

    def _on_gimbal_rates(self, rates: Vector3Stamped) -> None:
        self._gimbal_rates_rad_s = -rates.vector.y, rates.vector.z

    def _on_target(self, target: TrackedTarget) -> None:
        self._has_target = target.state == target.TRACKING

    def _on_status(self, status: FollowerStatus) -> None:
        self._decision = Decision(list(Engagement)[status.state], holding=status.holding)
        if self._start_time_s is not None:
            return
        can_enable = status.state == status.DISABLED and self._has_target
        if can_enable and self._enable_client.service_is_ready():
            self._enable_client.call_async(SetBool.Request(data=True))
        elif status.state == status.ACTIVE and not status.holding:
            self._start_time_s = time.monotonic()

    def _on_overlay(self, overlay: Image) -> None:
        if self._start_time_s is not None:
            self._video.write_frame(to_frame(overlay).to_bgr())

    def _on_tick(self) -> None:
        world, header = self._world, create_world_header(self)
        if self._start_time_s is not None:
            command, self._command = self._command, None
            command = command and replace(command, gimbal_rates_rad_s=self._gimbal_rates_rad_s)
            world.advance_time(command, time.monotonic() - self._start_time_s - world.time_s)
            self._flight.append(FlightSample.from_world(world, self._decision))
        telemetry = world.sample_telemetry()
        if telemetry.rangefinder_height_m is not None:
            self._height_publisher.publish(Float64(data=float(telemetry.rangefinder_height_m)))
        if telemetry.gimbal_attitude:
            attitude = {"quaternion": quaternion_to_fields(telemetry.gimbal_attitude)}
            self._gimbal_publisher.publish(fill_message(QuaternionStamped(header=header), attitude))
        # The `twist` link expects z to be the height above the take-off point.
        telemetry = replace(
            telemetry, position_m=(*telemetry.position_m[:2], telemetry.height_m or 0)
        )
        self._odometry_publisher.publish(create_vehicle_odometry(telemetry, header))
        if self._tick_count % TICKS_PER_FRAME == 0:
            position = _ORIGIN.convert_position(np.array(telemetry.position_m), np.zeros((3, 3)))
            self._fix_publisher.publish(create_fix_message(position, header))
            optical_header = Header(stamp=header.stamp, frame_id="camera_optical")
            self._image_publisher.publish(
                create_image_message(world.render_image(), optical_header)
            )
        self._tick_count += 1
        if world.time_s >= self._settings.seconds:
            raise SystemExit


def main() -> int:
    return run_node(SimulatorNode)


if __name__ == "__main__":
    sys.exit(main())
