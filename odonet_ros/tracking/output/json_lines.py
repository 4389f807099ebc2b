"""Conversion of an estimate to one line of a JSON Lines file."""

from typing import Any

from odonet_ros.tracking import Estimate


def to_json_fields(estimate: Estimate) -> dict[str, Any]:
    """Return rounded values for `json.dumps`, in the units of `Estimate`. Unknowns are None."""
    motion, drift = estimate.motion, estimate.drift
    return {
        "stamp": round(estimate.stamp, 6),
        "state": estimate.state.value,
        "box": _round_all(estimate.box),
        "confidence": round(estimate.confidence, 4),
        "velocity": _round_all(motion and motion.velocity_px_s),
        "camera_velocity": _round_all(motion and motion.camera_velocity_px_s),
        "own_velocity": _round_all(motion and motion.own_velocity_px_s),
        "scale_rate": motion and round(motion.scale_rate_hz, 4),
        "variance": _round_all(motion and motion.variance, 6),
        "network_offset": _round_all(motion and motion.network_offset_px),
        "bearing": _round_all(estimate.bearing, 6),
        "angular_rate": _round_all(motion and motion.angular_rate_rad_s, 6),
        "drift_risk": round(drift.risk, 4),
        "drift_warning": drift.warning,
        "drift_level": drift.level.value,
        "drift_causes": list(drift.causes),
        "rival": _round_all(drift.rival),
        "latency_ms": round(estimate.latency_ms, 2),
    }


def _round_all(values: Any, digits: int = 2) -> list[float] | None:
    return None if values is None else [round(float(value), digits) for value in values]
