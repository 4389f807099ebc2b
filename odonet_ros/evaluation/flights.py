"""A recorded flight as the input of an evaluation."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

from odonet_ros.errors import InputError
from odonet_ros.evaluation.bag_adapter import BagAdapter
from odonet_ros.evaluation.sequences import Sequence
from odonet_ros.io.annotations import GROUND_TRUTH_PATTERN
from odonet_ros.io.bags.reader import Bag
from odonet_ros.io.image_files import list_files
from odonet_ros.io.sources import open_source
from odonet_ros.recording.files import is_single_bag
from odonet_ros.recording.flight_log import FlightLog, find_topics


@dataclass(frozen=True)
class Flight:
    """A bag with the topics of one tracker or follower. Time 0 is its first image or message."""

    name: str
    path: Path
    log: FlightLog
    topic: str | None
    start_s: float
    video_fault: str
    """Why the video cannot be read; empty if it can."""

    @classmethod
    def open(cls, path: Path, topic: str | None, start_s: float) -> Flight | None:
        """Read the flight from `start_s` on, or return None if `path` is anything else."""
        if not is_single_bag(path):
            return None
        if not (bag := Bag(path)).topics:  # as after a power cut at start-up
            raise InputError(f"{path} has no image topic with messages, nor any other topic")
        if not (topics := find_topics(bag)):
            return None
        try:
            image = next(open_source(path, topic=topic).images, None)
            video_fault = "" if image else f"{path} has no images"
        except InputError as error:
            if topic:
                raise
            image, video_fault = None, str(error)
        origin_ns = (
            image.origin.recorded_ns
            if image and image.origin
            else next((each.recorded_ns for each in bag.read_messages(topics)), 0)
        )
        log = FlightLog.from_bag(bag, origin_ns, start_s or -math.inf)
        if not (log.tracker or log.follower):
            if start_s:
                raise InputError(f"--start must be within the flight {path}; got {start_s:g} s")
            return None
        name = path.resolve().name if path.is_dir() else path.stem
        return cls(name, path.resolve(), log, topic, start_s, video_fault)

    @property
    def has_label_file(self) -> bool:
        files = list_files(self.path) if self.path.is_dir() else []
        return any(GROUND_TRUTH_PATTERN.fullmatch(file.name) for file in files)

    def find_sequences(self) -> list[Sequence]:
        """Return the video from the first image with a recorded box; empty if there is none."""
        if not self.video_fault and self.log.has_measurements:
            adapter, first_stamp = BagAdapter(self.path), None
            for image in open_source(self.path, topic=self.topic).images:
                first_stamp = image.stamp if first_stamp is None else first_stamp
                estimate, time_s = adapter.find_estimate(image), image.stamp - first_stamp
                if estimate and estimate.box and time_s >= self.start_s:
                    return [Sequence(self.name, self.path, estimate.box, start_s=time_s)]
        return []
