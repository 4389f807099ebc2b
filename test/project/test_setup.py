"""Interpreter discovery, the lock file and CI's policy on skipped tests."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def find_python(tmp_path):
    """Run the script for Python 3.99, with a broken shim first on PATH and a failing download."""
    write_script(tmp_path / "scripts/uv", "exit 1")
    write_script(tmp_path / "bin/python3.99", "echo 'version not installed' >&2; exit 127")
    shutil.copy(ROOT / "scripts/find-python", tmp_path / "scripts")
    for program in ("bash", "dirname", "mkdir", "cp"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    return lambda: subprocess.run(
        [tmp_path / "scripts/find-python", "3.99"],
        env={"PATH": str(tmp_path / "bin"), "HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )


def test_missing_interpreter_gives_one_error_line_with_the_remedy(find_python):
    result = find_python()
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (2, "")
    assert line.startswith("error: install Python 3.99")


def test_interpreter_that_is_not_on_path_is_found_in_pyenv(find_python, tmp_path):
    interpreter = tmp_path / ".pyenv/versions/3.99.1/bin/python3"
    write_script(interpreter, 'echo "$0"')
    assert find_python().stdout == f"{interpreter}\n"


def test_missing_interpreter_is_installed_with_conda(find_python, tmp_path):
    write_script(tmp_path / "python3", 'echo "$0"')
    write_script(tmp_path / "bin/micromamba", 'mkdir -p "$4/bin" && cp "$HOME/python3" "$4/bin"')
    assert find_python().stdout == f"{tmp_path}/.tools/python3.99/conda/bin/python3\n"


def test_package_supports_the_development_interpreter():
    supported = re.search(r'requires-python = "(.*?)"', (ROOT / "pyproject.toml").read_text())[1]
    assert (ROOT / ".python-version").read_text().strip() in SpecifierSet(supported)


def read_requirements(path):
    lines = (line.partition("#")[0].strip() for line in path.read_text().splitlines())
    return [Requirement(line) for line in lines if line and not line.startswith("-r ")]


@pytest.mark.parametrize("python_version", ["3.10", "3.14"])
def test_lock_file_pins_every_requirement(python_version):
    environment = {
        "python_version": python_version,
        "python_full_version": f"{python_version}.0",
        "platform_machine": "x86_64",
    }

    def read_applicable_requirements(path):
        requirements = read_requirements(path)
        return [
            item for item in requirements if not item.marker or item.marker.evaluate(environment)
        ]

    locked_versions = {}
    for requirement in read_applicable_requirements(ROOT / "requirements/lock.txt"):
        (pin,) = requirement.specifier  # which a URL or a path would not have
        locked_versions[canonicalize_name(requirement.name)] = pin.version
    for path in ROOT.glob("requirements/*.txt"):
        for requirement in read_applicable_requirements(path):
            version = locked_versions.get(canonicalize_name(requirement.name))
            assert version is not None, f"{requirement} is not locked; run make lock"
            assert version in requirement.specifier, f"{requirement} is locked at {version}"


def test_skip_policy_fails_only_unexpected_skips(tmp_path):
    shutil.copy(ROOT / "test/skip_policy.py", tmp_path)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('missing_module')")
    (tmp_path / "test_functions.py").write_text(
        "import pytest\n"
        "def test_expected(): pytest.skip('set ODONET_ARDUPILOT_SITL')\n"
        "def test_unexpected(): pytest.skip('needs a browser')\n"
        "@pytest.mark.skip(reason='flaky')\n"
        "def test_marked(): pass\n"
    )
    command = [sys.executable, "-m", "pytest", "-pskip_policy", "--continue-on-collection-errors"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 failed, 1 skipped, 2 errors" in result.stdout
    assert result.stdout.count("not in EXPECTED_SKIP_REASONS") >= 3
