"""`odonet track`."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from odonet_ros.cli import options
from odonet_ros.cli.terminal import create_progress_bar, terminal
from odonet_ros.cli.track_outputs import TrackWriter, check_output_paths
from odonet_ros.console.initial_selection import request_initial_box
from odonet_ros.errors import InputError
from odonet_ros.geometry import Box
from odonet_ros.geometry.camera import Camera
from odonet_ros.io.source_types import TimedImage
from odonet_ros.io.sources import open_source
from odonet_ros.runtime.model_selection import AUTO_MODEL
from odonet_ros.tracking import State, Tracker


def track_target(
    source: Annotated[str, Argument(help="A video, image directory, bag, camera or stream.")],
    box: Annotated[
        str | None, Option(metavar="X,Y,W,H", help="Initial box. Default: select it in a browser.")
    ] = None,
    topic: options.TopicOption = None,
    output_path: Annotated[
        Path | None, Option("--out", help="A .txt, .jsonl or .mcap file. Default: standard output.")
    ] = None,
    video_path: Annotated[Path | None, Option("--video", help="Write an overlay video.")] = None,
    fps: Annotated[float, Option(help="Frame rate of a source without timestamps.")] = 30.0,
    fov_deg: Annotated[
        float | None, Option("--fov", help="Horizontal field of view in degrees, for bearings.")
    ] = None,
    model: options.ModelOption = AUTO_MODEL,
    backend: options.BackendOption = "auto",
    precision: options.PrecisionOption = "auto",
    threads: options.ThreadsOption = 0,
    preset: options.PresetOption = "default",
    no_care: options.NoCareOption = False,
    assignments: options.SetOption = None,
) -> None:
    """Track one target in a video, an image directory, a bag, a camera or a stream."""
    if box is None and not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise InputError("give --box X,Y,W,H: interactive target selection requires a terminal")
    initial_box = None if box is None else Box.parse_xywh(box)
    check_output_paths(Path(source), output_path, video_path)
    overrides = options.parse_overrides(assignments, no_care)
    image_source = open_source(source, fps, topic)
    first_image = next(image_source.images)
    size = first_image.frame.width, first_image.frame.height
    if initial_box:
        initial_box.require_inside(*size)
    default_camera = None
    if fov_deg is not None:
        default_camera = Camera.from_field_of_view(fov_deg, *size, first_image.pixel_aspect_ratio)
    tracker = Tracker(
        model, backend, precision=precision, threads=threads, preset=preset, **overrides
    )
    images: Iterator[TimedImage] = chain([first_image], image_source.images)
    if not initial_box:
        is_live = not (Path(source).is_file() or Path(source).is_dir())
        initial_box, images = request_initial_box(images, is_live, tracker, _print_console_url)
        terminal.print(f"selected: --box {initial_box}")

    state_counts, total_latency_ms = Counter[State](), 0.0
    with (
        suppress(KeyboardInterrupt),  # the normal way to stop a live source
        closing(TrackWriter(output_path, video_path, image_source.fps)) as writer,
        create_progress_bar() as progress,
    ):
        task = progress.add_task("", total=image_source.length)
        for index, image in enumerate(images):
            tracker.camera = image.camera or default_camera
            if index:
                estimate = tracker.update(image.frame, image.stamp)
            else:
                estimate = tracker.start(image.frame, initial_box, image.stamp)
            state_counts[estimate.state] += 1
            total_latency_ms += estimate.latency_ms
            writer.write_frame(image, estimate)
            progress.update(task, advance=1 + image.skipped, description=f"{estimate.state}")
    states = ", ".join(f"{count} {state}" for state, count in state_counts.most_common())
    if count := state_counts.total():
        terminal.print(f"{count} frames ({states}), {total_latency_ms / count:.1f} ms per frame")


def _print_console_url(url: str) -> None:
    terminal.print(f"select the target at {url}")
