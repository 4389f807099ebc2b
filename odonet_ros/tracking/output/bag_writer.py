"""Writes the tracker's messages to a ROS 2 bag, without ROS."""

import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from mcap.writer import Writer
from rosbags.interfaces import Nodetype

from odonet_ros.io.bags.reader import load_ros2_typestore
from odonet_ros.io.output_paths import report_write_errors
from odonet_ros.io.source_types import Origin
from odonet_ros.tracking import Estimate
from odonet_ros.tracking.output.message_fields import OUTPUTS, fill_message

_FLUSH_PERIOD_S = 0.5  # each flush ends a chunk, which costs an index entry and compression
_CHUNK_BYTES = 1 << 20
# Upper bounds of MCAP's overhead: for a message, for the index entry of a chunk with up to 90
# topics, and for the schemas, the summary and the header of the open chunk.
_MESSAGE_OVERHEAD_BYTES, _CHUNK_INDEX_BYTES, _FILE_OVERHEAD_BYTES = 64, 1024, 128 << 10


class BagWriter:
    """One MCAP file that embeds the message definitions, so that any viewer can read it.

    A flushed chunk survives a killed process; with `synchronise`, it also survives a power cut.
    """

    def __init__(self, path: Path, synchronise: bool = False) -> None:
        self._path, self._file, self._synchronise = path, path.open("wb"), synchronise
        self._writer = Writer(self._file, chunk_size=sys.maxsize)  # only a flush ends a chunk
        self._writer.start(profile="ros2")
        self._channels: dict[str, int] = {}
        self._chunk_count = self._open_chunk_bytes = self.flushed_bytes = 0
        self._next_flush_s = 0.0

    @property
    def flush_delay_s(self) -> float:
        """The time until `flush_if_due` must be called, if no message is written."""
        return max(self._next_flush_s - time.monotonic(), 0.0)

    def compute_max_file_bytes(self, data: bytes) -> int:
        """Return an upper bound of the file's size, if it is closed after the message `data`."""
        unflushed_bytes = self._open_chunk_bytes + len(data) + _MESSAGE_OVERHEAD_BYTES
        index_bytes = self._chunk_count * _CHUNK_INDEX_BYTES
        return self.flushed_bytes + unflushed_bytes + index_bytes + _FILE_OVERHEAD_BYTES

    def write_message(self, topic: str, type_name: str, recorded_ns: int, data: bytes) -> None:
        """Add a CDR-serialised message, with the log time `recorded_ns`."""
        self._add_message(topic, type_name, recorded_ns, data)
        self.flush_if_due()

    def write_estimate(self, estimate: Estimate, origin: Origin | None) -> None:
        """Add the messages that the node would publish, on the clock of the image's source bag."""
        stamp_ns = round(estimate.stamp * 1e9)
        stamp_ns, frame_id, recorded_ns = origin or Origin(stamp_ns, "camera", stamp_ns)
        seconds, nanoseconds = divmod(stamp_ns, 10**9)
        header = {"stamp": {"sec": seconds, "nanosec": nanoseconds}, "frame_id": frame_id}
        for topic, (name, build_fields) in OUTPUTS.items():
            type_name, fields = f"odonet_ros/msg/{name}", build_fields(estimate)
            message = fill_message(_create_zeros(type_name), {"header": header, **fields})
            data = bytes(load_ros2_typestore().serialize_cdr(message, type_name))
            self._add_message(f"/tracker/{topic}", type_name, recorded_ns, data)
        self.flush_if_due()

    def flush_if_due(self) -> None:
        """Write the open chunk if it is full, or if the flush period has elapsed."""
        if self.flush_delay_s and self._open_chunk_bytes < _CHUNK_BYTES:
            return
        with report_write_errors(self._path):
            self._writer.flush()
            self.flushed_bytes = self._file.tell()
            if self._synchronise:
                os.fsync(self._file.fileno())
        self._chunk_count += self._open_chunk_bytes > 0
        self._open_chunk_bytes = 0
        # The period starts now: otherwise a slow disk would be synchronised after each message.
        self._next_flush_s = time.monotonic() + _FLUSH_PERIOD_S

    def close(self) -> None:
        """Write the index, and close the file."""
        with report_write_errors(self._path), self._file:
            self._writer.finish()
            self.flushed_bytes = self._file.tell()

    def _add_message(self, topic: str, type_name: str, recorded_ns: int, data: bytes) -> None:
        if topic not in self._channels:
            definition, _ = load_ros2_typestore().generate_msgdef(type_name, ros_version=2)
            schema = self._writer.register_schema(type_name, "ros2msg", definition.encode())
            qos = {"offered_qos_profiles": ""}
            self._channels[topic] = self._writer.register_channel(topic, "cdr", schema, qos)
        self._writer.add_message(self._channels[topic], recorded_ns, data, recorded_ns)
        self._open_chunk_bytes += len(data) + _MESSAGE_OVERHEAD_BYTES


def _create_zeros(type_name: str) -> Any:
    """Return a message with every field zero, as rclpy's classes do by default."""

    def create_zero(node: Nodetype, detail: Any) -> Any:
        if node == Nodetype.NAME:
            return _create_zeros(detail)
        if node == Nodetype.BASE:
            return "" if detail[0] == "string" else 0
        return np.zeros(detail[1], detail[0][1][0]) if node == Nodetype.ARRAY else []

    _, fields = load_ros2_typestore().fielddefs[type_name]
    return load_ros2_typestore().types[type_name](
        **{name: create_zero(*field) for name, field in fields}
    )
