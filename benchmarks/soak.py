"""Soak test: send many frames through the node over DDS, inject faults, and check for memory leaks.

    scripts/isolated python benchmarks/soak.py

The defaults suit a small machine. On a larger one, use
`--model auto --preset default --width 1280 --idle 0`.
"""

import os
import random
import re
import subprocess
import sys
from collections import Counter
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import typer
from diagnostic_msgs.msg import DiagnosticArray
from odonet_ros.srv import SelectTarget
from rclpy.time import Time
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from std_srvs.srv import Trigger

from odonet_ros import msg
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.ros.image_player import ImagePlayer, run_tracker_process
from odonet_ros.ros.messages import create_image_message
from odonet_ros.ros.transport import restrict_to_localhost
from odonet_ros.simulation import Scene
from odonet_ros.tracking import State
from odonet_ros.tracking.output import message_fields

CYCLE_FRAMES, LAST_EVENT_INDEX = 1000, 900
WARM_UP_FRAMES, MAX_MEMORY_GROWTH = 5000, 0.05
FPS, CLIP_FRAMES, BLACKOUT_FRAMES = 30, 90, 12
TIMEOUT_S = 60
# The kernel may reclaim library pages, which would mask a leak in VmRSS but not in RssAnon.
MEMORY_FIELDS = {"resident": "VmRSS", "allocated": "RssAnon"}
RESIZE_FACTORS = (0.75, 1.25)
CORRUPTIONS = (
    lambda image: {"data": image.data[: len(image.data) // 2]},
    lambda image: {"data": image.data[:0]},
    lambda image: {"step": image.width},
    lambda image: {"height": 2**31},
    lambda image: {"width": 0},
    lambda image: {"encoding": "unsupported"},
)


@cache
def render_clip(width: int) -> list[tuple[np.ndarray, Any]]:
    """Return (BGR image, ground-truth box) pairs, forwards and then backwards for a smooth loop."""
    scene, times_s = Scene(seed=1, size=(width, width * 9 // 16)), np.arange(CLIP_FRAMES) / FPS
    forwards = [
        (scene.render_image(time_s), scene.get_target_box(time_s)) for time_s in times_s.tolist()
    ]
    return forwards + forwards[-2:0:-1]


def collect_floats(message: Any) -> list[float]:
    """Return every floating-point value in a ROS message, recursively."""
    if hasattr(message, "get_fields_and_field_types"):
        children = (getattr(message, name) for name in message.get_fields_and_field_types())
        return [value for child in children for value in collect_floats(child)]
    return np.ravel(message).tolist() if isinstance(message, float | np.ndarray) else []


class SoakClient:
    """Waits for the estimate of each valid frame, so that the node drops none."""

    def __init__(self, player: ImagePlayer, width: int, seed: int) -> None:
        self.counts: Counter[str] = Counter()
        self.diagnostics: dict[str, str] = {}
        self._player, self._rng = player, random.Random(seed)
        self._base_width = self._width = width
        self._time_s, self._blackout_frames = 1e6, 0
        self._recent_frames: list[tuple[Header, Any]] = []
        node = player.node
        self.image_publisher = node.create_publisher(Image, "image", 5)
        self._select_client = node.create_client(SelectTarget, "tracker/select")
        self._stop_client = node.create_client(Trigger, "tracker/stop")
        for topic, (name, _) in message_fields.OUTPUTS.items():
            node.create_subscription(getattr(msg, name), f"tracker/{topic}", self._on_output, 100)
        node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 10)

    def run_cycle(self, idle_frames: int) -> None:
        """Send `CYCLE_FRAMES` frames, select a target after `idle_frames`, and inject faults."""
        faults = [self._send_malformed_image] * 5 + [self._resize_images]
        faults += [self._jump_clock, self._jump_clock, self._select_invalid_box]
        indices = self._rng.sample(range(1, LAST_EVENT_INDEX), len(faults))
        schedule = dict(zip(indices, faults, strict=True))
        for event in (self._select_target, self._start_blackout):
            schedule[self._rng.randrange(idle_frames + 1, LAST_EVENT_INDEX)] = event
        schedule |= {idle_frames: self._select_target, LAST_EVENT_INDEX: self._restore_size}
        self._call_service(self._stop_client, Trigger.Request())
        for index in range(CYCLE_FRAMES):
            self._send_frame()
            if index in schedule:
                schedule[index]()

    def _send_frame(self) -> None:
        clip, targets = render_clip(self._width), self._player.targets
        bgr, ground_truth = clip[self.counts["frames"] % len(clip)]
        if self._blackout_frames:
            bgr, ground_truth, self._blackout_frames = bgr * 0, None, self._blackout_frames - 1
        header = self._create_header()
        self.image_publisher.publish(create_image_message(bgr, header))
        if not self._player.spin(TIMEOUT_S, lambda: targets and targets[-1].header == header):
            sys.exit(f"FAILED: no estimate for frame {self.counts['frames']} within {TIMEOUT_S} s")
        state = list(State)[targets[-1].state]
        self.counts.update(["frames", str(state)])
        if state in (State.TRACKING, State.UNCERTAIN):
            is_hit = (
                ground_truth
                and compute_iou(message_fields.to_box(targets[-1].box), ground_truth) > 0.3
            )
            self.counts["off-target boxes"] += not is_hit
        self._recent_frames = [*self._recent_frames[-9:], (header, ground_truth)]
        targets.clear()

    def _create_header(self) -> Header:
        self._time_s += 1 / FPS
        return Header(stamp=Time(seconds=self._time_s).to_msg())

    def _send_malformed_image(self) -> None:
        image = create_image_message(render_clip(self._width)[0][0], self._create_header())
        self.image_publisher.publish(
            message_fields.fill_message(image, self._rng.choice(CORRUPTIONS)(image))
        )
        self._player.spin(0.05)  # otherwise the next frame would replace it in the node's queue
        self.counts["malformed messages"] += 1

    def _resize_images(self) -> None:
        self._width = round(self._base_width * self._rng.choice(RESIZE_FACTORS))
        self.counts["size changes"] += 1

    def _restore_size(self) -> None:
        self.counts["size changes"] += self._width != self._base_width
        self._width = self._base_width

    def _jump_clock(self) -> None:
        self._time_s += self._rng.choice([-3600, -2, 5, 3600])
        self._recent_frames.clear()
        self.counts["clock jumps"] += 1

    def _start_blackout(self) -> None:
        self._blackout_frames = BLACKOUT_FRAMES
        self.counts["blackouts"] += 1

    def _select_target(self) -> None:
        """Select by box or by point, on the latest frame or on an earlier one."""
        while not (visible := [(header, box) for header, box in self._recent_frames if box]):
            self._send_frame()
        header, box = self._rng.choice([visible[0], visible[-1]])
        use_point = self._rng.random() < 0.3
        prompt = (
            {"point": list(box.centre)} if use_point else {"box": message_fields.box_to_fields(box)}
        )
        request = message_fields.fill_message(SelectTarget.Request(stamp=header.stamp), prompt)
        response = self._call_service(self._select_client, request)
        self.counts["selections" if response.success else "rejected selections"] += 1

    def _select_invalid_box(self) -> None:
        request = SelectTarget.Request(box=msg.Box(x=float("nan"), width=9.0, height=9.0))
        if self._call_service(self._select_client, request).success:
            sys.exit("FAILED: the node accepted a box with x=nan")
        self.counts["invalid selections"] += 1

    def _call_service(self, client: Any, request: Any) -> Any:
        client.wait_for_service(TIMEOUT_S)
        future = client.call_async(request)
        if not self._player.spin(TIMEOUT_S, future.done):
            sys.exit(f"FAILED: no response from {client.srv_name} within {TIMEOUT_S} s")
        return future.result()

    def _on_output(self, message: Any) -> None:
        self.counts["non-finite messages"] += not np.isfinite(collect_floats(message)).all()

    def _on_diagnostics(self, report: DiagnosticArray) -> None:
        for status in report.status:
            if status.name == f"{self._player.node.get_namespace()}/tracker":
                self.diagnostics = {item.key: item.value for item in status.values}


def read_memory_mb(process: subprocess.Popen) -> list[float]:
    """Return the process's `MEMORY_FIELDS` in megabytes."""
    text = Path(f"/proc/{process.pid}/status").read_text()
    return [int(re.findall(rf"{key}:\s*(\d+)", text)[0]) / 1000 for key in MEMORY_FIELDS.values()]


def main(
    frames: int = typer.Option(100_000, min=WARM_UP_FRAMES + CYCLE_FRAMES, help="Valid frames."),
    width: int = typer.Option(384, min=128, help="Base image width in pixels."),
    idle: float = typer.Option(0.35, min=0, max=0.8, help="Fraction of frames with no target."),
    model: str = "odonet-n",
    preset: str = "fast",
    backend: str = "auto",
    threads: int = typer.Option(1, help="Inference threads of the node; 0 is one per core."),
    seed: int = 0,
) -> None:
    restrict_to_localhost()
    namespace, samples_mb = f"/soak_{os.getpid()}", []
    parameters = {"model": model, "preset": preset, "backend": backend, "threads": threads}
    with (
        closing(ImagePlayer(namespace)) as player,
        run_tracker_process(namespace, parameters) as process,
    ):
        client = SoakClient(player, width, seed)
        player.wait_for_tracker(client.image_publisher)
        for _ in range(frames // CYCLE_FRAMES):
            client.run_cycle(round(idle * CYCLE_FRAMES))
            samples_mb.append(read_memory_mb(process))
            print(f"frame {client.counts['frames']}: {np.round(samples_mb[-1], 1)} MB", flush=True)
        player.spin(2.0)  # receive the final diagnostics
    counters = ("network_frames", "errors", "dropped", "lost_in_transport", "backend_faults")
    print(dict(client.counts) | {name: int(client.diagnostics[name]) for name in counters})
    errors = [
        process.returncode and f"the node exited with status {process.returncode}",
        client.counts["non-finite messages"] and "the node published non-finite values",
    ]
    warm_samples_mb = np.transpose(samples_mb[WARM_UP_FRAMES // CYCLE_FRAMES - 1 :])
    for name, (baseline, *later) in zip(MEMORY_FIELDS, warm_samples_mb, strict=True):
        print(f"{name}: {baseline:.1f} MB after warm-up, then {min(later):.1f} to {max(later):.1f}")
        if max(later) > (1 + MAX_MEMORY_GROWTH) * baseline:
            errors.append(f"{name} memory grew by more than {MAX_MEMORY_GROWTH:.0%}")
    if any(errors):
        sys.exit(f"FAILED: {'; '.join(filter(None, errors))}")
    print("passed")


if __name__ == "__main__":
    typer.run(main)
