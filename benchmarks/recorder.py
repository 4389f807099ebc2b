"""Measure the latency that the recorder adds at 720p and 30 Hz, and what `kill -9` loses.

    PYTHONPATH=test:$PYTHONPATH scripts/isolated python benchmarks/recorder.py [raw|rtsp]

Latency runs from an image's stamp to the reception of its `~/target` message. Periods with and
without the recorder alternate, and a follower runs throughout.
"""

import logging
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
from odonet_ros.msg import TrackedTarget
from rtsp_server import RtspCamera
from video_files import encode_packets

from odonet_ros.io.bags.reader import Bag
from odonet_ros.io.topics import IMAGE_MESSAGE_TYPES
from odonet_ros.recording.flight_log import FlightLog
from odonet_ros.ros.image_player import ImagePlayer, build_ros_arguments
from odonet_ros.ros.messages import to_seconds
from odonet_ros.ros.transport import restrict_to_localhost
from odonet_ros.simulation import Scene

NAMESPACE, FPS, FRAME_COUNT = "/recorder_benchmark", 30, 30
ROUND_COUNT, PERIOD_S, SETTLING_S, TIMEOUT_S = 3, 5.0, 1.0, 60
MAX_LATENCY_RATIO, MAX_LOST_S = 1.1, 2.0

Spin = Callable[[float], object]


@contextmanager
def run_node(name: str, **parameters: str) -> Iterator[None]:
    """Run a node's process, and end it with SIGKILL."""
    command = [sys.executable, "-m", "odonet_ros.ros.entry_point", name]
    with subprocess.Popen(command + build_ros_arguments(NAMESPACE, parameters)) as process:
        try:
            yield
        finally:
            process.kill()


def start_tracker(stack: ExitStack, player: ImagePlayer, source: str) -> Spin:
    """Return a function that runs the camera for a given time."""
    scene = Scene(seed=1, size=(1280, 720))
    images = [scene.render_image(min(i, FRAME_COUNT - i) / FPS) for i in range(FRAME_COUNT)]
    box = str(scene.get_target_box(0))
    if source == "rtsp":
        packets = encode_packets(images, gop_size=FPS, preset="veryfast", tune="zerolatency")
        camera = stack.enter_context(closing(RtspCamera(packets, FPS)))
        stack.enter_context(run_node("tracker", box=box, source=camera.url))
        return player.spin
    stack.enter_context(run_node("tracker", box=box))
    headers = player.play_images(cycle(images), FPS)
    return lambda duration_s: [next(headers) for _ in range(round(duration_s * FPS))]


def spin_until(spin: Spin, condition: Callable[[], object]) -> None:
    deadline_s = time.monotonic() + TIMEOUT_S
    while not condition():
        if time.monotonic() > deadline_s:
            raise SystemExit(f"a node did not start within {TIMEOUT_S} s")
        spin(0.2)
    spin(SETTLING_S)


def measure_latencies_ms(player: ImagePlayer, spin: Spin) -> list[float]:
    latencies_ms: list[float] = []

    def on_target(target: TrackedTarget) -> None:
        latencies_ms.append((time.time() - to_seconds(target.header)) * 1000)

    subscription = player.node.create_subscription(TrackedTarget, "tracker/target", on_target, 10)
    spin(PERIOD_S)
    player.node.destroy_subscription(subscription)
    return latencies_ms


def describe_recording(directory: Path, killed_s: float) -> float:
    """Print the recording's rates, and return the seconds that are missing at its end."""
    bag = Bag(directory)
    topic = bag.select_topic(IMAGE_MESSAGE_TYPES, None, "image")
    times_s = [message.recorded_ns / 1e9 for message in bag.read_messages([topic])]
    lost_s = killed_s - min(times_s[-1], FlightLog.from_bag(bag).follower[-1].time_s)
    fps, size_mib = (len(times_s) - 1) / np.ptp(times_s), bag.files[0].stat().st_size / 2**20
    print(f"video at {fps:.1f} Hz, {size_mib / bag.duration_s:.2f} MiB/s; {lost_s:.2f} s lost")
    return lost_s


def main(source: str = "raw") -> int:
    restrict_to_localhost()
    logging.disable(logging.WARNING)  # each recording is truncated
    without_ms, with_ms = [], []
    with ExitStack() as stack:
        player = stack.enter_context(closing(ImagePlayer(NAMESPACE)))
        stack.enter_context(run_node("follower"))
        spin = start_tracker(stack, player, source)
        spin_until(spin, lambda: len(player.targets) > 5)
        recordings = []
        for _ in range(ROUND_COUNT):
            without_ms += measure_latencies_ms(player, spin)
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            with run_node("recorder", record=str(directory)):
                spin_until(spin, partial(has_recorded, directory))
                with_ms += measure_latencies_ms(player, spin)
                recordings.append((directory, time.time()))
            spin(SETTLING_S)
        lost_s = [describe_recording(*recording) for recording in recordings]
    for name, values in (("without", without_ms), ("with", with_ms)):
        median_ms, p95_ms = np.percentile(values, (50, 95))
        print(f"{name} the recorder: median {median_ms:.1f} ms, 95th percentile {p95_ms:.1f} ms")
    ratio = np.median(with_ms) / np.median(without_ms)
    print(f"added latency: {ratio - 1:+.1%}; lost after kill -9: at most {max(lost_s):.2f} s")
    return int(ratio > MAX_LATENCY_RATIO or max(lost_s) > MAX_LOST_S)


def has_recorded(directory: Path) -> bool:
    return any(file.stat().st_size > 10_000 for file in directory.iterdir())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
