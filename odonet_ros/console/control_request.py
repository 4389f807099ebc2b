"""The body of a request that can move the vehicle."""

from pydantic import Field, StrictFloat, StrictStr

from odonet_ros.errors import InputError
from odonet_ros.settings import Settings

_MAX_AGE_S = 3.0


class ControlRequest(Settings):
    """It names the status on which the operator decided, because a request can arrive late."""

    seen_s: float
    """The `time_s` of the status that the page displayed, on the console's monotonic clock."""
    target_id: int = Field(ge=0)
    """The target that the page displayed, or 0."""
    values: dict[str, StrictFloat | StrictStr] = Field(default_factory=dict)
    """The follower's parameters to set."""

    def require_current(self, now_s: float, changed_s: float) -> None:
        """Raise `InputError` if the status is stale, or predates a change at `changed_s`."""
        if not 0 <= (age_s := now_s - self.seen_s) <= _MAX_AGE_S:
            raise InputError(
                f"the displayed status must be at most {_MAX_AGE_S:g} s old; got {age_s:.1f} s"
            )
        if self.seen_s < changed_s:
            raise InputError("the follower has changed since it was displayed; check it and retry")
