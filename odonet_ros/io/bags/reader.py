"""Reading deserialised messages from all storage files of a bag."""

import logging
import shutil
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import zstandard
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from odonet_ros.errors import InputError, summarise_error
from odonet_ros.io.bags import list_storage_files, storage
from odonet_ros.io.bags.temporary_storage import prepare_storage_file
from odonet_ros.io.topics import TRANSPORT_MESSAGE_TYPES
from odonet_ros.limits import MAX_IMAGE_BYTES, check_byte_count
from odonet_ros.resources import get_resource_directory

_log = logging.getLogger(__name__)
_VIDEO_MESSAGE_FIELDS = {
    TRANSPORT_MESSAGE_TYPES["foxglove"]: (
        "builtin_interfaces/Time timestamp, string frame_id, uint8[] data, string format"
    ),
    TRANSPORT_MESSAGE_TYPES["ffmpeg"]: (
        "std_msgs/Header header, int32 width, int32 height, string encoding, uint64 pts, "
        "uint8 flags, bool is_bigendian, uint8[] data"
    ),
}


class Message(NamedTuple):
    topic: str
    recorded_ns: int
    content: Any


def log_skipped_message(topic: str, reason: str) -> None:
    _log.warning("skipping a message on %s: %s", topic, reason)


class Bag:
    """A bag directory or storage file. Its temporary files are removed with this object."""

    def __init__(self, path: Path) -> None:
        self.path, self.files = path, list_storage_files(path)
        temporary_directory = tempfile.mkdtemp(prefix="odonet-bag-")
        weakref.finalize(self, shutil.rmtree, temporary_directory, ignore_errors=True)
        self._readers = self._open_files(temporary_directory)
        self.duration_s = sum(reader.duration_ns for reader in self._readers.values()) / 1e9
        self.topics: dict[str, storage.Topic] = {}
        for reader in self._readers.values():
            for name, topic in reader.topics.items():
                storage.add_topic(self.topics, name, topic)

    def select_topic(self, types: Collection[str], requested: str | None, label: str) -> str:
        """Return the `requested` topic, or else the only non-empty topic of these types.

        `label`, such as "image", describes the types in error messages.
        """
        names = sorted(
            name for name, t in self.topics.items() if t.message_type in types and t.message_count
        )
        if not names:
            raise InputError(f"{self.path} has no {label} topic with messages")
        if requested is None and len(names) == 1:
            return names[0]
        if requested and (absolute := storage.to_absolute_name(requested)) in names:
            return absolute
        found = f"no {label} topic {requested}" if requested else f"{len(names)} {label} topics"
        raise InputError(f"{self.path} has {found}; give --topic, one of {', '.join(names)}")

    def read_messages(
        self, topics: Collection[str], on_error: Callable[[str, str], None] = log_skipped_message
    ) -> Iterator[Message]:
        """Yield messages in recording order. Call `on_error(topic, reason)` for a corrupt one."""
        for file, reader in self._readers.items():
            with storage.wrap_errors(file):
                for name, recorded_ns, data in reader.read_records(topics):
                    try:
                        content = _deserialise_message(data, reader.topics[name])
                    except Exception as error:  # the generated decoders can raise any exception
                        on_error(name, summarise_error(error))
                    else:
                        yield Message(name, recorded_ns, content)

    def _open_files(self, temporary_directory: str) -> dict[Path, storage.Reader]:
        """Open each file. The last of several may be unreadable, as after a power failure."""
        readers: dict[Path, storage.Reader] = {}
        for file in self.files:
            try:
                with storage.wrap_errors(file):
                    directory = Path(tempfile.mkdtemp(dir=temporary_directory))
                    reader = storage.open_reader(prepare_storage_file(file, directory))
            except storage.CorruptBagError as error:
                if not readers or file != self.files[-1]:
                    raise
                _log.warning("ignoring the last file: %s", error)
                break
            readers[file] = reader
            if reader.is_truncated:
                counts = ", ".join(f"{t.message_count} on {n}" for n, t in reader.topics.items())
                _log.warning("%s is truncated; complete messages: %s", file, counts or "none")
        return readers


@cache
def load_ros2_typestore() -> Typestore:
    """Return our message types and the standard ones, whose used fields are stable since Foxy."""
    typestore = _create_typestore(Stores.ROS2_HUMBLE)
    for file in sorted(get_resource_directory("msg").glob("*.msg")):
        typestore.register(get_types_from_msg(file.read_text(), f"odonet_ros/msg/{file.stem}"))
    return typestore


@cache
def _load_ros1_typestore() -> Typestore:
    return _create_typestore(Stores.ROS1_NOETIC)


def _create_typestore(distribution: Stores) -> Typestore:
    typestore = get_typestore(distribution)
    for name, fields in _VIDEO_MESSAGE_FIELDS.items():
        typestore.register(get_types_from_msg(fields.replace(", ", "\n"), name))
    return typestore


def _deserialise_message(data: bytes, topic: storage.Topic) -> Any:
    if topic.is_ros1:
        return _load_ros1_typestore().deserialize_ros1(data, topic.message_type)
    if data[:4] == zstandard.FRAME_HEADER:  # rosbag2's per-message compression
        check_byte_count("a message", zstandard.frame_content_size(data), MAX_IMAGE_BYTES)
        data = zstandard.decompress(data, max_output_size=MAX_IMAGE_BYTES)
    return load_ros2_typestore().deserialize_cdr(data, topic.message_type)
