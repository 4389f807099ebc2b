"""Selection of a box from a detector's `vision_msgs/Detection2DArray`."""

import math
from typing import Any

from odonet_ros.geometry import Box


def select_best_box(array: Any, class_name: str, min_score: float) -> Box | None:
    """Return the box with the highest score, in pixels. An empty `class_name` matches any class."""
    candidates = [
        (score, box)
        for detection in array.detections
        if (box := _compute_bounds(detection.bbox))
        for name, score in _get_hypotheses(detection)
        if score >= min_score and class_name.lower() in ("", name.lower())
    ]
    return max(candidates)[1] if candidates else None


def _get_hypotheses(detection: Any) -> list[tuple[str, float]]:
    """A detection without hypotheses gets no class and a score of 1."""
    hypotheses = (result.hypothesis for result in detection.results)
    return [(hypothesis.class_id, hypothesis.score) for hypothesis in hypotheses] or [("", 1.0)]


def _compute_bounds(bbox: Any) -> Box | None:
    """The axis-aligned bounds of a rotated box. None if it is empty or not finite."""
    centre, angle, w, h = bbox.center.position, bbox.center.theta, bbox.size_x, bbox.size_y
    if not all(map(math.isfinite, (centre.x, centre.y, angle, w, h))) or min(w, h) <= 0:
        return None
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    return Box.from_centre(centre.x, centre.y, w * cos + h * sin, w * sin + h * cos)
