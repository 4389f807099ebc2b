"""`odonet stress` and `odonet calibrate`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from odonet_ros.cli import options
from odonet_ros.cli.terminal import print_table, terminal
from odonet_ros.evaluation.tracker_config import TrackerConfig
from odonet_ros.network.artifacts import get_cache_directory
from odonet_ros.network.artifacts.model_directory import CALIBRATION_FILE, check_output_directory
from odonet_ros.runtime.factory import open_model
from odonet_ros.runtime.model_selection import AUTO_MODEL, select_model
from odonet_ros.tracking.settings import resolve_settings


def run_stress_tests(
    paths: options.SequencesArgument,
    occlusion_count: Annotated[
        int, Option("--cuts", min=0, max=100, help="Synthetic occlusions per sequence.")
    ] = 2,
    peer_names: Annotated[
        list[str] | None, Option("--tracker", help="csrt, nano or vit, to compare presence.")
    ] = None,
    peers_directory: options.PeersOption = None,
    output_directory: options.ResultsOption = Path("odonet-eval"),
    process_count: options.JobsOption = 1,
    scheduler: options.SchedulerOption = None,
    model: options.ModelOption = AUTO_MODEL,
    backend: options.BackendOption = "auto",
    assignments: options.SetOption = None,
) -> None:
    """Measure re-detection, identity errors and drift warnings in generated scenarios."""
    from odonet_ros.cli.jobs import run_jobs_or_raise
    from odonet_ros.evaluation import datasets, results, runner, stress

    overrides = options.parse_overrides(assignments)
    settings = resolve_settings(open_model(model, backend), "default", overrides)
    tracker = _create_config(process_count, scheduler, model=model, backend=backend, **overrides)
    suite = stress.StressSuite(tracker, datasets.find_sequences(paths))
    peers = [TrackerConfig(name.lower(), (), peers_directory) for name in peer_names or []]
    job_runner = runner.Runner(output_directory / "runs", process_count, scheduler)
    runs = run_jobs_or_raise(job_runner, suite.plan_tests(occlusion_count, peers))
    tables = suite.summarise_runs(runs, settings)
    results.write_json(output_directory / "stress.json", {"format": 1, **tables})
    for title, rows in tables.items():
        print_table(title, rows)


def calibrate_model(
    paths: options.SequencesArgument,
    output_directory: Annotated[Path, Option("--out", help="New directory for the model.")],
    process_count: options.JobsOption = 1,
    scheduler: options.SchedulerOption = None,
    model: options.ModelOption = AUTO_MODEL,
    backend: options.BackendOption = "auto",
    warning_rate: Annotated[
        float | None,
        Option(min=0.001, max=0.5, help="Fraction of correct boxes to warn on. Default: 0.033."),
    ] = None,
) -> None:
    """Fit a model's confidence, loss thresholds and drift warning to annotated sequences."""
    from odonet_ros.cli.jobs import run_jobs_or_raise
    from odonet_ros.evaluation import calibration_fit, datasets, runner, stress

    check_output_directory(output_directory)
    model = select_model(model, backend).name
    tracker = _create_config(process_count, scheduler, model=model, backend=backend)
    suite = stress.StressSuite(tracker, datasets.find_sequences(paths))
    job_runner = runner.Runner(get_cache_directory() / "calibration", process_count, scheduler)
    runs = run_jobs_or_raise(job_runner, suite.plan_calibration())
    calibration = suite.fit_calibration(runs, warning_rate or calibration_fit.DEFAULT_WARNING_RATE)
    text = json.dumps(calibration.model_dump(), indent=2) + "\n"
    open_model(model).copy_to(output_directory, {CALIBRATION_FILE: text.encode()})
    terminal.print(f"done; use it with --model {output_directory}")


def _create_config(process_count: int, scheduler: str | None, **arguments: str) -> TrackerConfig:
    """Parallel workers use one thread each; a single process uses the default (`threads=0`)."""
    threads = int(process_count > 1 or bool(scheduler))
    return TrackerConfig.from_option("odonet", {**arguments, "threads": threads})
