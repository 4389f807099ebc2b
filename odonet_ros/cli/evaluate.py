"""`odonet eval`."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from odonet_ros.cli import options
from odonet_ros.cli.terminal import print_table, terminal
from odonet_ros.errors import InputError
from odonet_ros.evaluation.tracker_config import TrackerConfig
from odonet_ros.geometry import Box
from odonet_ros.io.annotations import BoxFormat, Units
from odonet_ros.runtime.model_selection import AUTO_MODEL

if TYPE_CHECKING:  # the command imports them lazily
    from odonet_ros.evaluation.flights import Flight
    from odonet_ros.evaluation.sequences import Sequence

_PRINTED_METRICS = ("auc", "precision", "gm", "missed_share", "lost_share", "update_ms")
_TRACKER_HELP = "odonet, recorded, csrt, nano, vit or NAME:SETTING=VALUE. Repeat to compare."
_RECORDED = "recorded"


def evaluate_trackers(
    paths: Annotated[list[Path], Argument(help="Sequences, data sets, videos, bags or a flight.")],
    label_path: Annotated[
        Path | None, Option("--groundtruth", help="Labels of one video, bag or image directory.")
    ] = None,
    box_format: Annotated[
        BoxFormat, Option("--boxes", help="Format of ground-truth boxes.")
    ] = "xywh",
    units: Annotated[Units | None, Option(help="Units of ground-truth boxes.")] = None,
    first_frame: Annotated[
        int | None, Option(min=0, max=10**9, help="The labels' number for the first image.")
    ] = None,
    target: Annotated[
        str | None, Option(metavar="ID|CLASS", help="The target, if the labels have several.")
    ] = None,
    box: Annotated[
        str | None, Option(metavar="X,Y,W,H", help="Initial box, if there is no ground truth.")
    ] = None,
    start_s: Annotated[
        float, Option("--start", metavar="SECONDS", help="Start this long after the first image.")
    ] = 0,
    topic: options.TopicOption = None,
    fps: Annotated[float | None, Option(help="Frame rate of image directories.")] = None,
    trackers: Annotated[list[str] | None, Option("--tracker", help=_TRACKER_HELP)] = None,
    peers_directory: options.PeersOption = None,
    realtime: Annotated[
        bool, Option("--realtime", help="Drop frames as the node would, and score delayed boxes.")
    ] = False,
    latency_ms: Annotated[
        float | None, Option(min=0, max=1e4, help="Like --realtime, with this fixed latency.")
    ] = None,
    stride: Annotated[int, Option("--every", min=1, help="Use only every Nth frame.")] = 1,
    greyscale: Annotated[bool, Option("--grey", help="Convert frames to greyscale.")] = False,
    jpeg_quality: Annotated[
        int | None, Option("--jpeg", min=1, max=100, help="Compress frames at this JPEG quality.")
    ] = None,
    conditions: Annotated[
        list[str] | None, Option("--require", help="Exit with 1 unless met, such as 'auc>=0.6'.")
    ] = None,
    output_directory: options.ResultsOption = Path("odonet-eval"),
    process_count: options.JobsOption = 1,
    scheduler: options.SchedulerOption = None,
    model: options.ModelOption = AUTO_MODEL,
    backend: options.BackendOption = "auto",
    precision: options.PrecisionOption = "auto",
    threads: options.ThreadsOption = 0,
    preset: options.PresetOption = "default",
    no_care: options.NoCareOption = False,
    assignments: options.SetOption = None,
) -> int:
    """Evaluate trackers on recordings, and write a report."""
    from odonet_ros.cli.jobs import run_jobs
    from odonet_ros.evaluation.datasets import find_sequences
    from odonet_ros.evaluation.flights import Flight
    from odonet_ros.evaluation.metrics import compute_identity_metrics
    from odonet_ros.evaluation.requirements import Requirement
    from odonet_ros.evaluation.results import write_results
    from odonet_ros.evaluation.runner import Job, Runner
    from odonet_ros.evaluation.scenarios import Playback
    from odonet_ros.recording.geojson import build_features, write_geojson

    if label_path and box:
        raise InputError("give --groundtruth or --box, not both: the labels have the initial box")
    if (label_path or box) and len(paths) > 1:
        raise InputError(f"--groundtruth and --box require exactly one path; got {len(paths)}")
    if _RECORDED in (trackers or []) and len(paths) > 1:
        raise InputError(f"--tracker {_RECORDED} requires exactly one path; got {len(paths)}")
    if not 0 <= start_s < math.inf:
        raise InputError(f"--start must be a finite time of at least 0 s; got {start_s}")
    ground_truth = Box.parse_xywh(box) if box else label_path and label_path.resolve()
    fields: dict[str, Any] = {"box_format": box_format, "topic": topic}
    fields |= {"first_frame": first_frame, "target": target} | ({"units": units} if units else {})
    fields |= {} if fps is None else {"default_fps": fps}
    flight = Flight.open(paths[0], topic, start_s) if len(paths) == 1 else None
    if flight and not (ground_truth or flight.has_label_file):
        sequences = _find_recorded_sequences(flight, is_required=bool(trackers or conditions))
        trackers = trackers or [_RECORDED]
    else:
        sequences, fields["start_s"] = find_sequences(paths, ground_truth), start_s
    sequences = [replace(sequence, **fields) for sequence in sequences]

    threads = threads or int(process_count > 1 or bool(scheduler))
    defaults = {"model": model, "backend": backend, "precision": precision, "threads": threads}
    defaults |= {"preset": preset, **options.parse_overrides(assignments, no_care)}
    timing = {"realtime": realtime or latency_ms is not None, "latency_ms": latency_ms}
    peers_directory = peers_directory and peers_directory.resolve()
    configs = [
        TrackerConfig(text, (("recording", str(paths[0].resolve())),))
        if text == _RECORDED
        else TrackerConfig.from_option(text, defaults, peers_directory=peers_directory, **timing)
        for text in dict.fromkeys(trackers or ["odonet"])
    ]
    names = [config.name for config in configs]
    if len(set(names)) < len(names):
        raise InputError(f"--tracker names must be unique; got {', '.join(names)}")
    requirements = [Requirement.from_option(text, names) for text in conditions or []]
    _check_output_directory(output_directory, names, [each.ground_truth for each in sequences])

    scenario = Playback(stride, greyscale, jpeg_quality)
    jobs = [Job(config, sequence, scenario) for sequence in sequences for config in configs]
    runs, errors = run_jobs(Runner(output_directory / "runs", process_count, scheduler), jobs)
    messages = list(dict.fromkeys(errors.values()))
    if not (runs or flight):
        raise InputError(messages[0])
    summary = write_results(output_directory, runs, errors, flight)
    if flight and (features := build_features(flight.log)):
        write_geojson(output_directory / f"{flight.name}.geojson", features)
    rows = summary["trackers"].items()
    for keys in (_PRINTED_METRICS, [*compute_identity_metrics([]), "false_alarms"]):
        table = {name: {key: row["overall"][key] for key in keys} for name, row in rows}
        if any(value is not None for row in table.values() for value in row.values()):
            print_table("tracker", table)
    terminal.print(f"report: {output_directory / 'report.html'}")
    violations = [text for each in requirements if (text := each.describe_violation(summary))]
    for message in (*messages, *violations):
        terminal.print(f"error: {message}")
    return 2 if errors else 1 if violations else 0


def _find_recorded_sequences(flight: "Flight", is_required: bool) -> list["Sequence"]:
    """Without options that require a sequence, a flight that has none is still reported."""
    sequences = flight.find_sequences()
    reason = flight.video_fault or f"no image of {flight.name} has a recorded box"
    if is_required and not sequences:
        raise InputError(f"cannot evaluate a tracker: {reason}")
    if not sequences:
        terminal.print(f"warning: the report has no tracking metrics: {reason}")
    elif not is_required:
        terminal.print("evaluating the recorded estimates; --tracker odonet tracks again")
    return sequences


def _check_output_directory(path: Path, tracker_names: list[str], labels: list[Path | Box]) -> None:
    if path.is_file():
        raise InputError(f"--out must be a directory, but {path} is a file")
    outputs = [(path / root / name).resolve() for root in ("", "toolkit") for name in tracker_names]
    for file in labels:
        if isinstance(file, Path) and any(map(file.resolve().is_relative_to, outputs)):
            raise InputError(f"results in --out {path} would overwrite {file}; give another --out")
