"""Line charts, state bands and markers on one time axis, as SVG paths for `timeline.html`.

The page stretches the paths and lays the labels out as text, so they are legible at any width.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from odonet_ros.evaluation.failures import find_intervals

_BIN_COUNT = 1000  # a longer line is reduced to the extremes in each bin
_MARKER_WIDTH_PERCENT = 6  # on a phone

Interval = tuple[float, float]
"""A start and a stop time in seconds."""


class Chart(NamedTuple):
    title: str
    paths: dict[str, str]
    """By legend label, in a view box of 100 by 100."""
    limits: tuple[float, float] | None = None
    """The values at the bottom and the top of a line chart; None for a band."""


class Marker(NamedTuple):
    """A numbered interval, in percent of the axis."""

    left: float
    width: float
    row: int | None
    """0 or 1, so that adjacent numbers do not overlap; None if neither row has space."""


@dataclass
class Timeline:
    start_s: float
    stop_s: float
    charts: list[Chart] = field(default_factory=list)
    markers: list[Marker] = field(default_factory=list)

    def add_lines(
        self,
        title: str,
        lines: Mapping[str, tuple[np.ndarray, np.ndarray]],
        limits: tuple[float, float] | None = None,
    ) -> None:
        """Add a chart of (times in s, values) by label. NaN is a gap; empty lines are omitted."""
        lines = {label: line for label, line in lines.items() if np.isfinite(line[1]).any()}
        if not lines:
            return
        if not limits:
            values = np.concatenate([[0.0], *(line[1] for line in lines.values())])
            values = values[np.isfinite(values)]
            ticks = MaxNLocator(5).tick_values(values.min(), max(values.max(), 1))
            limits = ticks[0], ticks[-1]
        paths = {label: self._trace_line(*line, limits) for label, line in lines.items()}
        self.charts.append(Chart(title, paths, limits))

    def add_band(self, title: str, intervals: Mapping[str, Iterable[Interval]]) -> None:
        """Add a bar that is coloured by label. Later labels are drawn over earlier ones."""
        paths = {label: "".join(map(self._trace_bar, each)) for label, each in intervals.items()}
        if any(paths.values()):
            self.charts.append(Chart(title, {label: path for label, path in paths.items() if path}))

    def add_marker(self, start_s: float, stop_s: float) -> None:
        """Mark an interval across all charts. Markers are numbered in the order of the calls."""
        left, right = self._to_percent([start_s, stop_s])
        used_rows = {each.row for each in self.markers if left - each.left < _MARKER_WIDTH_PERCENT}
        row = min({0, 1} - used_rows, default=None)
        self.markers.append(Marker(left, right - left, row))

    def list_ticks(self) -> list[tuple[float, float]]:
        """Return the (time in s, position in percent) of each label of the axis."""
        times_s = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(self.start_s, self.stop_s)
        times_s = [time_s for time_s in times_s if self.start_s <= time_s <= self.stop_s]
        return list(zip(times_s, self._to_percent(times_s), strict=True))

    def _to_percent(self, times_s: Iterable[float]) -> np.ndarray:
        return np.interp(np.fromiter(times_s, float), (self.start_s, self.stop_s), (0, 100))

    def _trace_bar(self, interval: Interval) -> str:
        left, right = self._to_percent(interval)
        return f"M{left:.2f} 0H{right:.2f}V100H{left:.2f}Z"

    def _trace_line(
        self, times_s: np.ndarray, values: np.ndarray, limits: tuple[float, float]
    ) -> str:
        points = np.c_[self._to_percent(times_s), np.interp(values, limits, (100, 0))]
        subpaths = []
        for start, stop in find_intervals(np.isfinite(values)):
            xs, ys = points[start:stop].T
            bins = (xs * _BIN_COUNT / 100).astype(int)
            order = np.lexsort((ys, bins))  # by bin, so that its first and last are its extremes
            is_edge = np.diff(bins[order], prepend=-1, append=_BIN_COUNT + 1) > 0
            indices = np.sort(order[is_edge[:-1] | is_edge[1:]])
            # "h0" makes a single point visible as a dot.
            subpaths.append(f"M{' '.join(f'{xs[i]:.2f},{ys[i]:.1f}' for i in indices)}h0")
        return "".join(subpaths)


def to_intervals(edges_s: np.ndarray, mask: np.ndarray) -> list[Interval]:
    """Return where `mask` is true. Its element i lasts from `edges_s[i]` to `edges_s[i + 1]`."""
    return [(edges_s[start], edges_s[stop]) for start, stop in find_intervals(mask)]
