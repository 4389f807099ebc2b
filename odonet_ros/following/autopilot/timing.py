"""Timers and expiring values. The links read the steady clock only through this module."""

import math
from time import monotonic
from typing import Generic, TypeVar

Value = TypeVar("Value")


def get_steady_time() -> float:
    """Return the monotonic time in seconds."""
    return monotonic()


class PeriodicTimer:
    def __init__(self, period_s: float) -> None:
        self.period_s, self._fired_at = period_s, -math.inf

    def consume_tick(self) -> bool:
        """Return True on the first call, and then at most once in each `period_s`."""
        now = get_steady_time()
        if is_due := now - self._fired_at >= self.period_s:
            self._fired_at = now
        return is_due


class Reading(Generic[Value]):
    """The latest value of an input. `fresh` is None once it is older than `timeout_s`."""

    def __init__(self, timeout_s: float) -> None:
        self.last: Value | None = None
        self._timeout_s, self._received_at = timeout_s, -math.inf

    def set_value(self, value: Value) -> None:
        self.last, self._received_at = value, get_steady_time()

    def clear(self) -> None:
        self.last, self._received_at = None, -math.inf

    @property
    def age_s(self) -> float:
        return get_steady_time() - self._received_at

    @property
    def fresh(self) -> Value | None:
        return self.last if self.age_s <= self._timeout_s else None
