"""Options that several commands share. Runtime options take their help from `RuntimeSettings`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from odonet_ros.evaluation.tracker_config import parse_settings
from odonet_ros.runtime.factory import RuntimeSettings


def _declare_option(name: str, metavar: str) -> Any:
    return Option(f"--{name}", metavar=metavar, help=RuntimeSettings.model_fields[name].description)


ModelOption = Annotated[str, _declare_option("model", "NAME|PATH")]
BackendOption = Annotated[str, _declare_option("backend", "auto|tensorrt|torch|cpu")]
PrecisionOption = Annotated[str, _declare_option("precision", "auto|fp32|fp16|int8")]
ThreadsOption = Annotated[int, _declare_option("threads", "N")]
PresetOption = Annotated[
    str, Option(help="default, fast, reference, or a benchmark preset such as reference-uav123.")
]
SetOption = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="A tracking setting from docs/reference.md."),
]
NoCareOption = Annotated[
    bool, Option("--no-care", help="Disable CARE (stage 2) and always report the best box.")
]
TopicOption = Annotated[str | None, Option(help="The image topic, if a bag has several.")]
SequencesArgument = Annotated[
    list[Path], Argument(help="Sequence directories, data sets, or their parent directories.")
]
PeersOption = Annotated[
    Path | None, Option("--peers", help="Directory with the model files of nano and vit.")
]
JobsOption = Annotated[
    int, Option("--jobs", min=1, max=256, help="Number of single-threaded processes.")
]
ResultsOption = Annotated[Path, Option("--out", help="Output directory.")]
SchedulerOption = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")]


def parse_overrides(assignments: list[str] | None, no_care: bool = False) -> dict[str, Any]:
    """Return the tracking settings that `--set` and `--no-care` override."""
    return {**parse_settings(assignments or [], "--set"), **({"care": False} if no_care else {})}
