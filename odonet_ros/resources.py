"""Locating the data files that are distributed with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parent


def get_resource_directory(name: str) -> Path:
    """Return directory `name`: inside the package if installed, beside it in a checkout."""
    return _PACKAGE / name if (_PACKAGE / name).is_dir() else _PACKAGE.parent / name
