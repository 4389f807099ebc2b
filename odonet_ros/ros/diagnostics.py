"""The tracker node's counters, timings and errors, for /diagnostics and the log."""

import math
import statistics
import time
import traceback
from collections import Counter, deque
from collections.abc import Mapping

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from rclpy.node import Node

from odonet_ros.errors import BackendError, InputError, summarise_error
from odonet_ros.ros.camera_subscriber import CameraSubscriber
from odonet_ros.ros.stream_input import StreamInput
from odonet_ros.ros.transport import get_loss_remedy
from odonet_ros.tracking import Estimate, State
from odonet_ros.tracking.timing import TIMERS

_RATE_WINDOW_S, _MAX_EVENT_TIMES = 2.0, 1000
_TIMING_WINDOW_SIZE = 30
_ERROR_WINDOW_S, _MAX_LOGGED_ERRORS = 5.0, 5
_MIN_LOSS_FRACTION, _MIN_LOSS_COUNT = 0.1, 3
_WARNING_PERIOD_S = 10.0


class _EventCounter:
    """A total count, and the times of the events in the last `_RATE_WINDOW_S`."""

    def __init__(self) -> None:
        self.total = 0
        self._times_s: deque[float] = deque(maxlen=_MAX_EVENT_TIMES)

    def add_events(self, count: int = 1) -> None:
        self.total += count
        self._times_s += [time.monotonic()] * min(count, _MAX_EVENT_TIMES)

    def get_recent_times(self) -> list[float]:
        start_s = time.monotonic() - _RATE_WINDOW_S
        # A copy, because a stream's thread appends concurrently.
        return [time_s for time_s in self._times_s.copy() if time_s > start_s]

    def compute_rate_hz(self) -> float:
        times_s = self.get_recent_times()
        return (len(times_s) - 1) / (times_s[-1] - times_s[0]) if len(times_s) > 1 else 0.0


class _ErrorHistory:
    def __init__(self) -> None:
        self.count, self.last_message = 0, ""
        self.last_error_s = self.last_backend_fault_s = -math.inf
        self._log_times_s: dict[str, float] = {}

    def record_error(self, error: Exception) -> bool:
        """Return whether to log it. Repeats and bursts within `_ERROR_WINDOW_S` are throttled."""
        now_s, message = time.monotonic(), summarise_error(error)
        if isinstance(error, BackendError):  # the back end counts its own faults
            self.last_backend_fault_s = now_s
        else:
            self.count += 1
        self.last_message, self.last_error_s = message, now_s
        logged = {text: time_s for text, time_s in self._log_times_s.items() if _is_recent(time_s)}
        should_log = message not in logged and len(logged) < _MAX_LOGGED_ERRORS
        if should_log:
            self._log_times_s = logged | {message: now_s}
        return should_log


def _is_recent(error_time_s: float) -> bool:
    return time.monotonic() - error_time_s < _ERROR_WINDOW_S


class TrackerDiagnostics:
    """Statistics since the node's activation."""

    def __init__(self, node: Node) -> None:
        self.received, self.lost_in_transport = _EventCounter(), _EventCounter()
        self.image_counts = Counter(processed=0, network_frames=0, dropped=0)
        self._node, self._start_s = node, time.monotonic()
        self._state, self._errors = State.IDLE, _ErrorHistory()
        self._latencies_ms: deque[float] = deque(maxlen=_TIMING_WINDOW_SIZE)
        self._timings_ms: deque[Mapping[str, float]] = deque(maxlen=_TIMING_WINDOW_SIZE)

    def record_estimate(self, estimate: Estimate, network_ran: bool) -> None:
        self.image_counts.update(processed=1, network_frames=network_ran)
        self._state = estimate.state
        self._latencies_ms.append(estimate.latency_ms)

    def record_timings(self, timings_ms: Mapping[str, float]) -> None:
        """Record the `Tracker.timings_ms` of one update."""
        self._timings_ms.append(timings_ms)

    def report_error(self, error: Exception) -> None:
        """Record and log an error; anything but an `InputError` is logged with its traceback."""
        if self._errors.record_error(error) and self._node.context.ok():
            is_expected = isinstance(error, InputError)
            text = str(error) if is_expected else "".join(traceback.format_exception(error))
            self._node.get_logger().error(text)

    def build_status(
        self,
        camera: CameraSubscriber | StreamInput,
        backend_warning: str | None,
        backend_values: Mapping,
    ) -> DiagnosticStatus:
        """Return the current status, and log a camera problem if there is one."""
        if camera_warning := self._check_camera(camera):
            self._node.get_logger().warning(camera_warning, throttle_duration_sec=_WARNING_PERIOD_S)
        errors = self._errors
        warnings = (
            camera_warning,
            backend_warning,
            errors.last_message if _is_recent(errors.last_error_s) else None,
            "the target is lost" if self._state is State.LOST else None,
        )
        message = "; ".join(filter(None, warnings))
        level = DiagnosticStatus.WARN if message else DiagnosticStatus.OK
        # Copies, because the worker thread appends concurrently.
        latencies_ms = list(self._latencies_ms) or [0]
        timings_ms = list(self._timings_ms) or [dict.fromkeys(TIMERS, 0.0)]
        values = {
            "state": self._state,
            **backend_values,
            "topic": camera.topic,
            "input_rate_hz": f"{self.received.compute_rate_hz():.1f}",
            "latency_ms": f"{statistics.median(latencies_ms):.1f}",
            "latency_max_ms": f"{max(latencies_ms):.1f}",
            "received": self.received.total,
            "lost_in_transport": self.lost_in_transport.total,
            **self.image_counts,
            "errors": errors.count,
            "last_error": errors.last_message,
        }
        for timer in TIMERS:
            values[f"{timer}_mean_ms"] = f"{statistics.fmean(row[timer] for row in timings_ms):.2f}"
        return DiagnosticStatus(
            level=DiagnosticStatus.ERROR if _is_recent(errors.last_backend_fault_s) else level,
            message=message or str(self._state),
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )

    def _check_camera(self, camera: CameraSubscriber | StreamInput) -> str | None:
        received_count = len(self.received.get_recent_times())
        lost_count = len(self.lost_in_transport.get_recent_times())
        sent_count = received_count + lost_count
        if lost_count >= max(_MIN_LOSS_COUNT, _MIN_LOSS_FRACTION * sent_count):
            return (
                f"{lost_count / sent_count:.0%} of the images on {camera.topic} are lost in "
                f"transport; {get_loss_remedy()}"
            )
        if not received_count and time.monotonic() - self._start_s > _RATE_WINDOW_S:
            return camera.describe_missing_images()
        return None
