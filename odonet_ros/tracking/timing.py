"""Timers for the pipeline's stages, and for the components that several stages share."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, get_args

Stage = Literal["predict", "localise", "verify", "redetect", "transition", "update_model", "output"]
Component = Literal["crop", "network", "care", "motion"]
STAGES: tuple[str, ...] = get_args(Stage)
"""In the order in which they run. Their times do not overlap."""
TIMERS: tuple[str, ...] = (*get_args(Component), *STAGES)
"""A component's time is also counted in the stage that called it."""

_active_timings_ms: ContextVar[dict[str, float]] = ContextVar("timings_ms")


@contextmanager
def record_timings() -> Iterator[dict[str, float]]:
    """Yield a new dict of milliseconds by timer, which `measure_time` fills in this thread."""
    token = _active_timings_ms.set(timings_ms := dict.fromkeys(TIMERS, 0.0))
    try:
        yield timings_ms
    finally:
        _active_timings_ms.reset(token)


@contextmanager
def measure_time(timer: Stage | Component) -> Iterator[None]:
    """Add the duration of a block, or of a decorated function, to `timer`.

    Nested uses of one timer count once. Outside `record_timings`, the result is discarded.
    """
    timings_ms = _active_timings_ms.get({})
    previous_ms, start_s = timings_ms.get(timer, 0.0), time.perf_counter()
    yield
    timings_ms[timer] = previous_ms + (time.perf_counter() - start_s) * 1000
