"""What this machine's CPU offers."""

import os
import platform
import sys
from pathlib import Path


def count_usable_cores() -> int:
    """Return the number of logical cores on which this process may run."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def has_vnni() -> bool:
    """Return whether the CPU has x86's int8 dot product instructions. False outside Linux."""
    cpuinfo = Path("/proc/cpuinfo")
    return cpuinfo.exists() and "vnni" in cpuinfo.read_text()


def is_x86() -> bool:
    """Return whether the CPU is a 64-bit Intel or AMD one."""
    return platform.machine().lower() in ("x86_64", "amd64")
