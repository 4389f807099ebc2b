"""The only import of ONNX Runtime, deferred until first use and guarded against an abort.

On Arm, releases before 1.27 index a per-core vector by Linux CPU id. While a core is offline, as in
a Jetson's low-power modes, the index is out of range and the process aborts without an exception.
"""

import platform
from contextlib import suppress
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from odonet_ros.runtime.backend import BackendUnavailableError

_CPU_DIRECTORY = Path("/sys/devices/system/cpu")
_FIRST_FIXED_VERSION = (1, 27)


def import_onnxruntime(submodule: str = "") -> Any:
    """Return the module. Raise `BackendUnavailableError` if importing it could abort."""
    if platform.machine() == "aarch64" and _get_installed_version() < _FIRST_FIXED_VERSION:
        _require_all_cores_online()
    import onnxruntime

    return import_module(f"onnxruntime.{submodule}") if submodule else onnxruntime


def _get_installed_version() -> tuple[int, ...]:
    """Return (major, minor), or (0, 0) for a build without package metadata."""
    for distribution in ("onnxruntime", "onnxruntime-gpu"):
        with suppress(metadata.PackageNotFoundError):
            return tuple(map(int, metadata.version(distribution).split(".")[:2]))
    return (0, 0)


def _require_all_cores_online() -> None:
    try:
        online, present = (
            (_CPU_DIRECTORY / name).read_text().strip() for name in ("online", "present")
        )
    except OSError:
        return
    if online != present:
        raise BackendUnavailableError(
            f"ONNX Runtime before 1.27 aborts while CPU cores are offline (online: {online}, "
            f"present: {present}); run 'odonet export' in a power mode with all cores online "
            "(nvpmodel), after which TensorRT starts in any mode"
        )
