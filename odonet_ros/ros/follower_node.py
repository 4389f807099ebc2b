"""The `follower` node: converts the tracker's messages into setpoints for an autopilot link."""

import math
import sys
import time
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import TwistStamped
from rcl_interfaces.msg import SetParametersResult
from rclpy.node import Node
from std_srvs.srv import SetBool, Trigger

from odonet_ros.errors import InputError
from odonet_ros.following.adjustment import ADJUSTABLE_SETTINGS
from odonet_ros.following.autopilot.rc_switch import RcSwitch
from odonet_ros.following.follower import Follower
from odonet_ros.following.settings import FollowerSettings
from odonet_ros.following.vehicle import Decision, Engagement, Telemetry
from odonet_ros.msg import FollowerStatus
from odonet_ros.ros.event_publisher import EventPublisher
from odonet_ros.ros.focal_length_subscriber import FocalLengthSubscriber
from odonet_ros.ros.links.factory import open_link
from odonet_ros.ros.links.twist import build_twist_message, create_world_header
from odonet_ros.ros.node_runner import (
    create_diagnostics_publisher,
    create_steady_timer,
    load_read_only_settings,
    run_node,
)
from odonet_ros.ros.parameters import (
    declare_settings,
    read_settings,
    reject_changes,
    validate_changes,
)
from odonet_ros.ros.settings import LinkSettings
from odonet_ros.ros.tracker_subscriber import TrackerSubscriber
from odonet_ros.ros.world_publisher import WorldPublisher
from odonet_ros.tracking import Estimate

_STOP_COMMAND_COUNT, _STOP_COMMAND_PERIOD_S = 10, 0.02
_WORLD_PERIOD_S = 0.1
_RC_CHANNEL_COUNTS = {"mavlink": 18, "mavros": 18, "px4": 6}


class FollowerNode(Node):
    def __init__(self) -> None:
        super().__init__("follower")
        declare_settings(self, FollowerSettings())
        settings = read_settings(self, FollowerSettings)
        link_settings = load_read_only_settings(self, LinkSettings())
        if settings.enable_channel > (count := _RC_CHANNEL_COUNTS.get(link_settings.link, 0)):
            expected = f"at most {count} with link {link_settings.link}"
            raise InputError(f"enable_channel must be {expected}; got {settings.enable_channel}")
        self._follower, self._rc_switch = Follower(settings), RcSwitch(settings.enable_channel)
        validate_changes(self, FollowerSettings, self._follower.check_settings)
        fixed_names = FollowerSettings.model_fields.keys() - ADJUSTABLE_SETTINGS
        reject_changes(self, fixed_names, "this parameter is read once, at start-up")
        self._link = open_link(self, link_settings, settings.gimbal, self._on_telemetry)
        self._decision = Decision(Engagement.DISABLED)
        self._logged_summary = self._logged_warning = ""
        self._published_telemetry: Telemetry | None = None
        self._focal_lengths = FocalLengthSubscriber(self)
        TrackerSubscriber(self, self._on_estimate)
        self._events, self._world = EventPublisher(self), WorldPublisher(self)
        self._command_publisher = self.create_publisher(TwistStamped, "~/cmd_vel", 1)
        self._status_publisher = self.create_publisher(FollowerStatus, "~/status", 10)
        self._publish_diagnostic_status = create_diagnostics_publisher(self)
        self.create_service(SetBool, "~/enable", self._on_enable)
        self.create_service(Trigger, "~/release", self._on_release)
        create_steady_timer(self, 1 / link_settings.rate_hz, self._run_control_step)
        create_steady_timer(self, _WORLD_PERIOD_S, self._publish_world)
        create_steady_timer(self, 1.0, self._publish_diagnostics)
        self.get_logger().info(
            f"mode {settings.mode}, link {link_settings.link}; no obstacle avoidance"
        )

    def destroy_node(self) -> None:
        """Stop the vehicle, which would otherwise keep its last velocity."""
        if self._decision.engagement is not Engagement.DISABLED:
            for _ in range(_STOP_COMMAND_COUNT):
                self._send_decision(
                    Decision(Engagement.RELEASED, holding="the follower has shut down")
                )
                time.sleep(_STOP_COMMAND_PERIOD_S)
        super().destroy_node()

    def set_parameters_atomically(self, parameter_list: list[Any]) -> SetParametersResult:
        """Apply and report each request to the parameter services.

        A parameter callback cannot, because rclpy rejects a value out of range before calling it.
        """
        result = super().set_parameters_atomically(parameter_list)
        self._follower.set_settings(read_settings(self, FollowerSettings))
        changes = ", ".join(f"{change.name}={change.value!s:.40}" for change in parameter_list)
        self._events.report_control(changes, "" if result.successful else result.reason)
        return result

    def _on_estimate(self, estimate: Estimate) -> None:
        # Without a bearing, the tracker has found no calibration that matches the image.
        focal_lengths = (
            self._focal_lengths.get_focal_lengths(estimate.stamp) if estimate.bearing else None
        )
        self._follower.add_estimate(estimate, time.monotonic(), focal_lengths)

    def _on_telemetry(self, telemetry: Telemetry) -> None:
        self._follower.add_telemetry(telemetry, time.monotonic())

    def _on_enable(self, request: Any, response: Any) -> Any:
        self._follower.set_enabled(request.data)
        self._events.report_control("enable" if request.data else "disable")
        self._run_control_step()
        response.success, response.message = True, self._format_summary()
        return response

    def _on_release(self, _: Any, response: Any) -> Any:
        self._follower.release_control("a release was requested")
        self._events.report_control("release")
        self._run_control_step()
        response.success, response.message = True, self._format_summary()
        return response

    def _apply_rc_switch(self) -> None:
        is_on = self._rc_switch.detect_edge(self._link.readings.rc_pulses_us.fresh)
        if is_on is None:
            return
        if is_on:
            self._follower.set_enabled(True)
        else:
            self._follower.release_control("the RC switch is off")
        self._events.report_control(f"{'enable' if is_on else 'release'} by RC switch")

    def _run_control_step(self) -> None:
        self._link.update_readings()
        self._apply_rc_switch()
        self._send_decision(self._follower.compute_decision(time.monotonic()))

    def _send_decision(self, decision: Decision) -> None:
        self._link.send_decision(decision)
        self._decision, header = decision, create_world_header(self)
        self._command_publisher.publish(build_twist_message(decision.command, header))
        status = FollowerStatus(
            header=header,
            state=list(Engagement).index(decision.engagement),
            holding=decision.holding,
            awaited=self._link.readings.awaited,
            warning=self._get_warning(),
            range_m=math.nan if decision.range_m is None else float(decision.range_m),
        )
        self._status_publisher.publish(status)
        self._events.report_state(self._format_summary(), self._is_holding, status.warning)

    def _publish_world(self) -> None:
        telemetry, frame_id = self._follower.telemetry, self._link.readings.frame_id
        if telemetry and telemetry is not self._published_telemetry:
            self._world.publish_vehicle(telemetry, frame_id)
            self._published_telemetry = telemetry
        if self._decision.target:
            self._world.publish_target(self._decision.target, frame_id)

    @property
    def _is_holding(self) -> bool:
        return self._decision.engagement is not Engagement.DISABLED and bool(self._decision.holding)

    def _get_warning(self) -> str:
        return "; ".join(filter(None, (self._link.warning, self._decision.warning)))

    def _format_summary(self) -> str:
        awaited = self._link.readings.awaited
        details = self._decision.holding, awaited and f"waiting for {awaited}"
        return (
            f"{self._decision.engagement.value}: {'; '.join(filter(None, details)) or 'following'}"
        )

    def _publish_diagnostics(self) -> None:
        summary, warning = self._format_summary(), self._get_warning()
        if summary != self._logged_summary:
            self.get_logger().info(summary)
        if warning and warning != self._logged_warning:
            self.get_logger().warning(warning)
        self._logged_summary, self._logged_warning = summary, warning
        has_problem = self._is_holding or warning or self._link.readings.awaited
        level = DiagnosticStatus.WARN if has_problem else DiagnosticStatus.OK
        text = "; ".join(filter(None, (summary, warning)))
        self._publish_diagnostic_status(DiagnosticStatus(level=level, message=text))


def main() -> int:
    return run_node(FollowerNode)


if __name__ == "__main__":
    sys.exit(main())
