"""Registration and dispatch of the subcommands."""

import logging

import typer

from odonet_ros.cli.doctor.command import check_installation
from odonet_ros.cli.terminal import TerminalHandler
from odonet_ros.errors import InputError


class _RepeatedBagWarningFilter(logging.Filter):
    """Passes each warning about a bag once: a command may open the same bag several times."""

    def __init__(self) -> None:
        super().__init__("odonet_ros.io.bags")
        self._messages: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if not super().filter(record):
            return True
        is_new = record.getMessage() not in self._messages
        self._messages.add(record.getMessage())
        return is_new


def run_command(arguments: list[str]) -> int:
    """Run the subcommand in `arguments` and return its exit status. Misuse raises `InputError`."""
    logger = logging.getLogger("odonet_ros")
    logger.setLevel(logging.INFO)
    logger.handlers = [TerminalHandler()]
    logger.handlers[0].addFilter(_RepeatedBagWarningFilter())
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="Track one target with ODONet.")(lambda: None)
    if arguments[:1] != ["doctor"]:  # `doctor` must run even if the others fail to import
        _register_tracking_commands(app)
    app.command("doctor")(check_installation)
    try:
        return app(arguments, prog_name="odonet", standalone_mode=False) or 0
    except typer.TyperException as error:
        raise InputError(f"{error.format_message()} (see --help)") from None


def _register_tracking_commands(app: typer.Typer) -> None:
    from odonet_ros.cli import bench, demo, evaluate, export, geojson, stress, track, train
    from odonet_ros.io.sources import silence_opencv

    silence_opencv()
    app.command("track")(track.track_target)
    app.command("eval")(evaluate.evaluate_trackers)
    app.command("geojson")(geojson.export_geojson)
    app.command("bench")(bench.run_benchmarks)
    app.command("stress")(stress.run_stress_tests)
    app.command("calibrate")(stress.calibrate_model)
    app.command("export")(export.export_model)
    app.command("train")(train.train_model)
    app.command("demo")(demo.run_demo_command)
