"""Decides whether an autopilot has handed over, and explains the end of a hand-over."""

import re

from odonet_ros.following.autopilot.timing import Reading
from odonet_ros.following.engagement import PILOT_TAKEOVER

_CORRELATION_S = 2.0
"""An event this close to a mode exit is its cause. Text and heartbeat arrive in either order."""
_FAILSAFE_TEXT = re.compile(r"failsafe|fences? breached", re.IGNORECASE)
_NO_ACTION_TEXT = re.compile(r"cleared|continuing|deactivated|prearm", re.IGNORECASE)


class ModeMonitor:
    """Correlates mode changes with failsafe flags and status texts."""

    def __init__(self) -> None:
        self.is_handed_over = self.is_armed = False
        self._is_failsafe = False
        self._failsafe_onset: Reading[bool] = Reading(_CORRELATION_S)
        self._failsafe_text: Reading[str] = Reading(_CORRELATION_S)
        self._exit: Reading[bool] = Reading(_CORRELATION_S)
        self.exit_cause = ""
        """Why the last hand-over ended. Empty during a hand-over, and before the first."""

    def update_mode(
        self, *, in_external_mode: bool, is_armed: bool, is_airborne: bool, is_failsafe: bool
    ) -> None:
        """`is_airborne` excludes a take-off, which any velocity setpoint would cancel."""
        if is_failsafe and not self._is_failsafe:
            self._failsafe_onset.set_value(True)
        was_handed_over = self.is_handed_over
        self.is_armed, self._is_failsafe = is_armed, is_failsafe
        self.is_handed_over = in_external_mode and is_armed and is_airborne
        if self.is_handed_over:
            self._exit.clear()
            self.exit_cause = ""
        elif was_handed_over:
            self._exit.set_value(True)
            if not is_armed:
                self.exit_cause = "the vehicle disarmed"
            else:
                self.exit_cause = "the vehicle landed" if in_external_mode else PILOT_TAKEOVER
        self._attribute_exit()

    def on_status_text(self, text: str) -> None:
        """Record a STATUSTEXT that announces a failsafe action."""
        if _FAILSAFE_TEXT.search(text) and not _NO_ACTION_TEXT.search(text):
            self._failsafe_text.set_value(text.strip())
            self._attribute_exit()

    def _attribute_exit(self) -> None:
        if not self._exit.fresh:
            return
        if text := self._failsafe_text.fresh:
            self.exit_cause = f"autopilot failsafe ({text})"
            self._exit.clear()
        elif self._failsafe_onset.fresh:
            self.exit_cause = "autopilot failsafe"
