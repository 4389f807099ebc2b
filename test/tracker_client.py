"""A test client for a tracker node."""

import signal
from contextlib import closing, contextmanager
from itertools import count
from unittest import mock

from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from odonet_ros.srv import SelectTarget
from processes import TIMEOUT_S, NodeHarness
from rclpy.parameter import Parameter
from rclpy.time import Time
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from odonet_ros import msg
from odonet_ros.ros.messages import create_image_message
from odonet_ros.ros.tracker_node import TrackerNode
from odonet_ros.tracking.output.message_fields import box_to_fields

_image_indices = count(1)


class TrackerClient(NodeHarness):
    def __init__(self):
        super().__init__()
        self._tracker_name, self._statuses = f"{self.node.get_namespace()}/tracker", []
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 10)

    def _on_diagnostics(self, array):
        self._statuses += [status for status in array.status if status.name == self._tracker_name]

    def wait_for_diagnostics(self):
        """Return the tracker's next status, and its values as a dict."""
        self.spin(0.1)
        self._statuses.clear()
        assert self.spin(TIMEOUT_S, until=lambda: self._statuses)
        return self._statuses[-1], {item.key: item.value for item in self._statuses[-1].values}

    def connect_publisher(self, message_type=Image, topic="image", qos=5):
        """Return a new publisher once it has a subscriber."""
        publisher = self.node.create_publisher(message_type, topic, qos)
        assert self.spin(TIMEOUT_S, until=publisher.get_subscription_count)
        self.spin(0.5)  # discovery may complete later on the tracker's side
        return publisher

    def publish_image(self, publisher, image, stamp_s=None):
        """By default, each stamp is 0.1 s after the previous one."""
        stamp_ns = next(_image_indices) * 10**8 if stamp_s is None else round(stamp_s * 1e9)
        image.header = Header(stamp=Time(nanoseconds=stamp_ns).to_msg(), frame_id="optical")
        publisher.publish(image)

    def track_image(self, publisher, image, stamp_s=None):
        """Publish an image, and return its target message."""
        target_count = len(self.targets)
        self.publish_image(publisher, image, stamp_s)
        assert self.spin(TIMEOUT_S, lambda: len(self.targets) > target_count)
        assert self.targets[-1].header == image.header
        return self.targets[-1]

    def select_box(self, box):
        return self.call_tracker(SelectTarget, "select", box=to_box_message(box))

    def call_tracker(self, service_type, name, **request):
        return self.call_service(service_type, f"tracker/{name}", **request)

    def request_transition(self, name):
        transition = Transition(id=getattr(Transition, f"TRANSITION_{name}"))
        return self.call_tracker(ChangeState, "change_state", transition=transition).success


@contextmanager
def run_tracker(*arguments, log=None, stop_signal=signal.SIGINT, **parameters):
    """Yield a client for the installed node in another process, and check its exit status."""
    with closing(TrackerClient()) as client:
        process = client.start_node("tracker", *arguments, log=log, **parameters)
        try:
            yield client
        finally:
            process.send_signal(stop_signal)
            process.wait()
    assert process.returncode == 0


@contextmanager
def run_tracker_in_process(tracker, **parameters):
    """Yield a client for a node that wraps a loaded `tracker`, which the test may patch."""
    with closing(TrackerClient()) as client:
        tracker_node = TrackerNode(
            parameter_overrides=[
                Parameter(name, value=value) for name, value in parameters.items()
            ],
            context=client.node.context,
            namespace=client.node.get_namespace(),
        )
        client.node.executor.add_node(tracker_node)
        with mock.patch.object(tracker_node, "_load_tracker", return_value=tracker):
            tracker_node.apply_autostart()
        try:
            yield client
        finally:
            tracker_node.destroy_node()
            tracker.camera = None


def to_box_message(box):
    return msg.Box(**box_to_fields(box))


def to_image_message(bgr):
    return create_image_message(bgr, Header())
