"""The target's reference colours and size, which a wrong track cannot change in its own favour."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from odonet_ros.tracking.verification.colour import compute_similarity

PROVISIONAL_S = 0.7
"""A new view supports no box for this long, so that a switch of object cannot confirm itself."""
_MAX_VIEWS, _MAX_DISTRACTORS = 32, 96
_MAX_MARGIN = 2.0  # a larger one shows only that the surroundings are plain


class View(NamedTuple):
    """The appearance of one box."""

    time_s: float
    colour: np.ndarray
    """From `describe_colour`."""
    size_fraction: float
    """The box's size over the image's width, so that a change of resolution has no effect."""


class Comparison(NamedTuple):
    """A view against the reference. The fields are those of `ConfidenceFeatures`."""

    colour: float
    colour_margin: float
    size_mismatch: float


class Reference:
    """The target's selected view and recent reliable views, and the colours of other objects."""

    def __init__(self, selected: View) -> None:
        self._selected, self._verified_s = selected, 0.0
        self._views: deque[View] = deque(maxlen=_MAX_VIEWS)
        self._distractor_colours: deque[np.ndarray] = deque(maxlen=_MAX_DISTRACTORS)

    def compare_view(self, view: View) -> Comparison:
        """Compare `view` with the views that are no longer provisional at its time."""
        mature = (each for each in self._views if each.time_s <= view.time_s - PROVISIONAL_S)
        views = [self._selected, *mature]
        similarity = compute_similarity([each.colour for each in views], view.colour)
        margin = similarity - compute_similarity(self._distractor_colours, view.colour)
        size_ratio = view.size_fraction / views[-1].size_fraction
        return Comparison(similarity, min(margin, _MAX_MARGIN), abs(math.log(size_ratio)))

    def add_view(self, view: View) -> None:
        """Store a reliable view. It verifies those that are `PROVISIONAL_S` older."""
        self._views.append(view)
        self._verified_s = view.time_s - PROVISIONAL_S

    def add_distractor(self, colour: np.ndarray) -> None:
        """Store the colour of an object, or of background, that was seen with the target."""
        self._distractor_colours.append(colour)

    def roll_back(self) -> float:
        """Discard the views that no later view has verified. Return the latest verified time."""
        while self._views and self._views[-1].time_s > self._verified_s:
            self._views.pop()
        return self._verified_s
