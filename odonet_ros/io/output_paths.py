"""Validation of output paths, so that no input is overwritten, and reporting of write errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from odonet_ros.errors import InputError
from odonet_ros.io.annotations import GROUND_TRUTH_PATTERN, find_absence_files
from odonet_ros.io.bags import METADATA_FILE_NAME, list_storage_files
from odonet_ros.io.image_files import list_files, list_frames


def check_output(output: Path, source: Path) -> None:
    """Raise `InputError` if `output` would overwrite a file of `source`, or add one to its bag."""
    resolved = output.resolve()
    if not resolved.parent.is_dir():
        raise InputError(f"cannot write {output}: its directory does not exist")
    if resolved.is_dir():
        raise InputError(f"cannot write {output}: it is a directory")
    if is_same_file(output, source):
        raise InputError(f"output {output} is the source; specify another file")
    directory = source if source.is_dir() else source.resolve().parent
    if source.is_dir() or (directory / METADATA_FILE_NAME).exists():
        adds_file = resolved.suffix.lower() == ".mcap" and is_same_file(resolved.parent, directory)
        if adds_file or any(is_same_file(output, file) for file in _list_inputs(directory)):
            raise InputError(f"output {output} would change the source; use another directory")


def is_same_file(first: Path, second: Path) -> bool:
    """Compare two paths through symbolic and hard links. The files need not exist."""
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` to an `InputError` that names `path`, which a failed write does not."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


def _list_inputs(directory: Path) -> list[Path]:
    files = [file for file in list_files(directory) if GROUND_TRUTH_PATTERN.fullmatch(file.name)]
    files += [file for file, _ in find_absence_files(directory)]
    files += [directory / METADATA_FILE_NAME, *list_storage_files(directory)]
    return files + list_frames(directory)
