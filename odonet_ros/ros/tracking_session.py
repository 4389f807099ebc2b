"""A `Tracker` as the node uses it: with persistent target ids, and with errors contained."""

import logging
from dataclasses import replace
from operator import truediv

from odonet_ros.errors import BackendError, InputError
from odonet_ros.geometry import Box
from odonet_ros.io import Frame
from odonet_ros.io.encodings import to_frame
from odonet_ros.ros.diagnostics import TrackerDiagnostics
from odonet_ros.ros.image_buffer import ImageBuffer
from odonet_ros.ros.target_ids import TargetIdCounter
from odonet_ros.runtime.monitored_backend import MonitoredBackend
from odonet_ros.tracking import Estimate, State, Tracker
from odonet_ros.tracking.verification.drift_monitor import LOST_DRIFT

_log = logging.getLogger(__name__)


class TrackingSession:
    """The tracking state of one activation of the node. It is not thread-safe."""

    def __init__(
        self,
        tracker: Tracker,
        initial_box: str | list[float],
        target_ids: TargetIdCounter,
        diagnostics: TrackerDiagnostics,
    ) -> None:
        assert isinstance(tracker.backend, MonitoredBackend)
        self.tracker, self.backend = tracker, tracker.backend
        self._initial_box, self._diagnostics = initial_box, diagnostics
        self._target_ids, self._target_id = target_ids, 0
        self._last_estimate = Estimate()

    def start_track(self, frame: Frame, box: Box, stamp: float) -> Estimate:
        """Start a track with a new id on `box`, in pixels of `frame`."""
        estimate = self.tracker.start(frame, box, stamp)
        # The tracker's own ids restart from 1 whenever the node is configured.
        self._target_id = self._target_ids.allocate_id()
        self._last_estimate = replace(estimate, target_id=self._target_id)
        return self._last_estimate

    def stop_track(self) -> None:
        self._initial_box, self._last_estimate = "", Estimate()
        self.tracker.stop()

    def process_frame(self, frame: Frame, stamp: float) -> Estimate:
        """Return the estimate for `frame`. If the tracker fails, report that and return `lost`."""
        box, self._initial_box = self._initial_box, ""
        if box:
            try:
                return self.start_track(frame, Box.parse_xywh(box), stamp)
            except InputError as error:
                message = f"parameter box: {error}; waiting for ~/select"
                self._diagnostics.report_error(InputError(message))
            except BackendError as error:
                self._diagnostics.report_error(error)
                _log.warning("parameter box is unused; waiting for ~/select")
        try:
            estimate = self.tracker.update(frame, stamp)
        except Exception as error:  # without an estimate, subscribers would keep a stale box
            self._diagnostics.report_error(error)
            estimate = _create_lost_estimate(self._last_estimate, frame)
        else:
            self._diagnostics.record_timings(self.tracker.timings_ms)
        if estimate.target_id:
            estimate = replace(estimate, target_id=self._target_id)
        self._last_estimate = estimate
        return estimate

    def catch_up(self, image_buffer: ImageBuffer) -> None:
        """Track through the buffer's replay, without output. If it has a gap, stop the track."""
        try:
            for image in image_buffer.replay_images():
                try:
                    self.tracker.update(to_frame(image.message), image.stamp)
                except InputError:
                    pass  # an invalid image is skipped
                except BackendError as error:
                    self._diagnostics.report_error(error)
        except InputError as error:  # across the gap, the tracker could adopt another object
            self._diagnostics.report_error(error)
            self.stop_track()


def _create_lost_estimate(last: Estimate, frame: Frame) -> Estimate:
    size = frame.width, frame.height
    if not last.expected_box:
        return Estimate(image_size=size)
    return Estimate(
        target_id=last.target_id,
        state=State.LOST,
        expected_box=last.expected_box.scale_coordinates(*map(truediv, size, last.image_size)),
        drift=LOST_DRIFT,
        image_size=size,
    )
