"""Target ids that a tracker node does not reuse, even after a restart."""

import logging
import secrets
from urllib.parse import quote

from odonet_ros.network.artifacts import get_cache_directory, write_atomically

_log = logging.getLogger(__name__)
_MAX_ID = 2**32 - 1  # the messages' field is a uint32, in which 0 means idle


class TargetIdCounter:
    """Counts from 1 in a cache file for each node name.

    Subscribers detect a change of target only by its id, so a reused id would make the follower
    adopt another object. If the file is unusable, counting continues from a random value.
    """

    def __init__(self, node_name: str) -> None:
        self._file_name = quote(node_name, safe="")
        self._last_id = 0
        self._is_persistent = True

    def allocate_id(self) -> int:
        if self._is_persistent:
            try:
                self._last_id = self._increment_stored_id()
                return self._last_id
            except OSError as error:
                _log.warning("target ids continue from a random value: %s", error)
                self._is_persistent, self._last_id = False, secrets.randbelow(_MAX_ID)
        self._last_id = self._last_id % _MAX_ID + 1
        return self._last_id

    def _increment_stored_id(self) -> int:
        path = get_cache_directory() / "target-ids" / self._file_name
        try:
            stored_id = int(path.read_text())
        except FileNotFoundError:
            stored_id = 0
        except ValueError:  # truncated by a power loss, for example
            stored_id = secrets.randbelow(_MAX_ID)
        target_id = max(stored_id, self._last_id) % _MAX_ID + 1
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(f"{target_id}\n")
        return target_id
