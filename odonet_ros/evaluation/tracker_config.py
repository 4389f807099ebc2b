"""Tracker configurations: hashable, picklable descriptions from which a worker creates adapters."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from odonet_ros.errors import InputError
from odonet_ros.evaluation.tracker_adapters import (
    OPENCV_TRACKERS,
    OdonetAdapter,
    OpenCvAdapter,
    RealTimeAdapter,
    TrackerAdapter,
)
from odonet_ros.network.artifacts import PUBLISHED_MODELS, SHIPPED_MODELS
from odonet_ros.runtime.factory import RuntimeSettings
from odonet_ros.settings import reject_unknown_names
from odonet_ros.tracking import Tracker, TrackingSettings

_EXTRA_ARGUMENTS = (*RuntimeSettings.model_fields, "preset", "recording")


@dataclass(frozen=True)
class TrackerConfig:
    """One `--tracker` option."""

    name: str
    arguments: tuple[tuple[str, Any], ...] = ()
    """Keyword arguments of `Tracker`, or `recording`. Empty for an OpenCV tracker."""
    peers_directory: Path | None = None
    """Contains the model files of OpenCV's trackers."""
    realtime: bool = False
    latency_ms: float | None = None

    @classmethod
    def from_option(cls, text: str, defaults: Mapping[str, Any], **fields: Any) -> TrackerConfig:
        """Parse `NAME` or `NAME:SETTING=VALUE,...`, whose settings override `defaults`."""
        name, colon, suffix = text.partition(":")
        name, assignments = name.lower(), suffix.split(",") if suffix else []
        if not re.fullmatch(r"\w[\w.+-]*", name) or (name in OPENCV_TRACKERS and colon):
            raise InputError(f"--tracker must be like csrt or variant:care=false; got '{text}'")
        overrides = parse_settings(assignments, "--tracker NAME:", _EXTRA_ARGUMENTS)
        if name in (*SHIPPED_MODELS, *PUBLISHED_MODELS):
            overrides.setdefault("model", name)
        elif not colon and name != "odonet":
            return cls(name, **fields)
        return cls(name, tuple({**defaults, **overrides}.items()), **fields)

    def create_adapter(self) -> TrackerAdapter:
        """Load the model or the recording."""
        adapter: TrackerAdapter
        arguments = dict(self.arguments)
        if "recording" in arguments:
            from odonet_ros.evaluation.bag_adapter import BagAdapter

            adapter = BagAdapter(Path(arguments["recording"]))
        elif arguments:
            adapter = OdonetAdapter(Tracker(**arguments))
        else:
            adapter = OpenCvAdapter(self.name, self.peers_directory)
        return RealTimeAdapter(adapter, self.latency_ms) if self.realtime else adapter


def parse_settings(
    assignments: Iterable[str], option: str, extra_names: Iterable[str] = ()
) -> dict[str, str]:
    """Parse the `NAME=VALUE` strings of `option`. Each name is a tracking setting or an extra name.

    `Tracker` validates the values, because their validity depends on the preset.
    """
    settings = {}
    for name, equals_sign, value in (assignment.partition("=") for assignment in assignments):
        if not equals_sign:
            raise InputError(f"{option} expects NAME=VALUE; got '{name}'")
        settings[name.strip()] = value.strip()
    reject_unknown_names(settings, [*TrackingSettings.model_fields, *extra_names])
    return settings
