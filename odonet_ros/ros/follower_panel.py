"""The console's connection to the follower node: its status, events, parameters and controls."""

import math
import threading
import time
from collections import deque
from typing import Any, NamedTuple

from rcl_interfaces.msg import Log
from rcl_interfaces.srv import GetParameters, SetParametersAtomically
from rclpy.logging import LoggingSeverity
from rclpy.node import Node
from rclpy.parameter import Parameter, parameter_value_to_python
from std_srvs.srv import SetBool, Trigger

from odonet_ros.console.control_request import ControlRequest
from odonet_ros.console.frame_stream import FrameStream
from odonet_ros.errors import InputError
from odonet_ros.following.settings import FollowerSettings
from odonet_ros.following.vehicle import Engagement
from odonet_ros.msg import FollowerStatus
from odonet_ros.ros.event_publisher import EVENT_QOS
from odonet_ros.ros.messages import to_seconds
from odonet_ros.ros.service_call import ServiceCall

_STATUS_TIMEOUT_S, _SERVICE_TIMEOUT_S = 1.0, 5.0
_PARAMETER_POLL_PERIOD_S = 1.0
_STATE_NAMES = {index: engagement.value for index, engagement in enumerate(Engagement)}


class _Field(NamedTuple):
    label: str
    unit: str = ""
    zero_label: str = ""
    """The meaning of the value 0, if it is special."""
    is_summary: bool = True
    """Whether the confirmation for enabling shows the value."""


_FIELDS = {  # the only parameters that the console may set
    "mode": _Field("Mode"),
    "max_speed_m_s": _Field("Speed limit", "m/s"),
    "standoff_m": _Field("Stand-off", "m", "as at hand-over"),
    "height_m": _Field("Height", "m", "as at hand-over"),
    "max_backward_m_s": _Field("Backward limit", "m/s", is_summary=False),
    "max_climb_m_s": _Field("Climb limit", "m/s", is_summary=False),
    "orbit_speed_m_s": _Field("Orbit speed", "m/s", is_summary=False),
}


class FollowerPanel:
    """Serves the page's panel for the follower in `node`'s namespace.

    `actions` and `get_status` run in the server's threads, and the rest in the executor's.
    """

    def __init__(self, node: Node, stream: FrameStream) -> None:
        self.actions = {
            "enable": self._on_enable,
            "release": self._on_release,
            "configure": self._on_configure,
        }
        self._node, self._stream, self._fields = node, stream, _describe_fields()
        self._enable_client = node.create_client(SetBool, "follower/enable")
        self._release_client = node.create_client(Trigger, "follower/release")
        self._get_client = node.create_client(GetParameters, "follower/get_parameters")
        self._set_client = node.create_client(
            SetParametersAtomically, "follower/set_parameters_atomically"
        )
        self._subscriptions: list[Any] = []
        self._status, self._received_s = FollowerStatus(), -math.inf
        self._events: deque[dict[str, Any]] = deque(maxlen=EVENT_QOS.depth)
        self._values: dict[str, Any] = {}
        self._values_future: Any = None
        self._values_requested_s = -math.inf
        self._changed_s = time.monotonic()
        """The time of the last change of state or parameters, or of the last release."""
        self._lock = threading.Lock()  # no control is sent after a release that it predates

    def update_subscriptions(self) -> None:
        """Call periodically. Subscribe, and refresh the parameters, only while viewed."""
        node = self._node
        if self._stream.has_viewers:
            self._subscriptions = self._subscriptions or [
                node.create_subscription(FollowerStatus, "follower/status", self._on_status, 1),
                node.create_subscription(Log, "follower/events", self._on_event, EVENT_QOS),
            ]
            self._request_values()
        elif self._subscriptions:
            for subscription in self._subscriptions:
                node.destroy_subscription(subscription)
            self._subscriptions, self._values = [], {}
            self._events.clear()  # the next subscription receives them again

    def get_status(self) -> dict[str, Any]:
        """Return the panel's contents. `state` is None unless the follower's status is fresh."""
        time_s, status = time.monotonic(), self._status
        awaited = status.awaited and f"waiting for {status.awaited}"
        return {
            "time_s": time_s,
            "changed_s": self._changed_s,
            "state": _STATE_NAMES.get(status.state) if self._is_responding() else None,
            "reason": "; ".join(filter(None, (status.holding, awaited))) or "following",
            "warning": status.warning,
            "range_m": status.range_m if math.isfinite(status.range_m) else None,
            "events": list(self._events),
            "fields": self._fields,
            "values": self._values,
        }

    def _is_responding(self) -> bool:
        return time.monotonic() - self._received_s < _STATUS_TIMEOUT_S

    def _on_status(self, status: FollowerStatus) -> None:
        previous_state, self._status = self._status.state, status
        if status.state != previous_state or not self._is_responding():
            self._changed_s = time.monotonic()
        self._received_s = time.monotonic()

    def _on_event(self, event: Log) -> None:
        is_warning = event.level >= LoggingSeverity.WARN
        self._events.append(
            {"stamp": to_seconds(event), "text": event.msg, "is_warning": is_warning}
        )

    def _request_values(self) -> None:
        is_due = time.monotonic() - self._values_requested_s > _PARAMETER_POLL_PERIOD_S
        if is_due and self._is_responding() and self._get_client.service_is_ready():
            self._get_client.remove_pending_request(self._values_future)  # if it has timed out
            request = GetParameters.Request(names=list(_FIELDS))
            self._values_future = self._get_client.call_async(request)
            self._values_future.add_done_callback(self._on_values)
            self._values_requested_s = time.monotonic()

    def _on_values(self, future: Any) -> None:
        values = map(parameter_value_to_python, future.result().values)
        self._store_values(dict(zip(_FIELDS, values, strict=False)))

    def _store_values(self, values: dict[str, Any]) -> None:
        if values != self._values:
            self._values, self._changed_s = values, time.monotonic()

    def _on_enable(self, body: Any) -> dict[str, Any]:
        request, estimate = ControlRequest.from_values(body), self._stream.fresh_estimate
        if not estimate or not estimate.box:
            raise InputError("enabling requires a visible target; select one first")
        if request.target_id != estimate.target_id:
            raise InputError(f"target_id must be {estimate.target_id}; got {request.target_id}")
        self._send_control(request, self._enable_client, SetBool.Request(data=True))
        return {}

    def _on_release(self, _: Any) -> dict[str, Any]:
        with self._lock:
            self._changed_s = time.monotonic()
            call = ServiceCall(self._release_client, Trigger.Request(), "follower")
        call.wait_for_response(_SERVICE_TIMEOUT_S)
        return {}

    def _on_configure(self, body: Any) -> dict[str, Any]:
        request = ControlRequest.from_values(body)
        if not request.values or request.values.keys() - _FIELDS:
            raise InputError(f"values must be some of {list(_FIELDS)}; got {list(request.values)}")
        parameters = [
            Parameter(name, value=value).to_parameter_msg()
            for name, value in request.values.items()
        ]
        message = SetParametersAtomically.Request(parameters=parameters)
        result = self._send_control(request, self._set_client, message).result
        if not result.successful:
            raise InputError(result.reason)
        self._store_values(self._values | request.values)
        return {}

    def _send_control(self, request: ControlRequest, client: Any, message: Any) -> Any:
        with self._lock:
            if not self._is_responding():
                raise InputError("the follower is not responding")
            request.require_current(time.monotonic(), self._changed_s)
            call = ServiceCall(client, message, "follower")
        return call.wait_for_response(_SERVICE_TIMEOUT_S)


def _describe_fields() -> list[dict[str, Any]]:
    """Return `_FIELDS` with each parameter's description, and its range or choices."""
    schemas = FollowerSettings.model_json_schema()["properties"]
    return [{"name": name, **schemas[name], **field._asdict()} for name, field in _FIELDS.items()]
