"""Export of the target's track as GeoJSON (RFC 7946)."""

import json
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import numpy as np

from odonet_ros.network.artifacts import write_atomically
from odonet_ros.recording.flight_log import FlightLog

_DEGREE_DECIMALS, _METRE_DECIMALS = 7, 2  # both are about 1 cm


def build_features(log: FlightLog) -> list[dict[str, Any]]:
    """Return a line for each segment without a loss. A line also ends at the antimeridian."""
    features = []
    for target_id, fixes in log.split_track(log.fixes):
        longitude_steps = np.diff(fixes["coordinates"][:, 0])
        crossings = np.flatnonzero(abs(longitude_steps) > 180) + 1
        features += [_build_feature(target_id, piece) for piece in np.split(fixes, crossings)]
    return features


def write_geojson(path: Path, features: list[dict[str, Any]]) -> None:
    """Write a `FeatureCollection` atomically."""
    text = json.dumps({"type": "FeatureCollection", "features": features}, allow_nan=False)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text + "\n", encoding="utf-8")


def _build_feature(target_id: int, fixes: np.ndarray) -> dict[str, Any]:
    positions = fixes["coordinates"].round(_DEGREE_DECIMALS)
    positions[:, 2] = positions[:, 2].round(_METRE_DECIMALS)
    has_altitude = np.isfinite(positions[:, 2]).all()
    coordinates = positions[:, : 3 if has_altitude else 2].tolist()
    times = [_format_stamp(stamp_ns) for stamp_ns in fixes["stamp_ns"].tolist()]
    geometry = {"type": "LineString", "coordinates": coordinates}
    if len(coordinates) == 1:
        geometry = {"type": "Point", "coordinates": coordinates[0]}
    properties = {"target_id": target_id, "start": times[0], "end": times[-1], "times": times}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def _format_stamp(stamp_ns: int) -> str:
    time = datetime.fromtimestamp(stamp_ns / 1e9, timezone.utc)
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
