"""The demo: a simulated camera in this process, and the tracker node in another."""

import os
import statistics
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path

import cv2
from sensor_msgs.msg import Image

from odonet_ros.geometry import Box
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.io.encodings import to_frame
from odonet_ros.io.video_writer import VideoWriter
from odonet_ros.msg import TrackedTarget
from odonet_ros.ros.console_node import TrackerConsole
from odonet_ros.ros.image_player import ImagePlayer, run_tracker_process
from odonet_ros.ros.messages import to_seconds
from odonet_ros.ros.settings import ConsoleSettings
from odonet_ros.ros.transport import restrict_to_localhost
from odonet_ros.simulation import Scene
from odonet_ros.tracking import State, Tracker
from odonet_ros.tracking.output.message_fields import to_box

_RATE_WINDOW_SIZE = 15


@dataclass
class DemoProgress:
    """The number of images sent, and the target messages received for them."""

    targets: list[TrackedTarget]
    sent: int = 0
    ground_truth: dict[float, Box | None] = field(default_factory=dict)
    """By stamp. None while the target is occluded."""

    def format_status(self) -> str:
        """Return the latest state, confidence, output rate and latency as one line."""
        recent, last = self.targets[-_RATE_WINDOW_SIZE:], self.targets[-1]
        span_s = to_seconds(last.header) - to_seconds(recent[0].header)
        rate_hz = (len(recent) - 1) / span_s if span_s else 0
        state = list(State)[last.state].value
        return f"{state:9} {last.confidence:.2f}  {rate_hz:4.1f} Hz  {last.latency_ms:3.0f} ms"

    def format_summary(self) -> str:
        """Score the initial target only: one that a viewer selects has no ground truth."""
        targets = {to_seconds(target.header): target for target in self.targets}
        initial_id = next((target.id for target in self.targets if target.id), None)
        successes = [
            float(compute_iou(to_box(target.box), true_box) > 0.5)
            for stamp, target in targets.items()
            if target.id == initial_id and (true_box := self.ground_truth.get(stamp))
        ]
        latency_ms = statistics.median(target.latency_ms for target in self.targets)
        return (
            f"processed {len(targets)} of {self.sent} images in a median of {latency_ms:.0f} ms; "
            f"on the target in {statistics.mean(successes or [0]):.0%} of those that show it"
        )


def run_demo(
    video_path: Path,
    duration_s: float,
    fps: float,
    seed: int,
    parameters: dict[str, str],
    on_progress: Callable[[DemoProgress], None],
    on_console_url: Callable[[str], None] | None = None,
) -> str:
    """Play a simulated flight to a tracker node, record its overlay, and return a summary.

    With `on_console_url`, a web console is served too. The flight then continues after
    `duration_s`, unrecorded, while a console page is open, even a hidden one.
    """
    cv2.setNumThreads(1)
    Tracker(parameters["model"], parameters["backend"])  # fills the cache, or fails early
    restrict_to_localhost()
    scene, namespace = Scene(seed), f"/demo_{os.getpid()}"
    recorded_count = max(round(duration_s * fps), 2)
    with ExitStack() as stack:
        player = stack.enter_context(closing(ImagePlayer(namespace)))
        writer = stack.enter_context(closing(VideoWriter(video_path, fps)))
        console = None
        if on_console_url:
            console = stack.enter_context(closing(TrackerConsole(player.node, ConsoleSettings())))
            on_console_url(console.server.url)

        def on_overlay(overlay: Image) -> None:
            writer.write_frame(to_frame(overlay).to_bgr())

        def should_continue(index: int) -> bool:
            return index < recorded_count or bool(console and console.stream.has_open_pages)

        subscription = player.node.create_subscription(Image, "tracker/overlay", on_overlay, 5)
        initial_box = {"box": str(scene.get_target_box(0))}
        stack.enter_context(run_tracker_process(namespace, parameters | initial_box))
        progress, summary = DemoProgress(player.targets), ""
        images = (scene.render_image(index / fps) for index in takewhile(should_continue, count()))
        for index, header in enumerate(player.play_images(images, fps)):
            if index < recorded_count:
                progress.ground_truth[to_seconds(header)] = scene.get_target_box(index / fps)
            elif index == recorded_count:
                summary = progress.format_summary()
                player.node.destroy_subscription(subscription)
            else:
                del progress.targets[:-_RATE_WINDOW_SIZE]
            progress.sent += 1
            on_progress(progress)
    return summary or progress.format_summary()
