"""Graceful shutdown on SIGINT, SIGTERM and SIGHUP, so that every output file remains valid."""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
_DEBOUNCE_S = 3.0  # launchers forward SIGINT, so it arrives again while files are being closed


@contextmanager
def interrupt_on_signals() -> Iterator[list[int]]:
    """Raise `KeyboardInterrupt` on a signal. Yield a list of the signal numbers that raised it."""
    signal_numbers: list[int] = []
    last_interrupt_s = -math.inf

    def raise_interrupt(signal_number: int) -> None:
        nonlocal last_interrupt_s
        if time.monotonic() - last_interrupt_s > _DEBOUNCE_S:
            last_interrupt_s = time.monotonic()
            signal_numbers.append(signal_number)
            raise KeyboardInterrupt

    with _install_handler(raise_interrupt):
        yield signal_numbers


@contextmanager
def defer_signals() -> Iterator[None]:
    """Deliver the first signal only after the block, so that no record is partially written."""
    deferred: list[int] = []
    with _install_handler(deferred.append):
        yield
    if deferred:
        signal.raise_signal(deferred[0])


@contextmanager
def _install_handler(handler: Callable[[int], None]) -> Iterator[None]:
    with ExitStack() as stack:
        for signal_number in _SIGNALS:
            if signal.getsignal(signal_number) != signal.SIG_IGN:  # as set by nohup
                previous_handler = signal.signal(signal_number, lambda number, _: handler(number))
                stack.callback(signal.signal, signal_number, previous_handler)
        yield
