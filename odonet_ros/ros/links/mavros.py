"""The link to PX4 or ArduPilot through MAVROS."""

from functools import partial
from typing import Any

from mavros_msgs.msg import (
    Altitude,
    ExtendedState,
    PositionTarget,
    RCIn,
    State,
    StatusText,
    TerrainReport,
)
from mavros_msgs.srv import VehicleInfoGet
from nav_msgs.msg import Odometry
from rcl_interfaces.msg import ParameterType
from rcl_interfaces.srv import GetParameters
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import NavSatFix, Range
from std_msgs.msg import Float64, Header

from odonet_ros.following.autopilot.conventions import VELOCITY_AND_YAW_RATE
from odonet_ros.following.autopilot.link import (
    ARDUPILOT_TIMEOUT,
    MULTICOPTER_TYPES,
    PX4_TIMEOUT,
    SetpointGate,
    format_timeout_warning,
)
from odonet_ros.following.autopilot.state import AutopilotState
from odonet_ros.following.autopilot.telemetry import Readings, TelemetryCallback
from odonet_ros.following.autopilot.timing import PeriodicTimer, Reading
from odonet_ros.following.autopilot.yaw_stick import list_yaw_stick_parameters
from odonet_ros.following.vehicle import Command, Decision
from odonet_ros.ros.links.twist import convert_odometry, create_world_header, put_satellite_fix
from odonet_ros.tracking.output.message_fields import fill_message, vector_to_fields

# Values of MAV_AUTOPILOT, MAV_STATE and MAV_SENSOR_ORIENTATION, which mavros_msgs does not define.
_ARDUPILOT, _PX4 = 3, 12
_STANDBY, _FAILSAFE_STATES = 3, (5, 6, 8)
_DOWNWARD = 25

_EXTERNAL_MODES = {_PX4: "OFFBOARD", _ARDUPILOT: "GUIDED"}
_RANGEFINDER_TYPE, _RANGEFINDER_ORIENTATION = "RNGFND1_TYPE", "RNGFND1_ORIENT"


class MavrosLink:
    """Implements `Link`. It sends nothing until MAVROS has identified autopilot and airframe."""

    def __init__(self, node: Node, on_telemetry: TelemetryCallback, namespace: str) -> None:
        def resolve_name(name: str) -> str:
            return str(node.resolve_topic_name(f"{namespace}/{name}"))

        state, odometry = resolve_name("state"), resolve_name("local_position/odom")
        self.readings = Readings(on_telemetry, mode=state, fix=odometry, attitude=odometry)
        self.warning = ""
        self._autopilot: Reading[int] = Reading(10.0)
        """MAV_AUTOPILOT, set only for a multicopter."""
        source = f"a multicopter in {resolve_name('vehicle_info_get')}"
        self.readings.required.append((source, self._autopilot))
        self._node, self._state, self._gate = node, AutopilotState(self.readings), SetpointGate()
        self._parameters: dict[str, float] = {}
        self._is_airborne: Reading[bool] = Reading(5.0)
        for message_type, name, callback in [
            (State, "state", self._on_state),
            (ExtendedState, "extended_state", self._on_extended_state),
            (StatusText, "statustext/recv", self._on_status_text),
            (Odometry, "local_position/odom", self._on_odometry),
            (Float64, "global_position/rel_alt", self._on_height),
            (NavSatFix, "global_position/global", partial(put_satellite_fix, self.readings)),
            (Altitude, "altitude", self._on_altitude),
            (Range, "rangefinder_pub", self._on_range),
            (TerrainReport, "terrain/report", self._on_terrain),
            (RCIn, "rc/in", self._on_rc_channels),
        ]:
            topic = resolve_name(name)
            node.create_subscription(message_type, topic, callback, qos_profile_sensor_data)
        setpoint_topic = resolve_name("setpoint_raw/local")
        self._publisher = node.create_publisher(PositionTarget, setpoint_topic, 1)
        self._info_client = node.create_client(VehicleInfoGet, f"{namespace}/vehicle_info_get")
        self._parameter_client = node.create_client(
            GetParameters, f"{namespace}/param/get_parameters"
        )
        self._info_timer, self._parameter_timer = PeriodicTimer(1.0), PeriodicTimer(3.0)

    def update_readings(self) -> None:
        """Request the vehicle information and the autopilot's parameters when due."""
        if self._info_client.service_is_ready() and self._info_timer.consume_tick():
            future = self._info_client.call_async(VehicleInfoGet.Request())
            future.add_done_callback(self._on_vehicle_info)
        is_ready = self._autopilot.last and self._parameter_client.service_is_ready()
        if is_ready and self._parameter_timer.consume_tick():
            names = self._list_parameters()
            future = self._parameter_client.call_async(GetParameters.Request(names=names))
            future.add_done_callback(partial(self._on_parameters, names))

    def send_decision(self, decision: Decision) -> None:
        """Publish the setpoint that `decision.engagement` permits."""
        # ArduPilot also executes setpoints in Avoid_ADSB and parts of Auto, so it is not primed.
        handed_over, is_px4 = bool(self.readings.handed_over.last), self._autopilot.last == _PX4
        if command := self._gate.select_setpoint(decision, handed_over, requires_stream=is_px4):
            self._publisher.publish(build_position_target(command, create_world_header(self._node)))

    def _list_parameters(self) -> list[str]:
        """MAVROS logs a warning for each requested name that the autopilot lacks."""
        if self._autopilot.last == _PX4:
            return [PX4_TIMEOUT]
        names = [ARDUPILOT_TIMEOUT, _RANGEFINDER_TYPE, *list_yaw_stick_parameters(self._parameters)]
        return names + [_RANGEFINDER_ORIENTATION] * bool(self._parameters.get(_RANGEFINDER_TYPE))

    def _on_vehicle_info(self, future: Any) -> None:
        for vehicle in future.result().vehicles:
            if vehicle.type in MULTICOPTER_TYPES and vehicle.autopilot in _EXTERNAL_MODES:
                self._autopilot.set_value(vehicle.autopilot)
            else:
                self._autopilot.clear()

    def _on_parameters(self, names: list[str], future: Any) -> None:
        for name, value in zip(names, future.result().values, strict=False):
            if value.type == ParameterType.PARAMETER_DOUBLE:
                self._parameters[name] = value.double_value
            elif value.type == ParameterType.PARAMETER_INTEGER:
                self._parameters[name] = value.integer_value
        self.warning = format_timeout_warning(names[0], self._parameters.get(names[0], 0))

    def _on_state(self, state: State) -> None:
        if state.connected:
            self._state.put_mode(
                in_external_mode=state.mode == _EXTERNAL_MODES.get(self._autopilot.last or 0),
                is_armed=state.armed,
                # ArduPilot does not stream EXTENDED_SYS_STATE by default.
                is_airborne=self._is_airborne.fresh is not False
                and state.system_status != _STANDBY,
                is_failsafe=state.system_status in _FAILSAFE_STATES,
            )

    def _on_extended_state(self, state: ExtendedState) -> None:
        grounded = state.LANDED_STATE_ON_GROUND, state.LANDED_STATE_TAKEOFF
        self._is_airborne.set_value(state.landed_state not in grounded)

    def _on_status_text(self, status: StatusText) -> None:
        self._state.mode.on_status_text(status.text)

    def _on_odometry(self, odometry: Odometry) -> None:
        fix, attitude = convert_odometry(odometry)
        self.readings.frame_id = odometry.header.frame_id or self.readings.frame_id
        self._state.put_fix(fix)
        self._state.put_attitude(fix.stamp, attitude)

    def _on_height(self, height: Float64) -> None:
        self._state.put_height_above_home(height.data)

    def _on_altitude(self, altitude: Altitude) -> None:
        self._state.put_ground_clearance(altitude.bottom_clearance)

    def _on_range(self, reading: Range) -> None:
        # MAVROS publishes the first rangefinder here, whatever its orientation.
        if self._parameters.get(_RANGEFINDER_ORIENTATION) == _DOWNWARD:
            self._state.put_slant_range(reading.range, reading.min_range, reading.max_range)

    def _on_terrain(self, report: TerrainReport) -> None:
        self._state.put_terrain_report(report.current_height, report.spacing)

    def _on_rc_channels(self, rc_input: RCIn) -> None:
        self._state.put_rc_channels(list(rc_input.channels), self._parameters)


def build_position_target(command: Command, header: Header) -> PositionTarget:
    """Return the setpoint in ENU axes, despite FRAME_LOCAL_NED: MAVROS converts it."""
    fields = {
        "coordinate_frame": PositionTarget.FRAME_LOCAL_NED,
        "type_mask": VELOCITY_AND_YAW_RATE,
        "velocity": vector_to_fields(command.velocity_m_s),
        "yaw_rate": float(command.yaw_rate_rad_s),
    }
    return fill_message(PositionTarget(header=header), fields)
