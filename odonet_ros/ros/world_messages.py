"""The vehicle's and the target's state as standard messages, with the axes of REP 103."""

import math
from typing import Any

import numpy as np
from geometry_msgs.msg import TransformStamped
from nav_msgs.msg import Odometry
from sensor_msgs.msg import NavSatFix, NavSatStatus
from std_msgs.msg import Header

from odonet_ros.following.geodesy import ELLIPSE_CHI_SQUARED, GeodeticPosition
from odonet_ros.following.vehicle import Quaternion, TargetState, Telemetry
from odonet_ros.geometry.rotations import (
    compute_azimuth,
    compute_norm,
    compute_quaternion,
    compute_rotation_matrix,
)
from odonet_ros.tracking.output.message_fields import Fields, fill_message, vector_to_fields

_MARKER_LIFETIME_NS = 500_000_000
_MARKER_COLOUR = {"r": 1.0, "g": 0.5, "b": 0.0}


def create_vehicle_odometry(telemetry: Telemetry, header: Header) -> Odometry:
    """Return the pose in the autopilot's local frame, and the velocity in body axes (FLU)."""
    position_m = np.subtract(telemetry.position_m, telemetry.frame_offset_m)
    velocity_m_s = compute_rotation_matrix(telemetry.attitude).T @ telemetry.velocity_m_s
    fields = {
        "pose": {"pose": _to_pose_fields(position_m, telemetry.attitude)},
        "twist": {"twist": {"linear": vector_to_fields(tuple(velocity_m_s))}},
    }
    return fill_message(Odometry(header=header, child_frame_id="base_link"), fields)


def create_target_odometry(target: TargetState, header: Header, child_frame_id: str) -> Odometry:
    """The child frame is parallel to the header's, so the twist is in east, north, up axes too."""
    fields = {
        "pose": {
            "pose": _to_pose_fields(target.position_m),
            "covariance": np.pad(target.position_covariance_m2, (0, 3)).ravel(),
        },
        "twist": {
            "twist": {"linear": vector_to_fields(tuple(target.velocity_m_s))},
            "covariance": np.pad(target.velocity_covariance_m2_s2, (0, 3)).ravel(),
        },
    }
    return fill_message(Odometry(header=header, child_frame_id=child_frame_id), fields)


def create_target_transform(
    target: TargetState, header: Header, child_frame_id: str
) -> TransformStamped:
    """Return the translation from the header's frame to the target."""
    transform = TransformStamped(header=header, child_frame_id=child_frame_id)
    translation = vector_to_fields(tuple(target.position_m))
    return fill_message(transform, {"transform": {"translation": translation}})


def create_fix_message(position: GeodeticPosition, header: Header) -> NavSatFix:
    """The altitude is NaN if it is unknown, as `NavSatFix` specifies."""
    return NavSatFix(
        header=header,
        status=NavSatStatus(status=NavSatStatus.STATUS_FIX),
        latitude=position.latitude_deg,
        longitude=position.longitude_deg,
        altitude=position.altitude_m,
        position_covariance=position.covariance_m2.ravel(),
        position_covariance_type=NavSatFix.COVARIANCE_TYPE_APPROXIMATED,
    )


def create_target_markers(target: TargetState, header: Header) -> list[Any]:
    """Return markers of the position, the horizontal 95% ellipse and 1 s of travel. They expire."""
    from visualization_msgs.msg import Marker

    def create_marker(
        name: str, shape: int, axis: np.ndarray, size_m: tuple[float, ...], opacity: float
    ) -> Any:
        attitude = compute_quaternion(0, 0, compute_azimuth(axis))
        fields = {
            "pose": _to_pose_fields(target.position_m, attitude),
            "scale": vector_to_fields(size_m),
            "color": _MARKER_COLOUR | {"a": opacity},
            "lifetime": {"nanosec": _MARKER_LIFETIME_NS},
        }
        return fill_message(Marker(header=header, ns=name, type=shape), fields)

    variances_m2, axes = np.linalg.eigh(target.position_covariance_m2[:2, :2])
    minor_m, major_m = (2 * math.sqrt(ELLIPSE_CHI_SQUARED * value) for value in variances_m2)
    travel_m = max(compute_norm(target.velocity_m_s[:2]), 0.01)  # RViz rejects a scale of 0
    return [
        create_marker("position", Marker.SPHERE, axes[:, 1], (0.5, 0.5, 0.5), 1.0),
        create_marker("ellipse", Marker.CYLINDER, axes[:, 1], (major_m, minor_m, 0.05), 0.3),
        create_marker("velocity", Marker.ARROW, target.velocity_m_s, (travel_m, 0.15, 0.15), 1.0),
    ]


def quaternion_to_fields(xyzw: Quaternion) -> Fields:
    """Return the fields of a `Quaternion` message."""
    return dict(zip("xyzw", map(float, xyzw), strict=True))


def _to_pose_fields(position_m: np.ndarray, attitude: Quaternion = (0, 0, 0, 1)) -> Fields:
    return {
        "position": vector_to_fields(tuple(position_m)),
        "orientation": quaternion_to_fields(attitude),
    }
