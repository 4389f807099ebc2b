"""`odonet export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from odonet_ros.cli import options
from odonet_ros.cli.terminal import terminal
from odonet_ros.network.artifacts import resolve_model_directory
from odonet_ros.runtime.factory import RuntimeSettings, open_backend, open_model
from odonet_ros.runtime.model_selection import ACCURATE_MODEL, AUTO_MODEL, select_model


def export_model(
    model: Annotated[
        str, Argument(help="A model name or directory, or a checkpoint from the ODONet authors.")
    ] = AUTO_MODEL,
    output_directory: Annotated[
        Path | None, Option("--out", help="New directory for offline use. Default: build engines.")
    ] = None,
    backend: options.BackendOption = "auto",
    precision: options.PrecisionOption = "auto",
) -> None:
    """Write a self-contained model directory for deployment, or build this machine's engines."""
    settings = RuntimeSettings.from_values({"backend": backend, "precision": precision})
    if output_directory is not None and model == AUTO_MODEL:  # it is for another machine
        model = ACCURATE_MODEL
    model = select_model(model, backend).name
    loaded_model = open_model(model)
    if output_directory is not None:
        loaded_model.copy_to(output_directory, offline=True)
        terminal.print(f"done; use it with --model {output_directory}")
        return
    if resolve_model_directory(model).is_file():  # a checkpoint: install it under its model name
        model = loaded_model.name
        loaded_model = loaded_model.copy_to(resolve_model_directory(model))
    open_backend(loaded_model, settings)
    terminal.print(f"done; the engines of --model {model} are cached on this machine")
