"""`odonet doctor`."""

from typing import Annotated

import typer

from odonet_ros.cli.doctor import run_checks


def check_installation(
    model: Annotated[
        str, typer.Option(metavar="NAME|PATH", help="The model to check.", show_default="auto")
    ] = "",
) -> int:
    """Check ROS, GPU, TensorRT, model, engine cache and transport. Exit with 1 on a problem."""
    severities = set()
    for name, (severity, message, remedy) in run_checks(model):
        severities.add(severity)
        hint = f"\n{'':8}-> {remedy}" if remedy else ""
        print(f"{severity:8}{name}: {message}{hint}", flush=True)
    return int("problem" in severities)
