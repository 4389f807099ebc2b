"""Connects a ground station's `PilotEndpoint` to the follower node's topics and services."""

from functools import partial
from typing import Any

import numpy as np
from nav_msgs.msg import Odometry
from rcl_interfaces.msg import Log
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.logging import LoggingSeverity
from rclpy.node import Node
from rclpy.parameter import Parameter
from sensor_msgs.msg import NavSatFix
from std_srvs.srv import SetBool, Trigger

from odonet_ros.errors import InputError
from odonet_ros.following.mavlink.pilot import ENABLED, PilotEndpoint, parse_control
from odonet_ros.following.mavlink.port import Port, mav
from odonet_ros.ros.event_publisher import EVENT_QOS
from odonet_ros.ros.links.twist import convert_odometry, convert_satellite_fix
from odonet_ros.ros.messages import to_seconds

_MAX_EVENT_AGE_S = 10.0  # the topic replays its history when this node restarts


class FollowerBridge:
    def __init__(self, node: Node, port: Port, has_adsb_marker: bool) -> None:
        self.endpoint = PilotEndpoint(port, has_adsb_marker)
        self._node, self._port = node, port
        self._odometry: dict[str, Odometry] = {}
        node.create_subscription(Log, "follower/events", self._on_event, EVENT_QOS)
        node.create_subscription(NavSatFix, "follower/target/fix", self._on_fix, 1)
        for name in ("target", "vehicle"):
            on_odometry = partial(self._on_odometry, name)
            node.create_subscription(Odometry, f"follower/{name}/odometry", on_odometry, 1)
        self._enable_client = node.create_client(SetBool, "follower/enable")
        self._release_client = node.create_client(Trigger, "follower/release")
        self._parameter_client = node.create_client(
            SetParametersAtomically, "follower/set_parameters_atomically"
        )

    def execute_control(self, command: Any) -> None:
        """Forward a command for which `endpoint.is_control` holds, and acknowledge its result."""
        try:
            client, request = self._create_request(*parse_control(command))
        except InputError as error:
            self.endpoint.queue_text(str(error), is_warning=True)
            self._port.send_ack(command, mav.MAV_RESULT_DENIED)
            return
        if client.service_is_ready():
            client.call_async(request).add_done_callback(partial(self._on_response, command))
        else:
            self.endpoint.queue_text("the follower is not running", is_warning=True)
            self._port.send_ack(command, mav.MAV_RESULT_TEMPORARILY_REJECTED)

    def _create_request(self, name: str, value: Any) -> tuple[Any, Any]:
        if name != ENABLED:
            parameter = Parameter(name, value=value).to_parameter_msg()
            return self._parameter_client, SetParametersAtomically.Request(parameters=[parameter])
        if value:
            return self._enable_client, SetBool.Request(data=True)
        return self._release_client, Trigger.Request()

    def _on_response(self, command: Any, future: Any) -> None:
        response = future.result()
        success = response.result.successful if hasattr(response, "result") else response.success
        self._port.send_ack(command, mav.MAV_RESULT_ACCEPTED if success else mav.MAV_RESULT_DENIED)

    def _on_event(self, event: Log) -> None:
        age_s = self._node.get_clock().now().nanoseconds / 1e9 - to_seconds(event)
        # After start-up, a large age can only mean that the follower has another clock.
        if age_s < _MAX_EVENT_AGE_S or self._port.uptime_ms > 1000 * _MAX_EVENT_AGE_S:
            self.endpoint.queue_text(event.msg, event.level >= LoggingSeverity.WARN)

    def _on_odometry(self, name: str, odometry: Odometry) -> None:
        self._odometry[name] = odometry

    def _on_fix(self, fix: NavSatFix) -> None:
        if len(self._odometry) == 2 and (position := convert_satellite_fix(fix)):
            target, vehicle = (
                convert_odometry(self._odometry[n])[0] for n in ("target", "vehicle")
            )
            offset_m = np.subtract(target.position_m, vehicle.predict_position(target.stamp))
            self.endpoint.set_target(position, offset_m, np.array(target.velocity_m_s))
