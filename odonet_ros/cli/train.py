"""`odonet train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from odonet_ros.cli.terminal import create_progress_bar, terminal

_LOG_INTERVAL_STEPS = 100


def train_model(
    config: Annotated[Path, Argument(help="A YAML file; see docs/training.md.")],
    output_directory: Annotated[
        Path | None,
        Option("--out", help="Run directory; a checkpoint in it is resumed. Default: runs/CONFIG."),
    ] = None,
    data_directory: Annotated[
        Path | None, Option("--data", help="Root of the config's paths. Default: its directory.")
    ] = None,
) -> None:
    """Fine-tune odonet-s, distil an odonet-n from it, or train CARE's features for any model."""
    from odonet_ros.training.settings import read_settings

    settings = read_settings(config, data_directory)
    run_directory = output_directory or Path("runs", config.stem)
    from odonet_ros.training import loop  # importing torch takes seconds, so validate first

    with create_progress_bar() as progress:
        task = progress.add_task("loading", total=settings.steps, visible=loop.is_main_process())

        def report_step(step: int, metrics: dict[str, float]) -> None:
            keys = (key for key in ("loss", "iou") if key in metrics)
            text = ", ".join(f"{key} {metrics[key]:.2f}" for key in keys)
            progress.update(task, completed=step, description=text)
            if step % _LOG_INTERVAL_STEPS == 0 or step == settings.steps:
                terminal.print(f"step {step} of {settings.steps}: {text}")

        model = loop.run_training(settings, run_directory, report_step)
    if loop.is_main_process():
        terminal.print(f"done; use it with --model {model}")
