"""Freed image buffers are returned to the operating system."""

import re
from pathlib import Path

from odonet_ros.ros.heap import release_free_memory


def read_anonymous_memory_mb():
    return int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def test_free_pages_between_live_allocations_are_released():
    buffers = [b"x" * 100_000 for _ in range(400)]  # below glibc's threshold for mmap
    del buffers[::2]
    before_mb = read_anonymous_memory_mb()
    release_free_memory()
    assert before_mb - read_anonymous_memory_mb() > 15
