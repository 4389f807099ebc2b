"""Conversion between an estimate and the fields of its messages. Omitted fields are zero."""

from collections.abc import Callable
from typing import Any

import numpy as np

from odonet_ros.geometry import Box
from odonet_ros.tracking import Drift, Estimate, Level, Motion, State

Fields = dict[str, Any]


def _build_target_fields(estimate: Estimate) -> Fields:
    return {
        "id": estimate.target_id,
        "state": list(State).index(estimate.state),
        "box": box_to_fields(estimate.box),
        "expected_box": box_to_fields(estimate.expected_box),
        "confidence": estimate.confidence,
        "image_width": estimate.image_size[0],
        "image_height": estimate.image_size[1],
        "has_bearing": estimate.bearing is not None,
        "bearing": vector_to_fields(estimate.bearing),
        "latency_ms": estimate.latency_ms,
    }


def _build_motion_fields(estimate: Estimate) -> Fields:
    if not (motion := estimate.motion):
        return {"id": estimate.target_id}
    return {
        "id": estimate.target_id,
        "measured": True,
        "velocity": np.array(motion.velocity_px_s),
        "scale_rate": motion.scale_rate_hz,
        "covariance": np.diag(motion.variance).ravel(),
        "has_camera_share": motion.camera_velocity_px_s is not None,
        "camera_velocity": np.array(motion.camera_velocity_px_s or (0.0, 0.0)),
        "camera_scale_rate": motion.camera_scale_rate_hz or 0.0,
        "own_velocity": np.array(motion.own_velocity_px_s or (0.0, 0.0)),
        "has_bearing": estimate.bearing is not None,
        "bearing": vector_to_fields(estimate.bearing),
        "angular_rate": vector_to_fields(motion.angular_rate_rad_s),
        "own_angular_rate": vector_to_fields(motion.own_angular_rate_rad_s),
        "network_offset": np.array(motion.network_offset_px),
    }


def _build_warning_fields(estimate: Estimate) -> Fields:
    drift = estimate.drift
    return {
        "id": estimate.target_id,
        "level": list(Level).index(drift.level),
        "risk": drift.risk,
        "causes": list(drift.causes),
        "has_rival": drift.rival is not None,
        "rival": box_to_fields(drift.rival),
    }


# The target is published last, so that a subscriber already has its warning when it arrives.
OUTPUTS: dict[str, tuple[str, Callable[[Estimate], Fields]]] = {
    "drift_warning": ("DriftWarning", _build_warning_fields),
    "motion": ("MotionVector", _build_motion_fields),
    "target": ("TrackedTarget", _build_target_fields),
}
"""For each of the tracker's topics, its message type and the function that builds its fields."""


def box_to_fields(value: Box | None) -> Fields:
    """Return the fields of a `Box` message. They are zero for None."""
    return dict(zip(("x", "y", "width", "height"), map(float, value or ()), strict=False))


def vector_to_fields(value: tuple[float, ...] | None) -> Fields:
    """Return the fields of a `Vector3` or `Point` message. They are zero for None."""
    return dict(zip("xyz", map(float, value or ()), strict=False))


def fill_message(message: Any, fields: Fields) -> Any:
    """Set `fields` recursively on a message of rclpy or of rosbags, and return the message."""
    for name, value in fields.items():
        if isinstance(value, dict):
            fill_message(getattr(message, name), value)
        else:
            setattr(message, name, value)
    return message


def to_box(message: Any) -> Box:
    """Convert a `Box` message, in pixels."""
    return Box(message.x, message.y, message.width, message.height)


def to_estimate(target: Any, warning: Any = None, motion_vector: Any = None) -> Estimate:
    """Rebuild an estimate from the messages of one image. The caller sets the stamp."""
    state = list(State)[target.state]
    measured = state in (State.TRACKING, State.UNCERTAIN)
    drift, motion = Drift(), None
    if warning:
        rival = to_box(warning.rival) if warning.has_rival else None
        drift = Drift(warning.risk, list(Level)[warning.level], tuple(warning.causes), rival)
    if motion_vector and motion_vector.measured:
        has_camera = motion_vector.has_camera_share
        motion = Motion(
            velocity_px_s=tuple(motion_vector.velocity),
            scale_rate_hz=motion_vector.scale_rate,
            variance=tuple(motion_vector.covariance[::4]),
            camera_velocity_px_s=tuple(motion_vector.camera_velocity) if has_camera else None,
            camera_scale_rate_hz=motion_vector.camera_scale_rate if has_camera else None,
            network_offset_px=tuple(motion_vector.network_offset),
        )
    bearing = target.bearing
    return Estimate(
        target_id=target.id,
        state=state,
        box=to_box(target.box) if measured else None,
        confidence=target.confidence,
        expected_box=None if state is State.IDLE else to_box(target.expected_box),
        latency_ms=target.latency_ms,
        motion=motion,
        drift=drift,
        bearing=(bearing.x, bearing.y, bearing.z) if target.has_bearing else None,
        image_size=(target.image_width, target.image_height),
    )
