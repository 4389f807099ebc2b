"""The `ground_station` node: exposes the tracker and the follower as a MAVLink camera."""

import math
import sys
import time
from functools import partial
from typing import Any

from rclpy.node import Node
from std_srvs.srv import Trigger

from odonet_ros.ros.messages import create_select_request
from odonet_ros.ros.node_runner import create_steady_timer, load_read_only_settings, run_node
from odonet_ros.ros.settings import GroundStationSettings
from odonet_ros.ros.tracker_subscriber import TrackerSubscriber
from odonet_ros.srv import SelectTarget
from odonet_ros.tracking import Estimate

_POLL_PERIOD_S = 0.05
_ESTIMATE_TIMEOUT_S = 1.0


class GroundStationNode(Node):
    def __init__(self) -> None:
        # Without pymavlink this raises `InputError`, which `run_node` must be able to catch.
        from odonet_ros.following.mavlink.camera import CameraEndpoint
        from odonet_ros.ros.follower_bridge import FollowerBridge

        super().__init__("ground_station")
        settings = load_read_only_settings(self, GroundStationSettings())
        self._camera = CameraEndpoint(
            settings.ground_station, settings.system_id, settings.component_id
        )
        self._bridge = FollowerBridge(self, self._camera.port, settings.adsb_marker)
        self._video_delay_s = settings.video_delay_s
        self._estimate, self._received_s = Estimate(), -math.inf
        TrackerSubscriber(self, self._on_estimate)
        self._select_client = self.create_client(SelectTarget, "tracker/select")
        self._stop_client = self.create_client(Trigger, "tracker/stop")
        create_steady_timer(self, _POLL_PERIOD_S, self._exchange_messages)

    def _on_estimate(self, estimate: Estimate) -> None:
        self._estimate, self._received_s = estimate, time.monotonic()
        self._camera.image_size = estimate.image_size

    def _exchange_messages(self) -> None:
        pilot, camera_messages = self._bridge.endpoint, []
        for message in self._camera.port.receive_messages():
            if pilot.is_control(message):
                self._bridge.execute_control(message)
            else:
                pilot.on_message(message)
                camera_messages.append(message)
        self._serve_camera(camera_messages)
        pilot.send_due_messages()

    def _serve_camera(self, messages: list[Any]) -> None:
        age_s = time.monotonic() - self._received_s
        self._camera.box = self._estimate.box if age_s < _ESTIMATE_TIMEOUT_S else None
        for command in self._camera.handle_messages(messages):
            client = self._select_client if command.box else self._stop_client
            if client.service_is_ready():
                request = self._create_request(command, age_s) if command.box else Trigger.Request()
                client.call_async(request).add_done_callback(partial(self._on_response, command))
            else:
                self.get_logger().error(f"service {client.srv_name} is not available")
                self._camera.acknowledge_request(command, success=False)
        if fault := self._camera.port.fault:
            self.get_logger().error(fault, throttle_duration_sec=10)

    def _create_request(self, command: Any, age_s: float) -> Any:
        """Backdate the selection by the video delay, on the clock of the image stamps."""
        now_s = self._estimate.stamp + self._estimate.latency_ms / 1000 + age_s
        stamp = max(now_s - self._video_delay_s, 0) if self._estimate.stamp else 0
        target = command.box.centre if command.is_click else command.box
        return create_select_request(target, stamp)

    def _on_response(self, command: Any, future: Any) -> None:
        self._camera.acknowledge_request(command, future.result().success)


def main() -> int:
    return run_node(GroundStationNode)


if __name__ == "__main__":
    sys.exit(main())
