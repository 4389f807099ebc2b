"""Diagnosis of an installation. Importing this package requires only the standard library."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from odonet_ros.cli.doctor.checks import CHECKS, Finding

_TIMEOUT_S = 60


def run_checks(model_name: str) -> Iterator[tuple[str, Finding]]:
    """Run all checks concurrently, and yield each one's name and finding in `CHECKS` order."""
    with ThreadPoolExecutor(len(CHECKS)) as pool:
        findings = pool.map(lambda check_name: _run_in_subprocess(check_name, model_name), CHECKS)
        yield from zip(CHECKS, findings, strict=True)


def _run_in_subprocess(check_name: str, model_name: str) -> Finding:
    """Run one check offline in its own process: an incompatible library can crash on import."""
    command = [sys.executable, "-m", __name__, check_name, model_name]
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}
    try:
        result = subprocess.run(command, capture_output=True, env=environment, timeout=_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        cause = f"it timed out after {_TIMEOUT_S} s"
    else:
        if result.returncode == 0:
            return Finding(*json.loads(result.stdout.splitlines()[-1]))
        error_lines = result.stderr.decode(errors="replace").strip().splitlines()
        cause = error_lines[-1] if error_lines else f"it crashed with status {result.returncode}"
    remedy = "resolve any problem under 'libraries' first, or reinstall this component"
    return Finding("problem", f"cannot be checked: {cause}", remedy)
