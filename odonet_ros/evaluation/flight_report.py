"""The report's section on a flight: a map, a timeline, and the reason for each hold."""

import math
import textwrap
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from odonet_ros.evaluation.plots import COLOURS, create_axes, encode_svg
from odonet_ros.evaluation.run_report import rank_causes
from odonet_ros.evaluation.timeline import Interval, Timeline
from odonet_ros.following.vehicle import Engagement
from odonet_ros.recording.flight_log import MAX_GAP_S, FlightLog, FollowerSample, find_gaps
from odonet_ros.tracking import State

_CAUSE_WINDOW_S = 1.0  # before a hold, which begins a timeout after its cause
_MAP_MARGIN_M = 5.0
_MAX_MAP_LABEL_COUNT = 30
_LABEL_STYLE: dict[str, Any] = {
    "textcoords": "offset points",
    "color": "white",
    "size": 8,
    "bbox": {"boxstyle": "round", "color": "#222222"},
    "arrowprops": {"arrowstyle": "-"},
}
_FOLLOWER_STATES = "disabled", "ready", "following", "holding", "released"
_NO_STATUS = "no status was recorded"


class Hold(NamedTuple):
    """An interval in one state other than following. Its reason may change."""

    start_s: float
    stop_s: float
    state: str
    reasons: dict[str, float]
    """The total seconds of each reason, in order of first occurrence."""
    awaited: list[str]
    """The inputs that the link was missing."""
    range_m: float | None
    """The last range in the second before the hold."""
    drift_causes: list[str]
    """Of the tracker's warnings in that second."""


class FlightReport(NamedTuple):
    timeline: Timeline
    map_svg: bytes | None
    holds: list[Hold]
    durations_s: dict[str, float]
    """By the follower's state."""


def describe_flight(log: FlightLog) -> FlightReport:
    """`log` must have at least one message of the tracker or the follower."""
    times_s = [sample.time_s for sample in log.tracker] + [sample.time_s for sample in log.follower]
    timeline = Timeline(min(times_s), max(*times_s, min(times_s) + 0.1))
    holds = list_holds(log)
    for hold in holds:
        timeline.add_marker(hold.start_s, hold.stop_s)
    follower_states = _group_intervals(log.follower, _get_follower_state, _FOLLOWER_STATES)
    timeline.add_band("follower", follower_states)
    tracker_states = [state.value for state in State]
    timeline.add_band(
        "tracker", _group_intervals(log.tracker, lambda s: s.state.value, tracker_states)
    )
    _add_charts(timeline, log)
    durations_s = {
        state: sum(stop_s - start_s for start_s, stop_s in intervals)
        for state, intervals in follower_states.items()
        if intervals
    }
    return FlightReport(timeline, _plot_map(log, holds), holds, durations_s)


def list_holds(log: FlightLog) -> list[Hold]:
    """Return each interval without following, including those with no status in the recording."""
    holds: list[Hold] = []
    spans = _iter_spans(log.follower, lambda s: (s.engagement, s.holding, s.awaited))
    for start_s, stop_s, sample in spans:
        state = _get_follower_state(sample) if sample else "unknown"
        if state == "following":
            continue
        is_continued = (
            holds and holds[-1].stop_s == start_s and state in (holds[-1].state, "unknown")
        )
        hold = holds.pop() if is_continued else _start_hold(log, start_s, state)
        reason = sample.holding if sample else _NO_STATUS
        hold.reasons[reason] = hold.reasons.get(reason, 0) + stop_s - start_s
        if sample and sample.awaited and sample.awaited not in hold.awaited:
            hold.awaited.append(sample.awaited)
        holds.append(hold._replace(stop_s=stop_s))
    return holds


def _start_hold(log: FlightLog, start_s: float, state: str) -> Hold:
    window = start_s - _CAUSE_WINDOW_S, start_s
    ranges_m = [each.range_m for each in _select_samples(log.follower, *window)]
    range_m = next(filter(math.isfinite, reversed(ranges_m)), None)
    causes = rank_causes([each.text for each in _select_samples(log.drift_causes, *window)])
    return Hold(start_s, start_s, state, {}, [], range_m, causes)


def _get_follower_state(sample: FollowerSample) -> str:
    if sample.engagement is Engagement.ACTIVE:
        return "holding" if sample.holding else "following"
    return sample.engagement.value


def _select_samples(samples: Sequence[Any], start_s: float, stop_s: float) -> Sequence[Any]:
    start = bisect_left(samples, start_s, key=lambda sample: sample.time_s)
    return samples[start : bisect_right(samples, stop_s, key=lambda sample: sample.time_s)]


def _iter_spans(
    samples: Sequence[Any], get_key: Callable[[Any], Any]
) -> Iterator[tuple[float, float, Any]]:
    """Yield the start, stop and first sample of each run of equal keys; no sample for a gap."""
    edges = [0, *find_gaps(np.array([sample.time_s for sample in samples])), len(samples)]
    for start, stop in pairwise(edges if samples else []):
        if start:
            yield samples[start - 1].time_s, samples[start].time_s, None
        firsts = [next(group) for _, group in groupby(samples[start:stop], get_key)]
        for first, successor in pairwise([*firsts, samples[stop - 1]]):
            yield first.time_s, successor.time_s, first


def _group_intervals(
    samples: Sequence[Any], get_label: Callable[[Any], str], labels: Sequence[str]
) -> dict[str, list[Interval]]:
    intervals: dict[str, list[Interval]] = {label: [] for label in labels}
    for start_s, stop_s, sample in _iter_spans(samples, get_label):
        if sample:
            intervals[get_label(sample)].append((start_s, stop_s))
    return intervals


def _add_charts(timeline: Timeline, log: FlightLog) -> None:
    def add_chart(title: str, **lines: list[tuple[np.ndarray, np.ndarray]]) -> None:
        timeline.add_lines(title, {label: _join_pieces(each) for label, each in lines.items()})

    statuses = np.reshape([(sample.time_s, sample.range_m) for sample in log.follower], (-1, 2))
    vehicle, commands = log.vehicle, log.commands
    target = [segment.samples for segment in log.split_track(log.target)]
    velocities_m_s, command_times_s = commands["velocity_m_s"], commands["time_s"]
    add_chart(
        "distance (m)",
        range=[(statuses[:, 0], statuses[:, 1])],
        height=[(vehicle["time_s"], vehicle["position_m"][:, 2])],
    )
    add_chart(
        "speed (m/s)",
        target=[(piece["time_s"], piece["speed_m_s"]) for piece in target],
        vehicle=[(vehicle["time_s"], vehicle["speed_m_s"])],
        command=[(command_times_s, np.linalg.norm(velocities_m_s, axis=1))],
    )
    components = zip(("east", "north", "up"), velocities_m_s.T, strict=True)
    add_chart(
        "commanded velocity (m/s)", **{axis: [(command_times_s, each)] for axis, each in components}
    )
    add_chart("yaw rate (°/s)", command=[(command_times_s, np.degrees(commands["yaw_rate_rad_s"]))])


def _join_pieces(pieces: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate (times, values), with NaN after each piece and in each gap of the recording."""
    points = [np.empty((0, 2))]
    for times_s, values in pieces:
        points.append(
            np.insert(np.c_[times_s, values], [*find_gaps(times_s), len(values)], np.nan, 0)
        )
    times_s, values = np.concatenate(points).T
    return times_s, values


def _plot_map(log: FlightLog, holds: list[Hold]) -> bytes | None:
    """Return the paths seen from above as SVG, or None without positions."""
    vehicle, segments = log.vehicle, log.split_track(log.target)
    if not len(vehicle):
        return None
    axes = create_axes(4.2, xlabel="east (m)", ylabel="north (m)")
    axes.set_aspect("equal", "datalim")
    paths = {
        "vehicle": np.split(vehicle, find_gaps(vehicle["time_s"])),
        "target": [segment.samples for segment in segments],
    }
    for label, pieces in paths.items():
        for index, piece in enumerate(pieces):
            east_m, north_m = piece["position_m"][:, :2].T
            name, colour = None if index else label, COLOURS[label]
            axes.plot(east_m, north_m, "o-", label=name, color=colour, ms=4, markevery=[0])
    axes.update_datalim(axes.dataLim.padded(_MAP_MARGIN_M).get_points())
    _label_holds(axes, vehicle, holds)
    axes.autoscale_view()
    axes.legend()
    return encode_svg(axes)


def _label_holds(axes: Axes, vehicle: np.ndarray, holds: list[Hold]) -> None:
    numbers_by_point: dict[tuple[float, ...], list[str]] = {}
    min_spacing_m = max(axes.dataLim.size) / 12  # holds at one position share a label
    for number, hold in enumerate(holds[:_MAX_MAP_LABEL_COUNT], 1):
        sample = vehicle[abs(vehicle["time_s"] - hold.start_s).argmin()]
        point_m = sample["position_m"][:2]
        if abs(sample["time_s"] - hold.start_s) <= MAX_GAP_S and np.isfinite(point_m).all():
            nearby = (key for key in numbers_by_point if math.dist(key, point_m) < min_spacing_m)
            numbers_by_point.setdefault(next(nearby, tuple(point_m)), []).append(str(number))
    for (x_m, y_m), numbers in numbers_by_point.items():
        axes.annotate(textwrap.fill(" ".join(numbers), 12), (x_m, y_m), (10, 10), **_LABEL_STYLE)
