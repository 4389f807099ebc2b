"""Reading the topics and serialised messages of one storage file."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from mcap.reader import NonSeekingReader, SeekingReader
from mcap.records import Channel, Schema
from rosbags import rosbag1, rosbag2

from odonet_ros import limits
from odonet_ros.errors import InputError, summarise_error


class CorruptBagError(InputError):
    """A storage file cannot be parsed."""


class Topic(NamedTuple):
    message_type: str
    """In ROS 2 notation, such as `sensor_msgs/msg/Image`."""
    is_ros1: bool
    message_count: int


class Record(NamedTuple):
    topic: str
    recorded_ns: int
    data: bytes


class Reader(Protocol):
    """One storage file. Topic names are absolute."""

    topics: dict[str, Topic]
    duration_ns: int
    is_truncated: bool

    def read_records(self, topics: Collection[str]) -> Iterator[Record]: ...


def open_reader(path: Path) -> Reader:
    """Open an uncompressed `.mcap`, `.bag` or `.db3` file."""
    return _McapReader(path) if path.suffix.lower() == ".mcap" else _RosbagsReader(path)


@contextmanager
def wrap_errors(path: Path) -> Iterator[None]:
    """Convert any exception that a library raises while reading `path` to `CorruptBagError`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise CorruptBagError(f"cannot read the bag {path}: {summarise_error(error)}") from None


def add_topic(topics: dict[str, Topic], name: str, topic: Topic) -> None:
    """Insert `topic` into `topics`, summing the message counts if `name` is already present."""
    previous_count = topics[name].message_count if name in topics else 0
    topics[name] = topic._replace(message_count=previous_count + topic.message_count)


def to_absolute_name(topic: str) -> str:
    """Return the topic name with exactly one leading slash."""
    return "/" + topic.lstrip("/")


class _RosbagsReader:
    """A ROS 1 bag or a ROS 2 SQLite file."""

    def __init__(self, path: Path) -> None:
        is_ros1 = path.suffix.lower() == ".bag"
        self._open = partial(rosbag1.Reader if is_ros1 else rosbag2.Reader, path)
        with self._open() as reader:
            self.duration_ns, self.is_truncated = reader.duration, False
            self.topics = {
                to_absolute_name(name): Topic(topic.msgtype or "", is_ros1, topic.msgcount)
                for name, topic in reader.topics.items()
            }

    def read_records(self, topics: Collection[str]) -> Iterator[Record]:
        with self._open() as reader:
            selected = [c for c in reader.connections if to_absolute_name(c.topic) in topics]
            for connection, recorded_ns, data in reader.messages(selected) if selected else ():
                yield Record(to_absolute_name(connection.topic), recorded_ns, data)


class _McapReader:
    """An MCAP file from ROS 1 or ROS 2. A truncated file is read up to its last complete chunk."""

    def __init__(self, path: Path) -> None:
        # Bounding records by the file size guards against a corrupt length field.
        self._path, self._max_record_bytes = path, path.stat().st_size
        self.topics: dict[str, Topic] = {}
        self.duration_ns, self.is_truncated = 0, False
        self._has_index = self._read_summary()
        if not self._has_index:
            times_ns = [record.recorded_ns for record in self._scan_records(add_topics=True)]
            self.duration_ns = times_ns[-1] - times_ns[0] if times_ns else 0

    def read_records(self, topics: Collection[str]) -> Iterator[Record]:
        if not self._has_index:
            yield from (record for record in self._scan_records() if record.topic in topics)
            return
        names = [*topics, *(topic[1:] for topic in topics)]  # a file may store relative names
        with self._path.open("rb") as file:
            for _, channel, message in SeekingReader(file).iter_messages(names):
                yield Record(to_absolute_name(channel.topic), message.log_time, message.data)

    def _read_summary(self) -> bool:
        """Load topics and duration from the summary section. Return False if there is none."""
        with self._path.open("rb") as file:
            reader = SeekingReader(file, record_size_limit=self._max_record_bytes)
            try:
                summary = reader.get_summary()
            except Exception:  # a truncated footer raises many exception types
                return False
        if not summary or not (statistics := summary.statistics) or not summary.chunk_indexes:
            return False
        chunk_bytes = max(chunk.uncompressed_size for chunk in summary.chunk_indexes)
        limits.check_byte_count("a chunk of the bag", chunk_bytes, limits.MAX_IMAGE_BYTES)
        self.duration_ns = statistics.message_end_time - statistics.message_start_time
        for key, channel in summary.channels.items():
            if schema := summary.schemas.get(channel.schema_id):
                self._add_channel(channel, schema, statistics.channel_message_counts.get(key, 0))
        return True

    def _scan_records(self, add_topics: bool = False) -> Iterator[Record]:
        with self._path.open("rb") as file:
            reader = NonSeekingReader(file, record_size_limit=self._max_record_bytes)
            try:
                for schema, channel, message in reader.iter_messages(log_time_order=False):
                    if add_topics and schema:
                        self._add_channel(channel, schema, 1)
                    yield Record(to_absolute_name(channel.topic), message.log_time, message.data)
            except Exception:
                self.is_truncated = True

    def _add_channel(self, channel: Channel, schema: Schema, message_count: int) -> None:
        package, *_, name = schema.name.split("/") if "/" in schema.name else ("", schema.name)
        topic = Topic(f"{package}/msg/{name}", channel.message_encoding == "ros1", message_count)
        add_topic(self.topics, to_absolute_name(channel.topic), topic)
