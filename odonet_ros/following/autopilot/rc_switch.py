"""The RC switch with which the pilot enables and releases the follower."""

from collections.abc import Sequence

VALID_PULSES_US = range(800, 2201)
_OFF_BELOW_US, _ON_ABOVE_US = 1300, 1700


class RcSwitch:
    """Reports movements, so a switch left on neither enables at start-up nor undoes a release."""

    def __init__(self, channel: int) -> None:
        self._channel = channel
        self._is_on: bool | None = None

    def detect_edge(self, pulses_us: Sequence[int] | None) -> bool | None:
        """Return True if the switch was turned on, False if off, and otherwise None.

        `pulses_us` starts at channel 1, and is None without an RC signal.
        """
        pulses_us = pulses_us or ()
        pulse_us = pulses_us[self._channel - 1] if 1 <= self._channel <= len(pulses_us) else 0
        was_on = self._is_on
        if pulse_us not in VALID_PULSES_US:
            self._is_on = was_on or None  # the signal's return may release, but never enables
        elif not _OFF_BELOW_US <= pulse_us <= _ON_ABOVE_US:
            self._is_on = pulse_us > _ON_ABOVE_US
        return self._is_on if was_on is not None and self._is_on != was_on else None
