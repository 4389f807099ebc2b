"""Measure the delay that the node adds to a 720p H.264 stream at 30 Hz, and its reconnection time.

    PYTHONPATH=test:$PYTHONPATH scripts/isolated python benchmarks/stream.py

The added delay runs from the sending of a frame to the reception of its `~/target` message, less
the tracker's own `latency_ms`. It includes the network, decoding and one DDS message.
"""

import sys
import time
from contextlib import closing

import numpy as np
from odonet_ros.msg import TrackedTarget
from odonet_ros.srv import SelectTarget
from rtsp_server import RtspCamera
from sensor_msgs.msg import Image
from video_files import encode_packets

from odonet_ros.io.encodings import to_frame
from odonet_ros.ros.image_player import ImagePlayer, run_tracker_process
from odonet_ros.ros.messages import create_select_request, to_seconds
from odonet_ros.ros.transport import restrict_to_localhost
from odonet_ros.simulation import Scene

FPS, KEYFRAME_INTERVAL = 30, 30
HALF_CLIP_COUNT, INDEX_PERIOD = 180, 30  # in frames
MEASUREMENT_S, TIMEOUT_S = 10, 60
OUTAGES_S = 0.3, 1.5, 2.2, 3.1, 4.0
MAX_RECONNECTION_S = 2.0


def render_clip(scene: Scene) -> list[np.ndarray]:
    """Play forwards and back, so that the clip loops. A corner's intensity encodes the index."""
    images = [scene.render_image(index / FPS) for index in range(HALF_CLIP_COUNT + 1)]
    images += [bgr.copy() for bgr in images[-2:0:-1]]
    for index, bgr in enumerate(images):
        bgr[:32, :32] = 10 + 8 * (index % INDEX_PERIOD)
    return images


def measure_stamp_offset(player: ImagePlayer, camera: RtspCamera) -> float:
    """Return a frame's stamp minus its sending time, by identifying one republished image."""
    images: list[Image] = []
    subscription = player.node.create_subscription(Image, "image", lambda m: images.append(m), 1)
    player.spin(TIMEOUT_S, lambda: images)
    player.node.destroy_subscription(subscription)
    index = round((to_frame(images[0]).to_bgr()[:16, :16].mean() - 10) / 8)
    offsets_s = to_seconds(images[0].header) - np.array(camera.send_times_s[index::INDEX_PERIOD])
    return float(offsets_s[abs(offsets_s).argmin()])


def select_target(player: ImagePlayer, camera: RtspCamera, scene: Scene) -> None:
    client = player.node.create_client(SelectTarget, "tracker/select")
    player.spin(TIMEOUT_S, client.service_is_ready)
    stamp = to_seconds(player.targets[-1].header)
    index = abs(np.subtract(camera.send_times_s, stamp)).argmin() % (2 * HALF_CLIP_COUNT)
    box = scene.get_target_box(min(index, 2 * HALF_CLIP_COUNT - index) / FPS)
    client.call_async(create_select_request(box, stamp))
    player.spin(TIMEOUT_S, lambda: player.targets[-1].state == TrackedTarget.TRACKING)


def measure_added_delays_ms(player: ImagePlayer, camera: RtspCamera) -> np.ndarray:
    offset_s, delays_ms = measure_stamp_offset(player, camera), []

    def on_target(target: TrackedTarget) -> None:
        now_s, send_times_s = time.time(), np.array(camera.send_times_s)
        sent_s = send_times_s[abs(send_times_s + offset_s - to_seconds(target.header)).argmin()]
        delays_ms.append((now_s - sent_s) * 1000 - target.latency_ms)

    subscription = player.node.create_subscription(TrackedTarget, "tracker/target", on_target, 10)
    player.spin(MEASUREMENT_S)
    player.node.destroy_subscription(subscription)
    return np.array(delays_ms)


def measure_reconnection_s(player: ImagePlayer, camera: RtspCamera, outage_s: float) -> float:
    """Return the time from the camera's return to the first box on a new frame."""
    camera.is_online = False
    player.spin(outage_s)
    camera.is_online, online_s = True, time.time()

    def is_tracking() -> bool:
        target = player.targets[-1]
        return to_seconds(target.header) > online_s and target.state == TrackedTarget.TRACKING

    player.spin(TIMEOUT_S, is_tracking)
    return time.time() - online_s


def main() -> int:
    restrict_to_localhost()
    scene = Scene(seed=1, size=(1280, 720))
    packets = encode_packets(
        render_clip(scene),
        gop_size=KEYFRAME_INTERVAL,
        preset="veryfast",
        tune="zerolatency",
        crf="23",
    )
    with (
        closing(RtspCamera(packets, FPS)) as camera,
        closing(ImagePlayer("/stream")) as player,
        run_tracker_process("/stream", {"source": camera.url}),
    ):
        player.spin(TIMEOUT_S, lambda: player.targets)
        select_target(player, camera, scene)
        delays_ms = measure_added_delays_ms(player, camera)
        times_s = [measure_reconnection_s(player, camera, outage_s) for outage_s in OUTAGES_S]
    median_ms, p95_ms = np.percentile(delays_ms, (50, 95))
    bits_per_frame = 8 * np.mean([packet.size for packet in packets])
    print(f"bit rate: {bits_per_frame * FPS / 1e6:.1f} Mbit/s")
    print(f"added delay: median {median_ms:.1f} ms, 95th percentile {p95_ms:.1f} ms")
    print(f"tracking again after: {', '.join(f'{time_s:.2f} s' for time_s in times_s)}")
    return int(p95_ms > 1000 / FPS or max(times_s) > MAX_RECONNECTION_S)


if __name__ == "__main__":
    sys.exit(main())
