"""The tracker's and the follower's messages in a bag, as time series."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from odonet_ros.following.vehicle import Engagement
from odonet_ros.io.bags.reader import Bag
from odonet_ros.io.timestamps import get_stamp_ns
from odonet_ros.recording.topics import FOLLOWER_TOPICS, TOPICS_BY_NODE, TRACKER_TOPICS
from odonet_ros.tracking import State

MAX_GAP_S = 1.0
"""Nothing is interpolated across a longer time without messages."""
_ODOMETRY_DTYPE = np.dtype([("time_s", "f8"), ("position_m", "f8", 3), ("speed_m_s", "f8")])
_COMMAND_DTYPE = np.dtype([("time_s", "f8"), ("velocity_m_s", "f8", 3), ("yaw_rate_rad_s", "f8")])
_FIX_DTYPE = np.dtype([("time_s", "f8"), ("stamp_ns", "i8"), ("coordinates", "f8", 3)])
_SETTLING_S = 0.1  # after a change of target, the follower may still publish the previous one


class TrackerSample(NamedTuple):
    time_s: float
    target_id: int
    state: State


class FollowerSample(NamedTuple):
    time_s: float
    engagement: Engagement
    holding: str
    awaited: str
    range_m: float


class Event(NamedTuple):
    time_s: float
    text: str


class TrackSegment(NamedTuple):
    """Consecutive samples of one target, with no loss between them."""

    target_id: int
    samples: np.ndarray


@dataclass(frozen=True)
class FlightLog:
    """Each `time_s` is a recording time. Positions and velocities are east, north, up."""

    tracker: list[TrackerSample]
    drift_causes: list[Event]
    """One for each cause of each drift warning."""
    follower: list[FollowerSample]
    events: list[Event]
    vehicle: np.ndarray
    """Records of `time_s`, `position_m` and `speed_m_s`."""
    target: np.ndarray
    """As `vehicle`."""
    fixes: np.ndarray
    """The target's `time_s`, `stamp_ns` and `coordinates`: longitude, latitude and altitude."""
    commands: np.ndarray
    """Records of `time_s`, `velocity_m_s` and `yaw_rate_rad_s`."""

    @classmethod
    def from_bag(cls, bag: Bag, origin_ns: int = 0, start_s: float = -math.inf) -> FlightLog:
        """Read the messages from `start_s` on. Times are in seconds since `origin_ns`."""
        topics = find_topics(bag)
        rows: dict[str, list[Any]] = defaultdict(list)
        for name, recorded_ns, message in bag.read_messages(topics):
            if (time_s := (recorded_ns - origin_ns) / 1e9) >= start_s:
                rows[topics[name]] += _convert_message(topics[name], time_s, message)
        for series in rows.values():
            series.sort(key=lambda row: row[0])
        return cls(
            tracker=rows["target"],
            drift_causes=rows["drift_warning"],
            follower=rows["status"],
            events=rows["events"],
            vehicle=np.array(rows["vehicle/odometry"], _ODOMETRY_DTYPE),
            target=np.array(rows["target/odometry"], _ODOMETRY_DTYPE),
            fixes=np.array(rows["target/fix"], _FIX_DTYPE),
            commands=np.array(rows["cmd_vel"], _COMMAND_DTYPE),
        )

    @property
    def has_measurements(self) -> bool:
        return bool(self._find_measured_intervals())

    def split_track(self, samples: np.ndarray) -> list[TrackSegment]:
        """Split `target` or `fixes` at each loss, change of target and gap in the recording.

        Samples are dropped unless the tracker measured the target both before and after them.
        """
        times_s, segments, previous_id = samples["time_s"], [], 0
        for target_id, start_s, stop_s in self._find_measured_intervals():
            start_s += _SETTLING_S * (previous_id not in (0, target_id))
            selected = samples[
                times_s.searchsorted(start_s) : times_s.searchsorted(stop_s, "right")
            ]
            pieces = np.split(selected, find_gaps(selected["time_s"]))
            segments += [TrackSegment(target_id, piece) for piece in pieces if len(piece)]
            previous_id = target_id
        return segments

    def _find_measured_intervals(self) -> list[tuple[int, float, float]]:
        """Return the target's id, and the times of the first and the last measurement."""
        intervals: list[tuple[int, float, float]] = []
        current_id, previous_s = None, -math.inf
        for time_s, target_id, state in self.tracker:
            is_measured = state in (State.TRACKING, State.UNCERTAIN)
            if is_measured:
                is_continuous = target_id == current_id and time_s - previous_s <= MAX_GAP_S
                intervals.append(
                    (target_id, intervals.pop()[1] if is_continuous else time_s, time_s)
                )
            current_id, previous_s = target_id if is_measured else None, time_s
        return intervals


def find_topics(bag: Bag) -> dict[str, str]:
    """Return the relative name of each flight topic by its full name; none for several vehicles."""
    node_names = {}
    identifying_types = {"tracker": TRACKER_TOPICS["target"], "follower": FOLLOWER_TOPICS["status"]}
    for node, type_name in identifying_types.items():
        names = [name for name, topic in bag.topics.items() if topic.message_type == type_name]
        if len(names) > 1:
            return {}
        for name in names:
            node_names[node] = node_name = name.rpartition("/")[0]
            node_names["recorder"] = node_name.rpartition("/")[0] + "/recorder"
    return {
        f"{node_name}/{topic}": topic
        for node, node_name in node_names.items()
        for topic, type_name in TOPICS_BY_NODE[node].items()
        if (found := bag.topics.get(f"{node_name}/{topic}")) and found.message_type == type_name
    }


def find_gaps(times_s: np.ndarray) -> np.ndarray:
    """Return the indices of the samples that follow more than `MAX_GAP_S` without one."""
    return np.flatnonzero(np.diff(times_s) > MAX_GAP_S) + 1


def _convert_message(topic: str, time_s: float, message: Any) -> list[Any]:
    """Return the rows of the time series for `topic`."""
    match topic:
        case "target":
            return [TrackerSample(time_s, message.id, list(State)[message.state])]
        case "drift_warning":
            return [Event(time_s, cause) for cause in message.causes]
        case "status":
            fields = message.holding, message.awaited, message.range_m
            return [FollowerSample(time_s, list(Engagement)[message.state], *fields)]
        case "events":
            return [Event(time_s, message.msg)]
        case "cmd_vel":
            return [(time_s, _to_tuple(message.twist.linear), message.twist.angular.z)]
        case "vehicle/odometry" | "target/odometry":
            speed_m_s = math.hypot(*_to_tuple(message.twist.twist.linear))
            return [(time_s, _to_tuple(message.pose.pose.position), speed_m_s)]
        case "target/fix" if message.status.status >= message.status.STATUS_FIX:
            coordinates = message.longitude, message.latitude, message.altitude
            is_valid = abs(message.longitude) <= 180 and abs(message.latitude) <= 90
            return [(time_s, get_stamp_ns(message.header), coordinates)] if is_valid else []
    return []


def _to_tuple(vector: Any) -> tuple[float, float, float]:
    return vector.x, vector.y, vector.z
