"""The public tracker, which Python programs, the command line and the node all use."""

import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file
from threadpoolctl import ThreadpoolController

from odonet_ros.errors import InputError
from odonet_ros.geometry import Box
from odonet_ros.geometry.camera import Camera
from odonet_ros.io import Frame
from odonet_ros.io.timestamps import check_stamp
from odonet_ros.network.artifacts.model_directory import CARE_WEIGHTS_FILE
from odonet_ros.runtime.factory import RuntimeSettings, open_backend, open_model
from odonet_ros.runtime.model_selection import AUTO_MODEL, log_selection, select_model
from odonet_ros.tracking.estimate import Estimate
from odonet_ros.tracking.localisation.localiser import Localiser
from odonet_ros.tracking.localisation.point_prompt import find_box_at
from odonet_ros.tracking.output.bearings import add_bearings
from odonet_ros.tracking.pipeline import TrackPipeline
from odonet_ros.tracking.settings import resolve_settings
from odonet_ros.tracking.timing import TIMERS, record_timings
from odonet_ros.tracking.verification.calibration import load_calibration

# NumPy's BLAS threads busy-wait after each product, on the cores that the network needs.
_BLAS = ThreadpoolController().select(user_api="blas")


class Tracker:
    """Tracks one target at a time. Use each tracker from one thread at a time.

    `docs/reference.md` lists the arguments; `settings` are fields of `TrackingSettings`.
    Invalid input raises `InputError` and leaves the tracker unchanged. A fault of the inference
    engine raises `BackendError`.
    """

    def __init__(
        self,
        model: str | Path = AUTO_MODEL,
        backend: str = "auto",
        *,
        precision: str = "auto",
        threads: int = 0,
        preset: str = "default",
        **settings: Any,
    ) -> None:
        runtime = RuntimeSettings.from_values(
            {"model": str(model), "backend": backend, "precision": precision, "threads": threads}
        )
        selection = select_model(runtime.model, runtime.backend)
        self.model = open_model(selection.name)
        preset = "fast" if selection.is_fast and preset == "default" else preset
        self.settings = resolve_settings(self.model, preset, settings)
        self.calibration = load_calibration(self.model)
        self.backend, self.backend_warning = open_backend(self.model, runtime)
        log_selection(selection._replace(is_fast=preset == "fast"))
        self.camera: Camera | None = None
        """Set it to get bearings and angular rates."""
        self.timings_ms = dict.fromkeys(TIMERS, 0.0)
        """The last `update`'s time by stage and by component; `tracking.timing` lists the keys.

        Each update replaces the dict and never changes it again, so any thread may read it.
        """
        care_weights = self.model.find_optional_file(CARE_WEIGHTS_FILE)
        self._projection = load_file(care_weights) if care_weights else None
        self._pipeline: TrackPipeline | None = None
        self._target_count = 0

    def start(
        self, image: Frame | np.ndarray, box: Iterable[float], stamp: float | None = None
    ) -> Estimate:
        """Select the target by its box, (x, y, w, h) in pixels of a BGR image."""
        start_s = time.monotonic()
        frame = _validate_input(image, stamp)
        visible_box = _clip_to_frame(box, frame)
        localiser = Localiser(self.backend, self.model.architecture, self.settings)
        with _BLAS.limit(limits=1):
            self._pipeline = TrackPipeline(
                localiser, self.calibration, self._projection, frame, visible_box, stamp
            )
            estimate = self._pipeline.estimate_builder.refresh_estimate(frame)
        self._target_count += 1
        return self._complete_estimate(estimate, frame, stamp, start_s)

    def box_at(self, image: Frame | np.ndarray, point: Iterable[float]) -> Box:
        """Return the box of the object at `point`, (x, y) in pixels. The track is not affected."""
        return find_box_at(self.backend, self.model.architecture, Frame.from_image(image), point)

    def update(self, image: Frame | np.ndarray, stamp: float | None = None) -> Estimate:
        """Find the target in the next image. With no target, the estimate is idle.

        `stamp` is in seconds. Without it, images are assumed to arrive at the rate `fps`.
        """
        start_s = time.monotonic()
        frame = _validate_input(image, stamp)
        with _BLAS.limit(limits=1), record_timings() as timings_ms:
            estimate = self._pipeline.process_frame(frame, stamp) if self._pipeline else Estimate()
        self.timings_ms = timings_ms
        return self._complete_estimate(estimate, frame, stamp, start_s)

    def stop(self) -> None:
        """Discard the target and everything learnt about it."""
        self._pipeline = None

    def _complete_estimate(
        self, estimate: Estimate, frame: Frame, stamp: float | None, start_s: float
    ) -> Estimate:
        image_size = frame.width, frame.height
        if self.camera:
            estimate = add_bearings(estimate, self.camera, image_size)
        return replace(
            estimate,
            stamp=start_s if stamp is None else stamp,
            target_id=self._target_count if self._pipeline else 0,
            image_size=image_size,
            latency_ms=(time.monotonic() - start_s) * 1000,
        )


def _clip_to_frame(box: Iterable[float], frame: Frame) -> Box:
    try:
        parsed = Box.parse_xywh(box)
    except InputError as error:
        raise InputError(f"{error}; the image is {frame.width}x{frame.height}") from None
    return parsed.require_inside(frame.width, frame.height)


def _validate_input(image: Frame | np.ndarray, stamp: float | None) -> Frame:
    if stamp is not None:
        check_stamp(stamp)
    return Frame.from_image(image)
