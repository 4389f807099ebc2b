"""The link to PX4's own ROS 2 topics, over uXRCE-DDS."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from px4_msgs.msg import (
    HomePosition,
    ManualControlSetpoint,
    OffboardControlMode,
    TrajectorySetpoint,
    VehicleAttitude,
    VehicleGlobalPosition,
    VehicleLandDetected,
    VehicleLocalPosition,
    VehicleStatus,
)
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy, qos_profile_sensor_data

from odonet_ros.following.autopilot.conventions import BootClock, swap_enu_ned, to_ros_attitude
from odonet_ros.following.autopilot.link import PX4_TIMEOUT, SetpointGate
from odonet_ros.following.autopilot.state import AutopilotState
from odonet_ros.following.autopilot.telemetry import Fix, Readings, TelemetryCallback
from odonet_ros.following.geodesy import GeodeticPosition, build_covariance
from odonet_ros.following.vehicle import Command, Decision

_LATCHED_QOS = QoSProfile(
    depth=1, reliability=ReliabilityPolicy.BEST_EFFORT, durability=DurabilityPolicy.TRANSIENT_LOCAL
)


class Px4Link:
    """Implements `Link` on the topics under `namespace`."""

    warning = ""

    def __init__(self, node: Node, on_telemetry: TelemetryCallback, namespace: str) -> None:
        self._node, self._namespace, self._boot_clock = node, namespace, BootClock()
        self._home_z_m: float | None = None
        self._is_landed = False
        self.readings = Readings(
            on_telemetry,
            mode=self._subscribe_to(VehicleStatus, "vehicle_status", self._on_status),
            fix=self._subscribe_to(
                VehicleLocalPosition, "vehicle_local_position", self._on_position
            ),
            attitude=self._subscribe_to(VehicleAttitude, "vehicle_attitude", self._on_attitude),
        )
        self._state, self._gate = AutopilotState(self.readings), SetpointGate()
        self._subscribe_to(VehicleLandDetected, "vehicle_land_detected", self._on_land_detected)
        self._subscribe_to(HomePosition, "home_position", self._on_home, _LATCHED_QOS)
        self._subscribe_to(VehicleGlobalPosition, "vehicle_global_position", self._on_global)
        self._subscribe_to(ManualControlSetpoint, "manual_control_setpoint", self._on_manual)
        self._mode_publisher = self._create_publisher(OffboardControlMode, "offboard_control_mode")
        self._setpoint_publisher = self._create_publisher(TrajectorySetpoint, "trajectory_setpoint")
        node.get_logger().info(f"this link cannot read {PX4_TIMEOUT}; keep it at 1 s or less")

    def update_readings(self) -> None:
        """Do nothing: the subscriptions update the readings."""

    def send_decision(self, decision: Decision) -> None:
        """Publish the Offboard heartbeat and the setpoint that `decision.engagement` permits."""
        handed_over = bool(self.readings.handed_over.last)
        if command := self._gate.select_setpoint(decision, handed_over, requires_stream=True):
            now_us = self._node.get_clock().now().nanoseconds // 1000
            self._mode_publisher.publish(OffboardControlMode(timestamp=now_us, velocity=True))
            if handed_over:  # in other modes it would collide with PX4's own setpoints
                self._setpoint_publisher.publish(build_trajectory_setpoint(command, now_us))

    def _subscribe_to(
        self,
        message_type: type,
        name: str,
        callback: Callable[[Any], None],
        qos: Any = qos_profile_sensor_data,
    ) -> str:
        """Subscribe to each variant of the topic, and return their names for `awaited`."""
        topics = self._resolve_topics(message_type, f"out/{name}")
        for topic in topics:
            self._node.create_subscription(message_type, topic, callback, qos)
        return " or ".join(topics)

    def _create_publisher(self, message_type: type, name: str) -> Any:
        topic = self._resolve_topics(message_type, f"in/{name}")[0]
        return self._node.create_publisher(message_type, topic, 1)

    def _resolve_topics(self, message_type: type, name: str) -> list[str]:
        """From PX4 1.16, a topic's name ends in its message's version, if that is not 0."""
        unversioned = f"{self._namespace}/{name}"
        version = getattr(message_type, "MESSAGE_VERSION", 0)
        names = [f"{unversioned}_v{version}", unversioned] if version else [unversioned]
        return [self._node.resolve_topic_name(name) for name in names]

    def _on_status(self, status: VehicleStatus) -> None:
        is_offboard = status.nav_state == status.NAVIGATION_STATE_OFFBOARD
        is_multicopter = status.vehicle_type == status.VEHICLE_TYPE_ROTARY_WING
        self._state.put_mode(
            in_external_mode=is_offboard and is_multicopter,
            is_armed=status.arming_state == status.ARMING_STATE_ARMED,
            is_airborne=not self._is_landed,
            is_failsafe=status.failsafe,
        )

    def _on_land_detected(self, detection: VehicleLandDetected) -> None:
        self._is_landed = detection.landed

    def _on_home(self, home: HomePosition) -> None:
        if home.valid_lpos:
            self._home_z_m = home.z

    def _on_position(self, local: VehicleLocalPosition) -> None:
        if not (local.xy_valid and local.z_valid and local.v_xy_valid and local.v_z_valid):
            return
        position = swap_enu_ned((local.x, local.y, local.z))
        velocity = swap_enu_ned((local.vx, local.vy, local.vz))
        self._state.put_fix(Fix(self._convert_stamp(local), position, velocity))
        if self._home_z_m is not None:
            self._state.put_height_above_home(self._home_z_m - local.z)
        # The estimate stays valid for some time without a sensor, on dead reckoning alone.
        has_rangefinder = local.dist_bottom_sensor_bitfield & local.DIST_BOTTOM_SENSOR_RANGE
        if local.dist_bottom_valid and has_rangefinder:
            self._state.put_ground_clearance(local.dist_bottom)

    def _on_global(self, position: VehicleGlobalPosition) -> None:
        if getattr(position, "lat_lon_valid", True):  # older firmware publishes only if valid
            covariance_m2 = build_covariance(position.eph, position.epv)
            self.readings.put_geodetic_position(
                self._convert_stamp(position),
                GeodeticPosition(position.lat, position.lon, position.alt_ellipsoid, covariance_m2),
            )

    def _on_manual(self, control: ManualControlSetpoint) -> None:
        """PX4 publishes no raw channels, so AUX1 to AUX6 (-1 to 1) act as channels 1 to 6."""
        values = [getattr(control, f"aux{index}") for index in range(1, 7)]
        self.readings.rc_pulses_us.set_value(
            [round(1500 + 500 * v) if control.valid and math.isfinite(v) else 0 for v in values]
        )

    def _on_attitude(self, attitude: VehicleAttitude) -> None:
        self._state.put_attitude(self._convert_stamp(attitude), to_ros_attitude(attitude.q))

    def _convert_stamp(self, message: Any) -> float:
        now_s = self._node.get_clock().now().nanoseconds / 1e9
        return self._boot_clock.to_local_time(message.timestamp / 1e6, now_s)


def build_trajectory_setpoint(command: Command, timestamp_us: int) -> TrajectorySetpoint:
    """Convert an ENU `command` to a NED velocity and yaw rate setpoint.

    Uncontrolled fields must be NaN: zeros would command the origin, facing north.
    """
    uncontrolled = np.full(3, np.nan, np.float32)
    return TrajectorySetpoint(
        timestamp=timestamp_us,
        position=uncontrolled,
        velocity=np.array(swap_enu_ned(command.velocity_m_s), np.float32),
        acceleration=uncontrolled,
        jerk=uncontrolled,
        yaw=math.nan,
        yawspeed=-float(command.yaw_rate_rad_s),
    )
