"""Execution of evaluation jobs in this process, a process pool or a Dask cluster, with a cache."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import joblib

from odonet_ros.errors import InputError, summarise_error
from odonet_ros.evaluation.run_recorder import RunRecorder
from odonet_ros.evaluation.runs import Run
from odonet_ros.evaluation.scenarios import Playback, Scenario
from odonet_ros.evaluation.sequences import Sequence
from odonet_ros.evaluation.tracker_adapters import TrackerAdapter
from odonet_ros.evaluation.tracker_config import TrackerConfig
from odonet_ros.geometry import Box
from odonet_ros.io.sources import silence_opencv
from odonet_ros.network.artifacts.cache import compute_sha256

PACKAGE_DIRECTORY = Path(__file__).parents[1]
_adapter_cache = threading.local()


class Job(NamedTuple):
    """One tracker on one sequence in one scenario."""

    tracker: TrackerConfig
    sequence: Sequence
    scenario: Scenario = Playback()


@dataclass(frozen=True)
class Runner:
    """Runs the jobs that have no run in `cache_directory`, and stores their runs there."""

    cache_directory: Path
    process_count: int = 1
    """-1 is one per core."""
    scheduler: str | None = None
    """The address of a Dask scheduler, which replaces the local processes."""

    def iter_results(self, jobs: list[Job]) -> Iterator[tuple[Job, Run | str]]:
        """Yield each job in order of completion, with its run or an error message."""
        vars(_adapter_cache).clear()  # model files may have changed since the previous call
        fingerprints = {job.tracker: get_adapter(job.tracker).fingerprint for job in jobs}
        pending = []
        for job in jobs:
            path = self.cache_directory / f"{_get_cache_key(job, fingerprints[job.tracker])}.npz"
            if run := Run.load_npz(path):
                yield job, run
            else:
                pending.append((job, path))
        with ExitStack() as stack:
            if self.scheduler:
                from distributed import Client

                stack.enter_context(Client(self.scheduler, timeout=10))
                stack.enter_context(joblib.parallel_config("dask"))
            worker_count = -1 if self.scheduler else self.process_count
            parallel = joblib.Parallel(worker_count, return_as="generator_unordered", batch_size=1)
            tasks = (
                joblib.delayed(_try_job)(index, job, fingerprints[job.tracker], worker_count != 1)
                for index, (job, _) in enumerate(pending)
            )
            for index, result in parallel(tasks):
                job, path = pending[index]
                if isinstance(result, Run):
                    result.save_npz(path)
                yield job, result


def get_adapter(config: TrackerConfig) -> TrackerAdapter:
    """Return this thread's adapter for `config`, creating it on first use."""
    adapters: dict[TrackerConfig, TrackerAdapter] = vars(_adapter_cache).setdefault("adapters", {})
    if config not in adapters:
        adapters[config] = config.create_adapter()
    return adapters[config]


def run_job(job: Job) -> Run:
    """Initialise the tracker on the first sample's ground truth, and track without resets."""
    adapter, recorder = get_adapter(job.tracker), RunRecorder()
    for index, sample in enumerate(job.scenario.generate_samples(job.sequence)):
        if index:
            estimate = adapter.update(sample.image)
        else:
            estimate = adapter.start(sample.image, Box(*sample.ground_truth.tolist()))
        recorder.record_frame(estimate, sample)
    return recorder.build_run()


@cache
def compute_code_digest(package_directory: Path = PACKAGE_DIRECTORY) -> str:
    """Hash the relative path and the content of every module in the package."""
    paths = sorted(package_directory.rglob("*.py"))
    modules = [
        (path.relative_to(package_directory).as_posix(), compute_sha256(path)) for path in paths
    ]
    return hashlib.sha256(repr(modules).encode()).hexdigest()


def _try_job(index: int, job: Job, fingerprint: str, is_worker: bool) -> tuple[int, Run | str]:
    if is_worker:
        cv2.setNumThreads(1)
        silence_opencv()
    try:
        if get_adapter(job.tracker).fingerprint != fingerprint:
            vars(_adapter_cache).clear()  # a long-lived cluster worker may hold a stale model
        if get_adapter(job.tracker).fingerprint != fingerprint:
            return index, f"a worker's model or engine for {job.tracker.name} is not the client's"
        return index, run_job(job)
    except (InputError, OSError, cv2.error) as error:
        return index, summarise_error(error)


def _get_cache_key(job: Job, fingerprint: str) -> str:
    try:
        stats = [(s.st_size, s.st_mtime_ns) for s in map(Path.stat, job.sequence.list_files())]
    except OSError:
        stats = []  # running the job reports the missing file
    fields = fingerprint, job.sequence, job.scenario, stats, compute_code_digest(), cv2.__version__
    return hashlib.sha256(repr(fields).encode()).hexdigest()[:24]
