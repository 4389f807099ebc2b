"""The body of the console's `select` request."""

from pydantic import Field, model_validator

from odonet_ros.settings import Settings


class SelectionRequest(Settings):
    """A box (x, y, w, h) or a point (x, y), in pixels of the full-resolution image."""

    stamp: float = Field(ge=0, lt=2**31)
    """The timestamp of the displayed frame, in seconds."""
    box: tuple[float, float, float, float] | None = None
    point: tuple[float, float] | None = None

    @model_validator(mode="after")
    def _require_box_or_point(self) -> "SelectionRequest":
        if (self.box is None) == (self.point is None):
            raise ValueError(f"expected either a box or a point; got {self}")
        return self
