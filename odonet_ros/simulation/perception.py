"""Perception sources for the closed loop: the real tracker, or ground truth with noise."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from odonet_ros.geometry import Box
from odonet_ros.simulation.camera import IMAGE_SIZE
from odonet_ros.simulation.world import World
from odonet_ros.tracking import Estimate, State, Tracker

Perception = Callable[[World], Estimate | None]
"""Called once per frame. Returns None if the frame yields no estimate."""

_POSITION_STD_PX = 0.5


class TrackerPerception:
    """Runs the tracker on rendered images. Only its initial box comes from ground truth."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self.image: np.ndarray | None = None
        """The tracker's latest input, in BGR."""

    def __call__(self, world: World) -> Estimate:
        is_first_frame, self.image = self.image is None, world.render_image()
        if is_first_frame:
            return self._tracker.start(self.image, world.get_target_box() or (), world.time_s)
        return self._tracker.update(self.image, world.time_s)


class GroundTruthPerception:
    """Reports the ground-truth box with Gaussian position noise, without rendering."""

    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng([seed, 3])

    def __call__(self, world: World) -> Estimate:
        if box := world.get_target_box():
            x, y = self._random.normal(box[:2], _POSITION_STD_PX).tolist()
            box = box._replace(x=x, y=y)
        state = State.TRACKING if box else State.LOST
        return Estimate(world.time_s, 1, state, box, float(bool(box)), image_size=IMAGE_SIZE)


class NoisyPerception(GroundTruthPerception):
    """Boxes like the tracker's: 2.5 px too large, with 3% of slow and 1.5% of white size noise."""

    def __init__(self, seed: int = 0) -> None:
        super().__init__(seed)
        self._slow_error = np.zeros(2)

    def __call__(self, world: World) -> Estimate:
        estimate = super().__call__(world)
        self._slow_error = 0.9 * self._slow_error + self._random.normal(0, 0.013, 2)
        if not (box := estimate.box):
            return estimate
        factors = np.exp(self._slow_error + self._random.normal(0, 0.015, 2))
        return replace(
            estimate, box=Box.from_centre(*box.centre, *(np.add(box[2:], 2.5) * factors))
        )
