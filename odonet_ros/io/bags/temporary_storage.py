"""Temporary copies of storage files that cannot be read in place. The bag is never modified."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import zstandard

from odonet_ros import limits
from odonet_ros.errors import InputError

_BLOCK_BYTES = 16 << 20


def prepare_storage_file(file: Path, temporary_directory: Path) -> Path:
    """Return a readable path: `file` itself, or a copy or link in `temporary_directory`."""
    name = file.name.lower()
    destination = temporary_directory / f"storage{Path(name.removesuffix('.zstd')).suffix}"
    journal = file.with_name(f"{file.name}-wal")
    if name.endswith(".zstd"):
        _decompress_file(file, destination)
    elif not name.endswith(".db3"):
        return file
    elif journal.exists() and journal.stat().st_size:
        _apply_journal(file, journal, destination)
    else:
        destination.symlink_to(file.resolve())  # rosbags does not escape # and % in its SQLite URI
    return destination


def _decompress_file(file: Path, destination: Path) -> None:
    with file.open("rb") as compressed, destination.open("wb") as output:
        _check_disk_space(file, zstandard.frame_content_size(compressed.peek()), destination.parent)
        reader = zstandard.ZstdDecompressor().stream_reader(compressed, read_across_frames=True)
        while block := reader.read(_BLOCK_BYTES):
            _check_disk_space(file, len(block), destination.parent)
            output.write(block)


def _apply_journal(file: Path, journal: Path, destination: Path) -> None:
    """A recorder that crashed leaves its last messages in SQLite's write-ahead log."""
    _check_disk_space(file, file.stat().st_size + 2 * journal.stat().st_size, destination.parent)
    shutil.copyfile(file, destination)
    shutil.copyfile(journal, f"{destination}-wal")
    with closing(sqlite3.connect(destination)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _check_disk_space(file: Path, required_bytes: int, directory: Path) -> None:
    if required_bytes > shutil.disk_usage(directory).free - limits.MIN_FREE_DISK_BYTES:
        raise InputError(f"not enough disk space to unpack {file}; set TMPDIR to a larger disk")
