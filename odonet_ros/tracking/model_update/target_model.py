"""Everything that is learnt about one target: templates, samples, baselines and snapshots."""

import math
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from odonet_ros.errors import BackendError
from odonet_ros.geometry import Box
from odonet_ros.io import Frame
from odonet_ros.tracking.localisation.appearance import Template
from odonet_ros.tracking.localisation.localiser import Crop, Localiser
from odonet_ros.tracking.model_update.reference import Reference, View
from odonet_ros.tracking.verification.care.features import Projection, embed_cells
from odonet_ros.tracking.verification.care.sample_memory import Keyframe, SampleMemory
from odonet_ros.tracking.verification.colour import describe_colour

_BASELINE_TIME_CONSTANT_S = 1.0
# Fixed and conservative: the second frame is too similar to the first to be representative.
_INITIAL_BASELINES = {
    "score": 0.7,
    "care": 0.7,
    "similarity": 0.65,
    "fused_gram": -2,
    "offline_gram": -2,
}


class Snapshot(NamedTuple):
    """A complete frame with the target's box in pixels. All else in it is a negative."""

    frame: Frame
    box: Box
    time_s: float

    def scale_box_to(self, frame: Frame) -> Box:
        """Return the box at the resolution of `frame`."""
        return self.box.scale_coordinates(
            frame.width / self.frame.width, frame.height / self.frame.height
        )


class TemplateMemory:
    """Slot 0 always holds the first template. The others are spread evenly over those stored."""

    def __init__(self, first: Template, slot_count: int, capacity: int) -> None:
        self.slots = [first] * slot_count
        self._stored = deque(self.slots, maxlen=max(capacity, slot_count))

    @property
    def newest(self) -> Template:
        return self._stored[-1]

    def reset_to(self, slots: list[Template]) -> None:
        """Discard all templates except `slots`."""
        self.slots, self._stored = slots, deque(slots, self._stored.maxlen)

    def add_template(self, template: Template | None) -> None:
        """Store `template`, unless it is None. The network gets it after `refill_slots`."""
        if template is not None:
            self._stored.append(template)

    def refill_slots(self) -> None:
        """Select the templates for the next inferences."""
        stride = len(self._stored) // len(self.slots)
        later = (self._stored[slot * stride] for slot in range(1, len(self.slots)))
        self.slots = [self.slots[0], *later]


class FeatureBaselines:
    """Exponential moving averages of a target's `Measurement.statistics`."""

    def __init__(self, box: Box) -> None:
        self._means = {**_INITIAL_BASELINES, "log_size": math.log(box.size)}

    def subtract_from(self, statistics: Mapping[str, float]) -> dict[str, float]:
        """Return each value minus its baseline."""
        return {name: value - self._means[name] for name, value in statistics.items()}

    def add_sample(self, statistics: Mapping[str, float], step_s: float) -> None:
        """Add the values of an accepted measurement, `step_s` after the previous one."""
        decay = math.exp(-step_s / _BASELINE_TIME_CONSTANT_S)
        for name, value in statistics.items():
            self._means[name] = value + decay * (self._means[name] - value)

    def rescale_size(self, size_ratio: float) -> None:
        """Convert the size baseline after a change of resolution."""
        self._means["log_size"] += math.log(size_ratio)


class TargetModel:
    """`update_policy` decides what is added to it from each frame."""

    def __init__(
        self,
        localiser: Localiser,
        projection: Projection | None,
        frame: Frame,
        box: Box,
        crop: Crop,
    ) -> None:
        """Initialise from the selected `box`, in pixels, and the encoded `crop` around it."""
        settings, slot_count = localiser.settings, localiser.architecture.slots
        crop_region, rgb, outputs = crop
        template = localiser.appearance.create_initial_template(frame, box, crop_region, outputs)
        if template is None:
            raise BackendError("the back end gave a non-finite template; select the target again")
        self._projection = projection
        box_in_crop = crop_region.to_crop(box)
        colour = describe_colour(rgb, box_in_crop)
        self.reference = Reference(View(0.0, colour, box.size / frame.width))
        self.templates = TemplateMemory(template, slot_count, settings.template_capacity)
        self.was_at_edge = False
        """Whether the last box of the continuous track touched the border of the image."""
        self.baselines = FeatureBaselines(box)
        first = Keyframe(0.0, box, rgb, box_in_crop, template)
        self.care = SampleMemory(settings, first, self.embed_crop(crop)) if settings.care else None
        # Only the re-detector reads snapshots, and it needs CARE.
        self.unoccluded_snapshot = Snapshot(frame.copy() if settings.care else frame, box, 0.0)
        self.snapshots = deque([self.unoccluded_snapshot], maxlen=2)
        """The older of the two predates whatever made the track fail."""

    def roll_back(self) -> bool:
        """Discard what was provisional when learning stopped. Return whether there was any."""
        verified_s = self.reference.roll_back()
        if not self.care or self.care.keyframes[-1].time_s <= max(verified_s, 0):
            return False
        self.care.roll_back(verified_s)
        return True

    def embed_crop(self, crop: Crop) -> np.ndarray:
        """Return CARE's (cells², channels) features of an encoded crop."""
        return embed_cells(crop.outputs["cells"][0], crop.rgb, self._projection)

    def select_reliable_templates(self) -> list[Template]:
        """Return one keyframe's template for each slot. It requires CARE.

        The most recent templates often show the target partly occluded, so these replace them
        during a search and after a re-detection.
        """
        assert self.care
        keyframes, slot_count = self.care.keyframes, len(self.templates.slots)
        indices = np.linspace(len(keyframes) // 3, len(keyframes) - 1, slot_count - 1).astype(int)
        return [keyframes[index].template for index in (0, *indices)]
