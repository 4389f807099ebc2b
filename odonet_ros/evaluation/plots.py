"""The colours and the Matplotlib figures of the report."""

import io
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_GREEN, _AMBER, _RED, _PURPLE = "#4caf50", "#ffb300", "#e53935", "#4a148c"
_BLUE, _ORANGE, _BLACK, _GREY = "#1f77b4", "#e8710a", "#222222", "#bbbbbb"
COLOURS = {
    **{"IoU": _BLUE, "confidence": _BLACK, "drift risk": _ORANGE},
    **{"idle": _GREY, "tracking": _GREEN, "uncertain": _AMBER, "lost": _RED},
    **{"off target": _PURPLE, "target absent": _GREY},
    **{"disabled": _GREY, "ready": _BLUE, "following": _GREEN, "holding": _AMBER, "released": _RED},
    **{"range": _BLACK, "height": _BLUE, "vehicle": _BLUE, "target": _PURPLE, "command": _BLACK},
    **{"east": _ORANGE, "north": _GREEN, "up": _BLUE},
}
"""By legend label."""


def create_axes(height_in: float = 3.2, **properties: Any) -> Axes:
    """Return the axes of a new figure that is legible at the width of a phone."""
    axes = Figure((4.2, height_in), layout="constrained").subplots()
    axes.set(**properties)
    axes.grid(alpha=0.3)
    return axes


def encode_svg(axes: Axes) -> bytes:
    buffer = io.BytesIO()
    with rc_context({"svg.fonttype": "none"}):
        axes.figure.figure.savefig(buffer, format="svg")
    return buffer.getvalue()
