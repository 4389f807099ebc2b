"""The hand-over state machine: disabled → ready → active → released."""

from odonet_ros.following.vehicle import Engagement

PILOT_TAKEOVER = "the pilot took over"
"""The cause of a mode exit for which the autopilot reports no other."""


class Handover:
    """Owns the engagement state. Only `set_ready` leaves `DISABLED` or `RELEASED`."""

    def __init__(self) -> None:
        self.state = Engagement.DISABLED
        self.reason = "not enabled"
        """Why `state` is not `ACTIVE`; empty while it is."""
        self._is_exit_cause_pending = False

    @property
    def engaged(self) -> bool:
        """Whether the follower controls the vehicle, or will once it enters its external mode."""
        return self.state in (Engagement.READY, Engagement.ACTIVE)

    def set_ready(self) -> None:
        """Enter `READY`, on the user's request."""
        self._set_state(Engagement.READY, "waiting for the pilot to hand over")

    def set_disabled(self) -> None:
        """Enter `DISABLED`, on the user's request."""
        self._set_state(Engagement.DISABLED, "not enabled")

    def release_control(self, cause: str) -> None:
        """Enter `RELEASED` if engaged, and report `cause` in `reason`."""
        if self.engaged:
            self._set_released(cause)

    def update_mode(self, in_external_mode: bool, exit_cause: str = "") -> None:
        """Apply the autopilot's flight mode.

        A later call may refine `exit_cause`: a failsafe's text can arrive after its mode change.
        """
        if in_external_mode:
            self._is_exit_cause_pending = False
            if self.state is Engagement.READY:
                self._set_state(Engagement.ACTIVE, "")
        elif self.state is Engagement.ACTIVE or self._is_exit_cause_pending:
            self._set_released(exit_cause or PILOT_TAKEOVER)
            self._is_exit_cause_pending = True

    def _set_released(self, cause: str) -> None:
        self._set_state(Engagement.RELEASED, f"{cause}; enable it again")

    def _set_state(self, state: Engagement, reason: str) -> None:
        self.state, self.reason, self._is_exit_cause_pending = state, reason, False
