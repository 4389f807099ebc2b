"""The link factory. It imports only the packages that the selected link requires."""

from rclpy.exceptions import NameValidationException
from rclpy.node import Node
from rclpy.validate_topic_name import validate_topic_name

from odonet_ros.errors import InputError, summarise_error
from odonet_ros.following.autopilot.link import Link
from odonet_ros.following.autopilot.telemetry import TelemetryCallback
from odonet_ros.ros.links.twist import TwistLink
from odonet_ros.ros.settings import LinkSettings


def open_link(
    node: Node, settings: LinkSettings, has_gimbal: bool, on_telemetry: TelemetryCallback
) -> Link:
    """Create the link that `settings.link` names. Raise `InputError` if it is unavailable."""
    if settings.link == "mavlink":
        from odonet_ros.following.mavlink.autopilot_link import MavlinkLink

        def get_time() -> float:
            return float(node.get_clock().now().nanoseconds / 1e9)

        return MavlinkLink(settings.address, settings.system_id, has_gimbal, get_time, on_telemetry)
    if settings.link in ("none", "twist"):
        return TwistLink(node, on_telemetry, has_gimbal, listen_only=settings.link == "none")
    if has_gimbal:
        raise InputError(f"gimbal=true requires link mavlink or twist; got link={settings.link}")
    namespace = _validate_namespace(settings.link_namespace)
    try:
        if settings.link == "mavros":
            from odonet_ros.ros.links.mavros import MavrosLink

            return MavrosLink(node, on_telemetry, namespace or "mavros")
        from odonet_ros.ros.links.px4 import Px4Link

        return Px4Link(node, on_telemetry, namespace or "fmu")
    except ImportError as error:
        message = f"link {settings.link} requires the ROS package {settings.link}_msgs"
        raise InputError(f"{message}: {summarise_error(error)}") from None


def _validate_namespace(namespace: str) -> str:
    try:
        validate_topic_name(f"{namespace}/topic")
    except NameValidationException as error:
        message = f"link_namespace must be a valid ROS name; got {namespace!r}"
        raise InputError(f"{message}: {summarise_error(error)}") from None
    return namespace
