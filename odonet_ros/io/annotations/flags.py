"""GOT-10k's and LaSOT's per-frame flag files."""

from pathlib import Path

import numpy as np

from odonet_ros.io.annotations.table import read_rows

# The flag value that marks the target as absent.
_ABSENCE_FILES = {
    "absence.label": True,
    "cover.label": False,
    "full_occlusion.txt": True,
    "out_of_view.txt": True,
}


def find_absence_files(directory: Path) -> tuple[tuple[Path, bool], ...]:
    """Return each per-frame flag file in `directory`, with the flag value that means absent."""
    candidates = ((directory / name, value) for name, value in _ABSENCE_FILES.items())
    return tuple((path, value) for path, value in candidates if path.exists())


def read_flags(path: Path) -> np.ndarray:
    """Return an `(N,)` array that is true for each non-zero number in the file."""
    return np.array([value != 0 for row in read_rows(path) for value in row], bool)
