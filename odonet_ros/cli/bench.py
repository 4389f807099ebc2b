"""`odonet bench`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from odonet_ros.cli import options
from odonet_ros.cli.terminal import print_table, terminal
from odonet_ros.errors import InputError
from odonet_ros.io.output_paths import is_same_file
from odonet_ros.runtime.model_selection import AUTO_MODEL, select_model

_SUITES = ("trackers", "inputs", "command", "node")
_MIN_FRAMES = 5
_MAX_INPUT_FRAMES = 31  # the `inputs` suite keeps 4K frames in memory, in every encoding


def run_benchmarks(
    paths: options.SequencesArgument,
    models: Annotated[
        list[str] | None, Option("--model", help="Default: auto. Repeat to compare.")
    ] = None,
    peers_directory: options.PeersOption = None,
    suite_names: Annotated[
        list[str] | None, Option("--only", help=f"One of {', '.join(_SUITES)}. May be repeated.")
    ] = None,
    frame_count: Annotated[
        int, Option("--frames", min=_MIN_FRAMES, max=1000, help="Frames per sequence.")
    ] = 61,
    threads: options.ThreadsOption = 0,
    output_path: Annotated[Path, Option("--out", help="JSON file.")] = Path("odonet-bench.json"),
) -> None:
    """Measure the latency of each model, back end and interface, and of OpenCV's trackers."""
    from odonet_ros.evaluation.benchmark import suites
    from odonet_ros.evaluation.benchmark.clips import SIZES, VideoClip
    from odonet_ros.evaluation.datasets import find_sequences
    from odonet_ros.evaluation.results import write_json

    models = [select_model(name).name for name in models or [AUTO_MODEL]]  # each preset has a row
    selected = set(suite_names or _SUITES)
    if unknown := selected - set(_SUITES):
        raise InputError(f"--only must be one of {', '.join(_SUITES)}; got '{min(unknown)}'")
    sequences = find_sequences(paths)
    input_files = (file for sequence in sequences for file in sequence.list_files())
    if output_path.is_dir() or any(is_same_file(output_path, file) for file in input_files):
        raise InputError(f"--out {output_path} is a directory or belongs to a sequence")
    clips = [
        VideoClip.from_sequence(sequence, frame_count).resize_images(SIZES["720p"])
        for sequence in sequences
    ]
    if (min_length := min(len(clip.images) for clip in clips)) < _MIN_FRAMES:
        raise InputError(f"each sequence must have at least {_MIN_FRAMES} frames; got {min_length}")
    tables: dict[str, Any] = {}
    engines: dict[str, str] = {}
    if "trackers" in selected:
        tables["trackers"], engines = suites.time_trackers(models, clips, peers_directory, threads)
    if "inputs" in selected:
        original_clip = VideoClip.from_sequence(sequences[0], min(frame_count, _MAX_INPUT_FRAMES))
        tables["inputs"] = suites.time_inputs(models[0], original_clip, threads)
    if "command" in selected:
        tables["command"] = {
            name: suites.time_command_line(name, clips[0], threads) for name in models
        }
    if "node" in selected and find_spec("rclpy"):
        from odonet_ros.ros.benchmark import time_node

        tables["node"] = {
            preset: time_node(clips[0], {"model": models[0], "preset": preset, "threads": threads})
            for preset in ("default", "fast")
        }
    elif "node" in selected:
        terminal.print("warning: skipping the node suite, which requires ROS")
    header = {"format": 1, "hardware": suites.describe_hardware(), "engines": engines}
    write_json(output_path, header | tables)
    for title, rows in tables.items():
        print_table(title, rows)
