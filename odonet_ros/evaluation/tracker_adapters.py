"""Adapters that give ODONet and OpenCV's trackers one interface, optionally in real time."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import cv2
import numpy as np

from odonet_ros.errors import InputError
from odonet_ros.geometry import Box
from odonet_ros.io.source_types import TimedImage
from odonet_ros.network.artifacts.cache import compute_sha256
from odonet_ros.network.artifacts.model_directory import CARE_WEIGHTS_FILE
from odonet_ros.tracking import Estimate, State, Tracker

OPENCV_TRACKERS = {"csrt": "TrackerCSRT", "nano": "TrackerNano", "vit": "TrackerVit"}
"""OpenCV's class name for each value of `--tracker`."""
_VIT_LOSS_THRESHOLD = 0.2
_TIME_TOLERANCE_S = 1e-6


class TrackerAdapter(Protocol):
    """The `start` and `update` of `Tracker`, on timestamped images. Boxes are in image pixels."""

    description: str
    fingerprint: str
    """The model, engine and settings that determine the results; part of the cache key."""

    def start(self, image: TimedImage, box: Box) -> Estimate: ...

    def update(self, image: TimedImage) -> Estimate: ...


class OdonetAdapter:
    """Runs a `Tracker` with the camera calibration of each image."""

    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker
        self.description = f"{tracker.model.name} on {tracker.backend.description}"
        care_path = tracker.model.find_optional_file(CARE_WEIGHTS_FILE)
        digests = tracker.model.digest, care_path and compute_sha256(care_path)
        self.fingerprint = repr((self.description, digests, tracker.calibration, tracker.settings))

    def start(self, image: TimedImage, box: Box) -> Estimate:
        self.tracker.camera = image.camera
        return self.tracker.start(image.frame, box, image.stamp)

    def update(self, image: TimedImage) -> Estimate:
        self.tracker.camera = image.camera
        return self.tracker.update(image.frame, image.stamp)


class OpenCvAdapter:
    """Runs an OpenCV tracker. A lost estimate keeps its box, so reporting a loss costs no AUC."""

    def __init__(self, name: str, model_directory: Path | None) -> None:
        self.fingerprint = self.description = f"OpenCV {cv2.__version__} {name}"
        self._name, self._create_tracker = name, _get_opencv_factory(name, model_directory)

    def start(self, image: TimedImage, box: Box) -> Estimate:
        self._tracker, self._box = self._create_tracker(), box
        self._tracker.init(image.bgr, np.rint(box).astype(int).tolist())
        return Estimate(image.stamp, 1, State.TRACKING, box, 1.0)

    def update(self, image: TimedImage) -> Estimate:
        start_s = time.perf_counter()
        try:
            success, box = self._tracker.update(image.bgr)
        except cv2.error:  # CSRT fails an assertion when its box is outside the image
            success = False
        latency_ms = (time.perf_counter() - start_s) * 1000
        self._box = Box(*box) if success else self._box
        score = float(success) if self._name == "csrt" else self._tracker.getTrackingScore()
        is_lost = not success or (self._name == "vit" and score < _VIT_LOSS_THRESHOLD)
        state = State.LOST if is_lost else State.TRACKING
        return Estimate(image.stamp, 1, state, self._box, score, latency_ms=latency_ms)


class RealTimeAdapter:
    """Returns the latest estimate that a controller would have received at each image's stamp.

    Like the node, the wrapped tracker processes the latest image when idle and drops the others.
    Each update takes `latency_ms` on a simulated clock, or its measured latency if that is None.
    """

    def __init__(self, adapter: TrackerAdapter, latency_ms: float | None) -> None:
        self._adapter, self._latency_ms = adapter, latency_ms
        latency = "measured latency" if latency_ms is None else f"{latency_ms:g} ms"
        self.description = f"{adapter.description}, in real time at {latency}"
        self.fingerprint = f"{adapter.fingerprint} {latency}"

    def start(self, image: TimedImage, box: Box) -> Estimate:
        self._latest_estimate = self._adapter.start(image, box)
        self._last_stamp, self._now_s, self._busy_until_s = image.stamp, 0.0, 0.0
        self._queued_image: tuple[TimedImage, float] | None = None
        self._pending_estimates: deque[tuple[float, Estimate]] = deque()
        return self._latest_estimate

    def update(self, image: TimedImage) -> Estimate:
        self._now_s += max(image.stamp - self._last_stamp, 0)  # stamps decrease when a bag loops
        self._last_stamp, deadline_s = image.stamp, self._now_s + _TIME_TOLERANCE_S
        self._process_queued_image(self._now_s - _TIME_TOLERANCE_S)
        self._queued_image = image, self._now_s
        self._process_queued_image(deadline_s)
        while self._pending_estimates and self._pending_estimates[0][0] <= deadline_s:
            _, self._latest_estimate = self._pending_estimates.popleft()
        return replace(self._latest_estimate, stamp=image.stamp, evidence=())

    def _process_queued_image(self, deadline_s: float) -> None:
        """Start an update if the tracker is idle by `deadline_s`."""
        if self._queued_image and self._busy_until_s <= deadline_s:
            (image, arrival_s), self._queued_image = self._queued_image, None
            estimate = self._adapter.update(image)
            if self._latency_ms is not None:
                estimate = replace(estimate, latency_ms=self._latency_ms)
            self._busy_until_s = max(self._busy_until_s, arrival_s) + estimate.latency_ms / 1000
            self._pending_estimates.append((self._busy_until_s, estimate))


def _get_opencv_factory(name: str, model_directory: Path | None) -> Callable[[], Any]:
    def find_model(file_name: str) -> str:
        if model_directory and (model_directory / file_name).is_file():
            return str(model_directory / file_name)
        raise InputError(f"--peers must be a directory with {file_name}; got {model_directory}")

    if not (class_name := OPENCV_TRACKERS.get(name)):
        raise InputError(f"unknown tracker '{name}'; expected odonet, {', '.join(OPENCV_TRACKERS)}")
    # Use the module-level names: in OpenCV 4.5, the tracker classes have no `Params`.
    if not hasattr(cv2, f"{class_name}_create"):
        raise InputError(f"tracker {name} requires OpenCV contrib 4.9; got {cv2.__version__}")
    parameters = getattr(cv2, f"{class_name}_Params")()
    if name == "nano":
        parameters.backbone = find_model("nanotrack_backbone_sim.onnx")
        parameters.neckhead = find_model("nanotrack_head_sim.onnx")
    elif name == "vit":
        parameters.net = find_model("object_tracking_vittrack_2023sep.onnx")
        parameters.tracking_score_threshold = 0  # the default freezes the box, which lowers AUC
    return partial(getattr(cv2, f"{class_name}_create"), parameters)
