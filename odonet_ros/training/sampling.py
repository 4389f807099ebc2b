"""Splitting the data sets, and sampling tracks from them."""

import logging
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from odonet_ros.errors import InputError
from odonet_ros.training.datasets import Track
from odonet_ros.training.settings import Source

_log = logging.getLogger(__name__)
_MAX_CONSECUTIVE_FAILURES = 100

Datasets = Sequence[tuple[Source, list[Track]]]
Sample = TypeVar("Sample")


def split_datasets(datasets: Datasets, validation_fraction: float) -> tuple[Datasets, Datasets]:
    """Return the training and validation splits. All tracks of a video or a still stay together.

    A source that would be held out entirely is used for training instead.
    """

    def is_held_out(track: Track) -> bool:
        path = track[0].image_path
        scene = path.parent.parts[-2:] if len(track) > 1 else path.stem
        return zlib.crc32(repr(scene).encode()) / 2**32 < validation_fraction

    training, validation = [], []
    for source, tracks in datasets:
        training_tracks = [track for track in tracks if not is_held_out(track)]
        training.append((source, training_tracks or tracks))
        if 0 < len(training_tracks) < len(tracks):
            validation.append((source, list(filter(is_held_out, tracks))))
    return training, validation


def sample_track(datasets: Datasets, rng: np.random.Generator) -> tuple[Source, Track]:
    """Sample a source in proportion to its weight, then one of its tracks uniformly."""
    weights = np.array([source.weight for source, _ in datasets])
    source, tracks = datasets[rng.choice(len(datasets), p=weights / weights.sum())]
    return source, tracks[rng.integers(len(tracks))]


def generate_samples(sampler: Callable[[], Sample | None]) -> Iterator[Sample]:
    """Yield from `sampler` endlessly. Skip None and read errors: a corrupt file is not fatal."""
    failure_count, logged_errors = 0, set()
    while failure_count < _MAX_CONSECUTIVE_FAILURES:
        failure_count += 1
        try:
            sample = sampler()
        except (InputError, OSError) as error:
            if str(error) not in logged_errors:
                _log.warning("skipping a clip: %s", error)
            logged_errors.add(str(error))
            continue
        if sample:
            failure_count = 0
            yield sample
    raise InputError(f"`sources` gave no valid clip in {failure_count} attempts; check the labels")
