"""The `console` node. It has its own process, so that a viewer cannot block the tracker."""

import os
import sys
from functools import partial
from typing import Any

import cv2
from rclpy.node import Node
from std_srvs.srv import Trigger

from odonet_ros.console.frame_stream import FrameStream
from odonet_ros.console.selection_request import SelectionRequest
from odonet_ros.console.server import Console
from odonet_ros.geometry import Box
from odonet_ros.io.encodings import to_frame
from odonet_ros.ros.camera_subscriber import CameraSubscriber
from odonet_ros.ros.follower_panel import FollowerPanel
from odonet_ros.ros.messages import create_select_request, to_seconds
from odonet_ros.ros.node_runner import create_steady_timer, load_read_only_settings, run_node
from odonet_ros.ros.service_call import ServiceCall
from odonet_ros.ros.settings import ConsoleSettings, NodeSettings
from odonet_ros.ros.tracker_subscriber import TrackerSubscriber
from odonet_ros.srv import SelectTarget
from odonet_ros.tracking.output.message_fields import to_box

_VIEWER_POLL_PERIOD_S = 0.25
_SERVICE_TIMEOUT_S = 15.0
_NICENESS = 5


class TrackerConsole:
    """The web console for the nodes in `node`'s namespace. It subscribes only while viewed."""

    def __init__(self, node: Node, settings: ConsoleSettings) -> None:
        self.stream = FrameStream()
        self._node = node
        self._camera_settings = NodeSettings(transport=settings.transport)
        self._subscribers: tuple[TrackerSubscriber, CameraSubscriber] | None = None
        self._select_client = node.create_client(SelectTarget, "tracker/select")
        self._stop_client = node.create_client(Trigger, "tracker/stop")
        self._panel = FollowerPanel(node, self.stream)
        actions = {"select": self._on_select, "stop": self._on_stop, **self._panel.actions}
        queries = {"follower": self._panel.get_status}
        self.server = Console(self.stream, actions, settings.console_address, queries)
        create_steady_timer(node, _VIEWER_POLL_PERIOD_S, self._update_subscribers)

    def close(self) -> None:
        self.server.close()

    def _update_subscribers(self) -> None:
        self._panel.update_subscriptions()
        if self.stream.has_viewers:
            _, camera = self._subscribers = self._subscribers or (
                TrackerSubscriber(self._node, self.stream.add_estimate),
                CameraSubscriber(self._node, self._camera_settings, self._on_image),
            )
            self.stream.source = camera.topic
        elif self._subscribers:
            for subscriber in self._subscribers:
                subscriber.close()
            self._subscribers = None
            self.stream.discard_frames()

    def _on_image(self, image: Any) -> None:
        self.stream.add_frame(to_seconds(image.header), partial(to_frame, image), len(image.data))

    def _on_select(self, body: Any) -> dict[str, Any]:
        selection = SelectionRequest.from_values(body)
        target = selection.point or Box.parse_xywh(selection.box or ())
        request = create_select_request(target, selection.stamp)
        call = ServiceCall(self._select_client, request, "tracker")
        response = call.wait_for_response(_SERVICE_TIMEOUT_S)
        return {"box": to_box(response.box), "target_id": response.id}

    def _on_stop(self, _: Any) -> dict[str, Any]:
        call = ServiceCall(self._stop_client, Trigger.Request(), "tracker")
        call.wait_for_response(_SERVICE_TIMEOUT_S)
        return {}


class ConsoleNode(Node):
    def __init__(self) -> None:
        super().__init__("console")
        self._console = TrackerConsole(self, load_read_only_settings(self, ConsoleSettings()))
        # Not logged: the URL may contain the token, and /rosout is recorded in bags.
        print(f"console: {self._console.server.url}", flush=True)

    def destroy_node(self) -> None:
        self._console.close()
        super().destroy_node()


def main() -> int:
    os.nice(_NICENESS)  # the tracker has priority under CPU load
    cv2.setNumThreads(1)
    return run_node(ConsoleNode)


if __name__ == "__main__":
    sys.exit(main())
