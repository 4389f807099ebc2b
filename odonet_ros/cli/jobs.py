"""Execution of evaluation jobs with a progress bar. Imported lazily: it needs the `eval` extra."""

from collections.abc import Iterable

from odonet_ros.cli.terminal import create_progress_bar
from odonet_ros.errors import InputError
from odonet_ros.evaluation.runner import Job, Runner
from odonet_ros.evaluation.runs import Run


def run_jobs(runner: Runner, jobs: Iterable[Job]) -> tuple[dict[Job, Run], dict[Job, str]]:
    """Return the runs of the successful jobs and the errors of the others, in job order."""
    jobs, results = list(jobs), {}
    with create_progress_bar() as progress:
        task = progress.add_task("", total=len(jobs))
        for job, result in runner.iter_results(jobs):
            results[job] = result
            progress.update(task, advance=1, description=job.sequence.name)
    runs = {job: run for job in jobs if isinstance(run := results[job], Run)}
    return runs, {job: error for job in jobs if isinstance(error := results[job], str)}


def run_jobs_or_raise(runner: Runner, jobs: Iterable[Job]) -> dict[Job, Run]:
    """Run all jobs; then raise `InputError` for the first that failed, if any."""
    runs, errors = run_jobs(runner, jobs)
    if errors:
        raise InputError(next(iter(errors.values())))
    return runs
