"""Start-up, signal handling and shutdown for every node, and other shared node utilities."""

import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from rclpy.timer import Timer

from odonet_ros.errors import InputError, summarise_error
from odonet_ros.ros.parameters import declare_settings, read_settings, reject_changes
from odonet_ros.ros.transport import get_profile_environment, profile_overrides_localhost_only
from odonet_ros.settings import SettingsType

NodeType = TypeVar("NodeType", bound=Node)

_REMEDY_BY_ERROR_TEXT = {
    "Sequence should be": "write every number of a list as a float, or a box as text: x,y,w,h",
    "before ros__parameters": "begin the file as config/tracker.yaml does",
    "parsing a event": "the file is not valid YAML; indent with spaces",
    "lexeme": "write -p NAME:=VALUE or -r FROM:=TO",
}


def initialise_ros(**options: Any) -> None:
    """Call `rclpy.init`. Raise `InputError` for invalid arguments or parameter files.

    rclpy's signal handlers stay off: they shut the context down before a node can publish again.
    """
    if profile_overrides_localhost_only():
        os.environ.update(get_profile_environment())
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO, **options)
    except RuntimeError as error:
        cause = re.sub(r"^failed to initialize rcl: |, at \S+:\d+", "", summarise_error(error))
        remedies = [remedy for text, remedy in _REMEDY_BY_ERROR_TEXT.items() if text in cause]
        raise InputError("; ".join([f"invalid ROS arguments: {cause}", *remedies])) from None


def run_process(body: Callable[[], None]) -> int:
    """Run a node's process. Return its exit status: 2 for an `InputError`, and 0 for Ctrl-C."""
    try:
        body()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        pass
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # under launch, Ctrl-C arrives twice
        rclpy.try_shutdown()
    return 0


def run_node(
    create_node: Callable[[], NodeType],
    *,
    on_start: Callable[[NodeType], None] = lambda _: None,
    stop_signals: Iterable[int] = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP),
    is_interruptible: bool = False,
) -> int:
    """Spin a node until one of `stop_signals` arrives, destroy it, and return the exit status.

    The current callback completes first, and `destroy_node` can still publish. With
    `is_interruptible`, SIGINT aborts the callback instead, for callbacks that block for minutes.
    """
    stop_requested = threading.Event()

    def on_signal(signal_number: int, _: Any) -> None:
        stop_requested.set()
        if is_interruptible and signal_number == signal.SIGINT:
            raise KeyboardInterrupt

    def spin_node() -> None:
        for signal_number in stop_signals:
            signal.signal(signal_number, on_signal)
        initialise_ros()
        node, executor = create_node(), SingleThreadedExecutor()
        try:
            on_start(node)
            executor.add_node(node)
            while not stop_requested.is_set():
                executor.spin_once(timeout_sec=0.1)
        except RuntimeError:  # rclpy's bindings can convert a `KeyboardInterrupt` into this
            if not (is_interruptible and stop_requested.is_set()):
                raise
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # the clean-up must complete
            node.destroy_node()

    return run_process(spin_node)


def load_read_only_settings(node: Node, defaults: SettingsType) -> SettingsType:
    """Declare and read settings, and reject later changes to them."""
    declare_settings(node, defaults)
    reject_changes(node, type(defaults).model_fields, "this parameter is read once, at start-up")
    return read_settings(node, type(defaults))


def create_steady_timer(node: Node, period_s: float, callback: Callable[[], None]) -> Timer:
    """Create a timer that keeps running while simulated time is paused."""
    return node.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def create_diagnostics_publisher(node: Node) -> Callable[[DiagnosticStatus], None]:
    """Return a function that publishes a status on /diagnostics under the node's name."""
    publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)

    def publish_status(status: DiagnosticStatus) -> None:
        status.name = status.hardware_id = node.get_fully_qualified_name()
        array = DiagnosticArray(status=[status])
        array.header.stamp = node.get_clock().now().to_msg()
        publisher.publish(array)

    return publish_status
