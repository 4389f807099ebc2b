"""`odonet geojson`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from odonet_ros.cli.terminal import terminal
from odonet_ros.errors import InputError
from odonet_ros.io.output_paths import check_output


def export_geojson(
    path: Annotated[Path, Argument(help="A flight recording.")],
    output_path: Annotated[Path, Option("--out", help="Output file.")] = Path("track.geojson"),
) -> None:
    """Export the target's track from a flight recording, as one line between each two losses."""
    from odonet_ros.io.bags.reader import Bag
    from odonet_ros.recording.files import is_single_bag
    from odonet_ros.recording.flight_log import FlightLog
    from odonet_ros.recording.geojson import build_features, write_geojson

    if not is_single_bag(path):
        raise InputError(f"the recording must be an existing bag; got {path}")
    check_output(output_path, path)
    if not (features := build_features(FlightLog.from_bag(Bag(path)))):
        raise InputError(
            f"{path} has no latitude and longitude of a tracked target; expected the topic "
            "follower/target/fix, which requires the vehicle's satellite position"
        )
    write_geojson(output_path, features)
    terminal.print(f"track segments: {len(features)}; see {output_path}")
