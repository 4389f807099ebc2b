"""Interleaved timing of several trackers, with our tracker's times split by stage."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from odonet_ros.evaluation.tracker_adapters import OdonetAdapter, TrackerAdapter
from odonet_ros.geometry import Box
from odonet_ros.io.source_types import TimedImage
from odonet_ros.tracking import State
from odonet_ros.tracking.timing import TIMERS

Row = dict[str, float]
_BATCH_FRAMES = 10  # few enough that all cases see the same load, enough to warm the CPU's caches


class EncodedClip(NamedTuple):
    """The target's first box in pixels, and one function for each image that decodes it."""

    box: Box
    decoders: Sequence[Callable[[], TimedImage]]


class BenchmarkCase(NamedTuple):
    """One row of the results. Each case needs its own adapter."""

    adapter: TrackerAdapter
    clips: Sequence[EncodedClip]
    only_lost: bool = False
    """Count only the frames on which the target is lost."""


def time_interleaved(cases: Mapping[str, BenchmarkCase]) -> dict[str, Row]:
    """Run the cases round-robin. Return their update times, and each timer's mean, in ms."""
    samples: dict[str, list[Row]] = {name: [] for name in cases}
    running = [_run_batches(case, samples[name]) for name, case in cases.items()]
    while running:
        running = [batches for batches in running if next(batches, False)]
    return {name: _summarise_samples(rows) for name, rows in samples.items()}


def summarise_times(times_ms: Sequence[float]) -> Row:
    """Return the mean, median, 99th percentile and maximum. They are NaN if there are no times."""
    median, p99, maximum = np.percentile(times_ms or [np.nan], (50, 99, 100)).tolist()
    mean = float(np.mean(times_ms or [np.nan]))
    return {"mean_ms": mean, "median_ms": median, "p99_ms": p99, "max_ms": maximum}


def _summarise_samples(samples: list[Row]) -> Row:
    return summarise_times([sample["update"] for sample in samples]) | {
        timer: sum(sample.get(timer, 0) for sample in samples) / max(len(samples), 1)
        for timer in ("decode", *TIMERS)
    }


def _run_batches(case: BenchmarkCase, samples: list[Row]) -> Iterator[bool]:
    """Append each frame's times to `samples`, and yield after each batch."""
    adapter = case.adapter
    for box, (decode_first, *decoders) in case.clips:
        adapter.start(decode_first(), box)
        for count, decode in enumerate(decoders, 1):
            start_s, image = time.perf_counter(), decode()
            decode_ms = (time.perf_counter() - start_s) * 1000
            estimate = adapter.update(image)
            if estimate.state is State.LOST or not case.only_lost:
                samples.append({"update": estimate.latency_ms, "decode": decode_ms})
                if isinstance(adapter, OdonetAdapter):
                    samples[-1] |= adapter.tracker.timings_ms
            if count % _BATCH_FRAMES == 0 or count == len(decoders):
                yield True
