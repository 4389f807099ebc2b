"""A tracker adapter that replays a node's published estimates from a bag."""

from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from odonet_ros.errors import InputError
from odonet_ros.geometry import Box
from odonet_ros.io.bags.reader import Bag
from odonet_ros.io.source_types import Origin, TimedImage
from odonet_ros.io.timestamps import get_stamp_ns
from odonet_ros.network.artifacts.cache import compute_sha256
from odonet_ros.tracking import Estimate
from odonet_ros.tracking.output.message_fields import OUTPUTS, to_estimate


class _Record(NamedTuple):
    recorded_ns: int
    estimate: Estimate


class BagAdapter:
    """Looks estimates up by stamp. An image that the node dropped gets the previous estimate."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise InputError(f"recording {path} does not exist")
        bag = Bag(path)
        node = bag.select_topic(["odonet_ros/msg/TrackedTarget"], None, "target").rpartition("/")[0]
        self.description = f"{node} as recorded in {path.name}"
        self.fingerprint = repr([compute_sha256(file) for file in bag.files])
        messages: dict[str, list[Any]] = {f"{node}/{topic}": [] for topic in OUTPUTS}
        for message in bag.read_messages(messages):
            messages[message.topic].append(message)
        warnings, motions = (
            {
                get_stamp_ns(each.content.header): each.content
                for each in messages[f"{node}/{topic}"]
            }
            for topic in ("drift_warning", "motion")
        )
        # One list per stamp, because a camera may repeat a stamp.
        self._records: dict[int, list[_Record]] = defaultdict(list)
        for _, recorded_ns, target in messages[f"{node}/target"]:
            stamp_ns = get_stamp_ns(target.header)
            estimate = to_estimate(target, warnings.get(stamp_ns), motions.get(stamp_ns))
            self._records[stamp_ns].append(_Record(recorded_ns, estimate))
        self._latest_estimate, self._image_counts = Estimate(), Counter[int]()

    def start(self, image: TimedImage, box: Box) -> Estimate:
        self._latest_estimate, self._image_counts = Estimate(), Counter[int]()
        return self.update(image)

    def update(self, image: TimedImage) -> Estimate:
        self._latest_estimate = self.find_estimate(image) or self._latest_estimate
        return replace(self._latest_estimate, stamp=image.stamp)

    def find_estimate(self, image: TimedImage) -> Estimate | None:
        """Return the estimate for the next image, or None if the node dropped that image.

        Repeated stamps are matched by recording time if both are on one clock, and else in order.
        """
        origin = image.origin or Origin(round(image.stamp * 1e9), "", 0)
        records, index = self._records.get(origin.stamp_ns, []), self._image_counts[origin.stamp_ns]
        self._image_counts[origin.stamp_ns] += 1
        if (
            len(records) > 1
            and records[0].recorded_ns < origin.recorded_ns <= records[-1].recorded_ns
        ):
            index = bisect_left(records, origin.recorded_ns, key=lambda record: record.recorded_ns)
            self._image_counts[origin.stamp_ns] = index + 1
        return records[index].estimate if index < len(records) else None
