"""`odonet demo`: track or follow a target in a simulated scene."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from odonet_ros.cli import options
from odonet_ros.cli.terminal import create_progress_bar, terminal
from odonet_ros.errors import InputError
from odonet_ros.network.artifacts import write_atomically
from odonet_ros.runtime.model_selection import AUTO_MODEL


def run_demo_command(
    video: Annotated[
        Path | None, typer.Option(help="The overlay video to write.", show_default="demo.mp4")
    ] = None,
    seconds: Annotated[
        float | None,
        typer.Option(
            min=1, max=3600, help="Duration of a flight.", show_default="20; 30 to follow"
        ),
    ] = None,
    fps: Annotated[
        float | None,
        typer.Option(
            min=1, max=120, help="Camera frame rate; not with --follow.", show_default="15"
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Random seed of the scene.")] = 0,
    console: Annotated[
        bool,
        typer.Option("--console", help="Serve the web console; run for as long as it is open."),
    ] = False,
    follow: Annotated[
        bool, typer.Option("--follow", help="Let the follower fly a simulated multicopter.")
    ] = False,
    flights: Annotated[
        int | None,
        typer.Option(min=1, max=100_000, help="Follow in this many flights, from --seed on."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Directory for flights.json, traces and one flight's video.")
    ] = None,
    baseline: Annotated[
        bool,
        typer.Option(help="Repeat each flight with a PID for pointing, which doubles the time."),
    ] = True,
    jobs: options.JobsOption = 1,
    model: options.ModelOption = AUTO_MODEL,
    backend: options.BackendOption = "auto",
) -> None:
    """Track a target in a simulated scene over localhost ROS 2, or follow it without ROS."""
    tracker_args = {"model": model, "backend": backend}
    if not (follow or flights or out):
        video_path = video or Path("demo.mp4")
        _run_tracking_demo(video_path, seconds or 20, fps or 15, seed, console, tracker_args)
    elif console:
        raise InputError("--console cannot be combined with --follow, which runs without ROS")
    elif fps:
        raise InputError(f"--fps cannot be combined with --follow (fixed at 10 Hz); got {fps:g}")
    else:
        seeds = range(seed, seed + (flights or 1))
        _run_following_demo(seeds, seconds or 30, video, out, jobs, tracker_args, baseline)


def _run_tracking_demo(
    video: Path, seconds: float, fps: float, seed: int, console: bool, tracker_args: dict[str, Any]
) -> None:
    from odonet_ros.ros.demo import DemoProgress, run_demo

    with create_progress_bar() as progress:
        planned_count = round(seconds * fps)
        task = progress.add_task("starting the node", total=planned_count)

        def on_progress(counts: DemoProgress) -> None:
            total = max(planned_count, counts.sent)
            progress.update(
                task, completed=counts.sent, total=total, description=counts.format_status()
            )
            if progress.disable and counts.sent % round(fps) == 0:
                terminal.print(f"{counts.sent / fps:3.0f} s  {counts.format_status()}")

        def on_console_ready(url: str) -> None:
            terminal.print(f"console: {url}  (the flight continues while this page is open)")

        on_console = on_console_ready if console else None
        summary = run_demo(video, seconds, fps, seed, tracker_args, on_progress, on_console)
    terminal.print(summary)
    terminal.print(f"overlay video: {video}")


def _run_following_demo(
    seeds: range,
    seconds: float,
    video: Path | None,
    out: Path | None,
    jobs: int,
    tracker_args: dict[str, Any],
    baseline: bool,
) -> None:
    from odonet_ros.simulation.monte_carlo import format_summary, run_trials

    directory, results = out or Path(), []
    directory.mkdir(parents=True, exist_ok=True)
    video = video or directory / "demo.mp4"
    video_paths = {seed: video if seed == seeds[0] else None for seed in seeds}
    with create_progress_bar() as progress:
        trace_directory = out and out / "traces"
        trials = run_trials(video_paths, seconds, jobs, tracker_args, trace_directory, baseline)
        for result in progress.track(trials, len(seeds), description="flying"):
            results.append(result)
            if out or len(seeds) > 1:  # per flight, so that an interrupted run keeps its results
                with write_atomically(directory / "flights.json") as temporary_path:
                    temporary_path.write_text(json.dumps(results, indent=1) + "\n")
    terminal.print(format_summary(results))
    terminal.print(f"overlay video: {video}\npaths: {video.with_suffix('.png')}")
