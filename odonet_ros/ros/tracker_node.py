"""The `tracker` lifecycle node."""

import logging
import signal
import sys
import threading
from typing import Any

import cv2
from diagnostic_msgs.msg import DiagnosticStatus
from lifecycle_msgs.srv import ChangeState
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn

from odonet_ros.errors import summarise_error
from odonet_ros.io.live_connection import LiveAddress
from odonet_ros.ros.node_runner import create_diagnostics_publisher, create_steady_timer, run_node
from odonet_ros.ros.parameters import (
    declare_settings,
    read_settings,
    reject_changes,
    undeclare_settings,
)
from odonet_ros.ros.settings import NodeSettings
from odonet_ros.ros.target_ids import TargetIdCounter
from odonet_ros.ros.target_selection import TargetSelector, load_detector_message_type
from odonet_ros.ros.tracking_worker import TrackingWorker
from odonet_ros.runtime.factory import RuntimeSettings
from odonet_ros.tracking import Tracker, TrackingSettings

_SUCCESS, _FAILURE = TransitionCallbackReturn.SUCCESS, TransitionCallbackReturn.FAILURE


class TrackerNode(LifecycleNode):
    """Configuring loads the model; activating subscribes to the camera."""

    def __init__(self, **options: Any) -> None:
        super().__init__("tracker", **options)
        _reject_invalid_transitions(self)
        self.loading_step = "the model"
        self._target_ids = TargetIdCounter(self.get_fully_qualified_name())
        self._tracker: Tracker | None = None
        self._worker: TrackingWorker | None = None
        self._selector: TargetSelector | None = None
        self._transition_error = ""
        declare_settings(self, NodeSettings())
        self._settings = read_settings(self, NodeSettings)
        reject_changes(
            self,
            {*NodeSettings.model_fields, *TrackingSettings.model_fields},
            "settings are read when the node is configured; clean it up or restart it",
            is_locked=lambda: self._tracker is not None,
        )
        self._publish_status = create_diagnostics_publisher(self)
        create_steady_timer(self, 1.0, self._publish_diagnostics)

    def apply_autostart(self) -> None:
        """Configure and activate the node if the `autostart` parameter is true."""
        if self._settings.autostart and self.trigger_configure() == _SUCCESS:
            self.trigger_activate()

    def destroy_node(self) -> None:
        self.on_deactivate()  # exiting during an inference in the worker thread aborts the process
        super().destroy_node()

    def on_configure(self, _: Any) -> TransitionCallbackReturn:
        try:
            settings = self._settings = read_settings(self, NodeSettings)
            if settings.source:
                LiveAddress(settings.source)  # validated before the model takes minutes to load
            if settings.detector:
                load_detector_message_type(settings.detector)
            tracker = self._load_tracker(settings)
            # Declared only now, because their defaults depend on the model and the preset.
            undeclare_settings(self, TrackingSettings)
            declare_settings(self, tracker.settings)
            tracker.settings = read_settings(self, TrackingSettings)
        except Exception as error:
            return self._fail_transition(error)
        self._tracker, self._transition_error = tracker, ""
        return _SUCCESS

    def on_activate(self, _: Any) -> TransitionCallbackReturn:
        assert self._tracker is not None
        try:
            self._worker = TrackingWorker(self, self._tracker, self._settings, self._target_ids)
            self._selector = TargetSelector(self, self._worker, self._settings)
        except Exception as error:
            self.on_deactivate()
            return self._fail_transition(error)
        self._transition_error = ""
        # By the next activation, the box no longer contains the target.
        self._settings = self._settings.model_copy(update={"box": ""})
        return _SUCCESS

    def on_deactivate(self, _: Any = None) -> TransitionCallbackReturn:
        if self._selector:
            self._selector.close()
        if self._worker:
            self._worker.close()
        self._selector = self._worker = None
        return _SUCCESS

    def on_cleanup(self, _: Any = None) -> TransitionCallbackReturn:
        self.on_deactivate()
        self._tracker = None
        undeclare_settings(self, TrackingSettings)
        return _SUCCESS

    on_shutdown = on_cleanup

    def _fail_transition(self, error: Exception) -> TransitionCallbackReturn:
        """Log the error, which rclpy would discard silently."""
        self._transition_error = summarise_error(error)
        self.get_logger().error(self._transition_error)
        return _FAILURE

    def _load_tracker(self, settings: NodeSettings) -> Tracker:
        """Report progress from a thread: building engines blocks the executor for minutes."""
        arguments = settings.model_dump(include={*RuntimeSettings.model_fields, "preset"})
        done = threading.Event()

        def report_progress() -> None:
            while not done.wait(1.0) and self.context.ok():
                message = f"loading: {self.loading_step}"
                self._publish_status(DiagnosticStatus(level=DiagnosticStatus.WARN, message=message))

        threading.Thread(target=report_progress, daemon=True).start()
        try:
            return Tracker(**arguments)
        finally:
            done.set()

    def _publish_diagnostics(self) -> None:
        if self._worker:
            status = self._worker.build_status()
        elif self._transition_error:
            status = DiagnosticStatus(level=DiagnosticStatus.ERROR, message=self._transition_error)
        else:
            status = DiagnosticStatus(level=DiagnosticStatus.WARN, message="not active")
        self._publish_status(status)


def _reject_invalid_transitions(node: LifecycleNode) -> None:
    """Make `~/change_state` reply `success: false` to a transition id that is not available.

    rclpy does so for a label, but for an id it raises `RCLError` out of the executor.
    """
    (service,) = (service for service in node.services if service.srv_type is ChangeState)
    change_state = service.callback

    def handle_request(request: Any, response: Any) -> Any:
        try:
            return change_state(request, response)
        except RuntimeError as error:  # the public base class of RCLError
            reason = summarise_error(error).partition(", at ")[0]
            node.get_logger().error(f"rejected transition id {request.transition.id}: {reason}")
            response.success = False
            return response

    service.callback = handle_request


class _RosLogHandler(logging.Handler):
    """Forwards Python log records to the node's logger."""

    def __init__(self, node: TrackerNode) -> None:
        super().__init__()
        self._node, self._logger = node, node.get_logger()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            self._logger.warning(record.getMessage())
        else:
            self._node.loading_step = record.getMessage()
            self._logger.info(record.getMessage())


def _on_start(node: TrackerNode) -> None:
    logger = logging.getLogger("odonet_ros")
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = [_RosLogHandler(node)], False
    node.apply_autostart()


def main() -> int:
    cv2.setNumThreads(1)  # OpenCV's threads would compete with the network's for little gain
    signals = signal.SIGINT, signal.SIGTERM
    return run_node(TrackerNode, on_start=_on_start, stop_signals=signals, is_interruptible=True)


if __name__ == "__main__":
    sys.exit(main())
