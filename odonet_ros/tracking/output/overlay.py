"""Rendering of an estimate on its image."""

import cv2
import numpy as np

from odonet_ros.geometry import Box
from odonet_ros.io import Frame
from odonet_ros.tracking.estimate import Estimate, State

_ARROW_S = 0.5  # the velocity arrow shows the displacement in this time
_BGR = {
    State.IDLE: (200, 200, 200),
    State.TRACKING: (80, 230, 80),
    State.UNCERTAIN: (0, 200, 255),
    State.LOST: (70, 70, 255),
}


def draw_overlay(frame: Frame, estimate: Estimate) -> np.ndarray:
    """Return a BGR copy of the image with the state and, if measured, the box and velocity."""
    canvas, colour = frame.to_bgr().copy(), _BGR[estimate.state]
    scale = max(frame.width / 1280, 0.5)
    thickness = round(2 * scale)
    drift, motion = estimate.drift, estimate.motion
    if drift.warning and drift.rival:
        _draw_box(canvas, drift.rival, _BGR[State.LOST], 1)
    if estimate.box:
        _draw_box(canvas, estimate.box, colour, thickness)
    if estimate.box and motion:
        start = np.array(estimate.box.centre)
        shift = _ARROW_S * np.array(motion.own_velocity_px_s or motion.velocity_px_s)
        ends = np.rint([start, start + shift.clip(-frame.width, frame.width)]).astype(int).tolist()
        cv2.arrowedLine(canvas, ends[0], ends[1], colour, thickness, cv2.LINE_AA, tipLength=0.2)
    label = f"{estimate.state}  {estimate.confidence:.2f}  {estimate.latency_ms:.0f} ms"
    if estimate.state is State.UNCERTAIN:
        label += "  " + ", ".join(drift.causes)
    font, margin = cv2.FONT_HERSHEY_SIMPLEX, round(12 * scale)
    (width, height), _ = cv2.getTextSize(label, font, scale, thickness)
    canvas[: height + 2 * margin, : width + 2 * margin] //= 4
    cv2.putText(
        canvas, label, (margin, height + margin), font, scale, colour, thickness, cv2.LINE_AA
    )
    return canvas


def _draw_box(canvas: np.ndarray, box: Box, colour: tuple[int, int, int], thickness: int) -> None:
    left, top, right, bottom = map(round, box.corners)
    cv2.rectangle(canvas, (left, top), (right, bottom), colour, thickness)
