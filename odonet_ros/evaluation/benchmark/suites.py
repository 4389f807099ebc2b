"""The benchmark suites that need no ROS."""

import copy
import logging
import os
import platform
import re
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

import cv2

from odonet_ros.errors import BackendError, InputError
from odonet_ros.evaluation.benchmark.clips import ENCODINGS, SIZES, VideoClip
from odonet_ros.evaluation.benchmark.timing import BenchmarkCase, Row, time_interleaved
from odonet_ros.evaluation.tracker_adapters import OPENCV_TRACKERS, OdonetAdapter, OpenCvAdapter
from odonet_ros.runtime.cuda import machine_has_cuda
from odonet_ros.tracking import Tracker
from odonet_ros.tracking.settings import resolve_settings

_log = logging.getLogger(__name__)
_EAGER_FRAMES = 11  # of each clip; eager torch is slow, and its time is independent of the image
# The child reads its own peak memory, because the value that its parent can query includes the
# parent's.
_COMMAND = """import sys
from odonet_ros.cli.__main__ import main
status = main(sys.argv[1:])
print(open("/proc/self/status").read())
sys.exit(status)"""


def describe_hardware() -> dict[str, str | int]:
    """Return the processor and the software versions that the times depend on."""
    cpu_info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = re.search(r"model name\s*: (.*)", cpu_info)
    return {
        "processor": name[1] if name else platform.processor(),
        "cores": os.cpu_count() or 0,
        "system": platform.platform(),
        "python": platform.python_version(),
        "opencv": cv2.__version__,
    }


def time_trackers(
    models: Sequence[str], clips: Sequence[VideoClip], peer_directory: Path | None, threads: int
) -> tuple[dict[str, Row], dict[str, str]]:
    """Time each model on each back end, and the peers. Also return each row's engine."""
    full, cases = [clip.encode_images() for clip in clips], {}
    short = [clip.encode_images(frame_count=_EAGER_FRAMES) for clip in clips]
    for model in models:
        for name, tracker in _create_variants(model, threads):
            inputs = short if name.endswith("eager") else full
            cases[name] = BenchmarkCase(OdonetAdapter(tracker), inputs)
    for name in OPENCV_TRACKERS if peer_directory else ("csrt",):
        try:
            cases[name] = BenchmarkCase(OpenCvAdapter(name, peer_directory), full)
        except InputError as error:  # a distribution's OpenCV has few of the peers
            _log.warning("skipping %s: %s", name, error)
    return time_interleaved(cases), {name: case.adapter.description for name, case in cases.items()}


def time_inputs(model: str, clip: VideoClip, threads: int) -> dict[str, Row]:
    """Time each resolution and encoding while tracking, and each resolution while searching."""
    tracker, cases = Tracker(model, threads=threads), {}
    for label, size in SIZES.items():
        resized = clip.resize_images(size)
        inputs = {encoding: resized.encode_images(encoding) for encoding in ENCODINGS}
        inputs["searching"] = resized.remove_target().encode_images()
        for name, encoded in inputs.items():
            adapter = OdonetAdapter(copy.copy(tracker))
            cases[f"{label} {name}"] = BenchmarkCase(adapter, [encoded], name == "searching")
    return time_interleaved(cases)


def time_command_line(model: str, clip: VideoClip, threads: int) -> Row:
    """Time `odonet track` on JPEG files, in a new process with a warm cache."""
    Tracker(model, threads=threads)
    with tempfile.TemporaryDirectory() as directory:
        for index, image in enumerate(clip.images):
            cv2.imwrite(f"{directory}/{index}.jpg", image)
        command = [sys.executable, "-c", _COMMAND, "track", directory, "--box", str(clip.box)]
        command += ["--model", model, "--threads", str(threads)]
        start_s = time.monotonic()
        with Popen(command, text=True, stdout=PIPE, stderr=DEVNULL) as process:
            lines = [(time.monotonic() - start_s, line) for line in process.stdout or ()]
    peak_kib = re.search(r"VmHWM:\s*(\d+)", "".join(line for _, line in lines))
    if process.returncode or not peak_kib:
        raise InputError(f"odonet track failed with model {model}: status {process.returncode}")
    first_s, last_s = lines[1][0], lines[len(clip.images) - 1][0]  # line 0 is the initial box
    return {
        "first_box_s": first_s,
        "mean_ms": (last_s - first_s) * 1000 / (len(clip.images) - 2),
        "peak_mb": int(peak_kib[1]) * 1024 / 1e6,
    }


def _create_variants(model: str, threads: int) -> Iterator[tuple[str, Tracker]]:
    default = Tracker(model, threads=threads)
    name = default.model.name
    yield name, default
    for label, preset, changes in (("fast", "fast", {}), ("no CARE", "default", {"care": False})):
        variant = copy.copy(default)  # it shares the engine
        variant.settings = resolve_settings(default.model, preset, changes)
        yield f"{name} {label}", variant
    gpu_variants = [("tensorrt", "auto"), ("torch", "auto"), ("cpu", "auto")]
    for backend, precision in gpu_variants if machine_has_cuda() else [("cpu", "fp32")]:
        try:
            variant = Tracker(model, backend, precision=precision, threads=threads)
        except (BackendError, InputError) as error:
            _log.warning("skipping %s: %s", backend, error)
        else:
            yield f"{name} {backend} {precision}".removesuffix(" auto"), variant
    try:
        from odonet_ros.evaluation.benchmark.baseline import EagerBaselineBackend
    except ImportError:
        _log.warning("skipping the eager baseline, which requires torch")
        return
    eager = copy.copy(default)
    eager.backend = EagerBaselineBackend(default.model, threads)
    eager.settings = resolve_settings(default.model, "default", {"care": False})
    yield f"{name} eager", eager
