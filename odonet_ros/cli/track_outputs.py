"""The output files of `odonet track`."""

import json
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from odonet_ros.cli.signals import defer_signals
from odonet_ros.errors import InputError
from odonet_ros.io.annotations import format_box
from odonet_ros.io.output_paths import check_output, is_same_file
from odonet_ros.io.source_types import TimedImage
from odonet_ros.io.video_writer import VideoWriter
from odonet_ros.tracking import Estimate
from odonet_ros.tracking.output.json_lines import to_json_fields
from odonet_ros.tracking.output.overlay import draw_overlay


def check_output_paths(source: Path, output_path: Path | None, video_path: Path | None) -> None:
    """Raise `InputError` for an unknown format, or an output that would overwrite another file."""
    if output_path and output_path.suffix.lower() not in (".txt", ".jsonl", ".mcap"):
        raise InputError(f"--out must end in .txt, .jsonl or .mcap; got {output_path}")
    if video_path and video_path.suffix.lower() not in (".mp4", ".avi", ".mkv", ".mov"):
        raise InputError(f"--video must end in .mp4, .avi, .mkv or .mov; got {video_path}")
    if output_path and video_path and is_same_file(output_path, video_path):
        raise InputError(f"--video {video_path} would overwrite --out {output_path}")
    for path in filter(None, (output_path, video_path)):
        check_output(path, source)


class TrackWriter:
    """Writes estimates and an overlay video. After a signal, both hold the same complete frames."""

    def __init__(self, output_path: Path | None, video_path: Path | None, fps: float) -> None:
        self._files, self._frame_index = ExitStack(), -1
        self._suffix = output_path.suffix.lower() if output_path else ".txt"
        register_file = self._files.enter_context
        self._video = register_file(closing(VideoWriter(video_path, fps))) if video_path else None
        if output_path and self._suffix == ".mcap":
            from odonet_ros.tracking.output.bag_writer import BagWriter

            self._bag = register_file(closing(BagWriter(output_path)))
        else:
            self._text_file = register_file(output_path.open("w")) if output_path else sys.stdout

    @defer_signals()
    def write_frame(self, image: TimedImage, estimate: Estimate) -> None:
        """Append the `estimate` for `image` to each output."""
        self._frame_index += 1 + image.skipped
        if self._video:
            overlay = draw_overlay(image.frame, estimate)
            self._video.write_frame(overlay, image.stamp, image.pixel_aspect_ratio)
        if self._suffix == ".mcap":
            self._bag.write_estimate(estimate, image.origin)
            return
        if self._suffix == ".jsonl":
            lines = [json.dumps({"frame": self._frame_index, **to_json_fields(estimate)})]
        else:  # the line number is the frame index, so each skipped frame needs a line
            lines = [format_box(None)] * image.skipped + [format_box(estimate.box)]
        print(*lines, sep="\n", file=self._text_file, flush=True)

    @defer_signals()
    def close(self) -> None:
        self._files.close()
