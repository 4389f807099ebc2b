"""End-to-end latency of the tracker node over DDS, with the camera in another process."""

import os
import time
from contextlib import closing
from itertools import cycle, islice
from statistics import median
from typing import Any

from rclpy.qos import qos_profile_sensor_data

from odonet_ros.evaluation.benchmark.clips import VideoClip
from odonet_ros.evaluation.benchmark.timing import Row, summarise_times
from odonet_ros.msg import TrackedTarget
from odonet_ros.ros.image_player import ImagePlayer, run_tracker_process
from odonet_ros.ros.messages import to_seconds
from odonet_ros.ros.transport import restrict_to_localhost
from odonet_ros.tracking import Tracker

_RATE_HZ, _DURATION_S = 30, 10


def time_node(clip: VideoClip, parameters: dict[str, Any]) -> Row:
    """Measure the milliseconds from publishing each image to receiving its target message."""
    restrict_to_localhost()
    forward_and_reverse = clip.images + clip.images[-2:0:-1]
    images = list(islice(cycle(forward_and_reverse), _RATE_HZ * _DURATION_S))
    tracker = Tracker(**parameters)
    tracker.start(images[0], clip.box)
    update_ms = median(tracker.update(image).latency_ms for image in images[1 : 3 * _RATE_HZ])

    namespace, latency_ms_by_stamp = f"/bench_{os.getpid()}", dict[float, float]()

    def on_target(target: TrackedTarget) -> None:
        stamp = to_seconds(target.header)
        latency_ms_by_stamp[stamp] = (time.time() - stamp) * 1000

    with closing(ImagePlayer(namespace)) as player:
        player.node.create_subscription(TrackedTarget, "tracker/target", on_target, 100)
        with run_tracker_process(namespace, {**parameters, "box": str(clip.box)}):
            headers = player.play_images(iter(images), _RATE_HZ, qos_profile_sensor_data)
            _, *stamps = map(to_seconds, headers)
    latencies_ms = [latency_ms_by_stamp[stamp] for stamp in stamps if stamp in latency_ms_by_stamp]
    row = summarise_times(latencies_ms)
    return {
        "answered": len(latencies_ms) / len(stamps),
        **row,
        "update_alone_ms": update_ms,
        "transport_and_publish_ms": row["median_ms"] - update_ms,
    }
