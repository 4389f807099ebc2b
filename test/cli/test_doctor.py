"""`odonet doctor` reports each defect of an installation with its remedy."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from odonet_ros.cli.doctor import _run_in_subprocess, checks
from odonet_ros.ros.transport import CYCLONE_CONFIGURATION


def run_odonet(*arguments, **environment):
    command = [sys.executable, "-m", "odonet_ros.cli", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def parse_severities(report):
    """Return each check's severity by its name."""
    labels = [line.partition(":")[0] for line in report.splitlines() if not line.startswith(" ")]
    return {label[8:]: label[:8].strip() for label in labels}


def test_all_checks_run_on_a_valid_installation(odonet, tracker):
    status, report, errors = odonet("doctor")
    severities = parse_severities(report)
    assert (errors, list(severities)) == ("", list(checks.CHECKS))
    assert status == ("problem" in severities.values())  # /dev/shm may be too small on this machine
    assert "cannot be checked" not in report
    assert severities["libraries"] == severities["model"] == "ok"


def test_missing_and_crashing_libraries_get_a_remedy_and_no_traceback(tmp_path):
    (tmp_path / "numpy.py").write_text("raise ModuleNotFoundError('no numpy', name='numpy')")
    (tmp_path / "rclpy.py").write_text("import os; os._exit(139)")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    result = run_odonet("doctor", PYTHONPATH=path)
    assert (result.returncode, result.stderr) == (1, "")
    assert list(parse_severities(result.stdout)) == list(checks.CHECKS)
    assert "pip install -r requirements/core.txt" in result.stdout
    assert "ROS: cannot be checked: it crashed" in result.stdout
    result = run_odonet("track", "--help", PYTHONPATH=path)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "odonet doctor" in result.stderr


def test_missing_base_weights_are_reported_and_not_downloaded(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.delenv("ODONET_BASE_WEIGHTS", raising=False)
    severity, message, remedy = _run_in_subprocess("model", "")
    assert severity == "problem"
    assert "not on this machine" in message
    assert "odonet export" in remedy
    assert not list(tmp_path.rglob("*.safetensors"))


def test_engine_cache_is_reported_as_built_empty_or_unwritable(tracker, tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "_has_cuda", lambda: False)
    assert checks.check_engine_cache("").severity == "ok"
    monkeypatch.setenv("ODONET_CACHE", str(tmp_path / "cache/nested"))
    assert checks.check_engine_cache("").remedy == "odonet export"
    (tmp_path / "cache").touch()
    assert "is not writable" in checks.check_engine_cache("").message


def test_nvidia_gpu_that_cuda_cannot_access_is_a_problem(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "_has_cuda", lambda: False)
    monkeypatch.setattr(checks, "_NVIDIA_MARKER_FILES", [tmp_path])
    assert "--runtime nvidia" in checks.check_gpu("").remedy


@pytest.mark.parametrize(
    ("bindings", "version", "remedy"),
    [(None, "10.3.0", "cuda-bindings"), (..., None, "nvidia-jetpack"), (..., "8.6.2", "6.1")],
)
def test_each_missing_tensorrt_component_has_a_remedy(monkeypatch, bindings, version, remedy):
    monkeypatch.setattr(checks, "_has_cuda", lambda: True)
    monkeypatch.setitem(sys.modules, "cuda.bindings.runtime", bindings and SimpleNamespace())
    monkeypatch.setitem(sys.modules, "tensorrt", version and SimpleNamespace(__version__=version))
    finding = checks.check_tensorrt("")
    assert (finding.severity, remedy in finding.remedy) == ("problem", True)


def test_missing_dla_compiler_names_its_package(monkeypatch):
    import_error = "cannot import tensorrt: libnvdla_compiler.so: cannot open shared object file"
    monkeypatch.setattr(checks, "_has_cuda", lambda: True)
    monkeypatch.setattr(checks, "_get_import_error", {"tensorrt": import_error}.get)
    assert "nvidia-l4t-dla-compiler" in checks.check_tensorrt("").remedy


@pytest.fixture
def check_transport(tmp_path, monkeypatch):
    """Run the check with the given `net.core.rmem_max` and only the given variables."""

    def run_check(buffer_limit, **environment):
        (tmp_path / "rmem_max").write_text(f"{buffer_limit}\n")
        with monkeypatch.context() as patch:
            patch.setattr(checks, "_RECEIVE_BUFFER_LIMIT", tmp_path / "rmem_max")
            patch.setattr(checks, "_SHARED_MEMORY", tmp_path)
            patch.setattr(checks, "find_spec", lambda _: True)
            patch.setattr(os, "environ", environment)
            return checks.check_transport("")

    return run_check


@pytest.mark.parametrize(
    ("distro", "profile", "buffer_limit", "severity", "remedy"),
    [
        ("humble", "", 1 << 22, "note", "export FASTRTPS_DEFAULT"),
        ("kilted", "", 1 << 22, "note", "export FASTDDS_DEFAULT"),
        ("jazzy", "none.xml", 1 << 22, "problem", "export FASTRTPS_DEFAULT"),
        ("jazzy", __file__, 212_992, "note", "sysctl net.core.rmem_max"),
        ("jazzy", __file__, 1 << 22, "ok", ""),
    ],
)
def test_fast_dds_requires_a_profile_and_a_receive_buffer(
    check_transport, distro, profile, buffer_limit, severity, remedy
):
    environment = {"ROS_DISTRO": distro, "FASTRTPS_DEFAULT_PROFILES_FILE": profile}
    finding = check_transport(buffer_limit, **environment)
    assert (finding.severity, remedy in finding.remedy) == (severity, True)


def test_network_profile_with_localhost_only_is_a_problem(check_transport):
    profile = str(Path(__file__).parents[2] / "config/fastdds-large-images.xml")
    finding = check_transport(
        1 << 22, ROS_DISTRO="humble", ROS_LOCALHOST_ONLY="1", FASTRTPS_DEFAULT_PROFILES_FILE=profile
    )
    assert finding.severity == "problem"
    assert finding.remedy.endswith("fastdds-large-images-localhost.xml")


@pytest.mark.parametrize(
    ("uri", "buffer_limit", "severity", "remedy"),
    [
        ("", 1 << 30, "note", "export CYCLONEDDS_URI"),
        (CYCLONE_CONFIGURATION.replace("10MB", "2048 KiB"), 1 << 30, "note", "CYCLONEDDS_URI"),
        (f"<!-- {CYCLONE_CONFIGURATION} -->", 1 << 30, "note", "export CYCLONEDDS_URI"),
        (CYCLONE_CONFIGURATION, 1 << 22, "note", "rmem_max=10485760"),
        (CYCLONE_CONFIGURATION, 10 << 20, "ok", ""),
        ("file://cyclone.xml,<General/>", 10 << 20, "ok", ""),
        ("missing.xml", 10 << 20, "problem", "unset"),
    ],
)
def test_cyclone_dds_requires_its_own_buffer_setting(
    check_transport, tmp_path, monkeypatch, uri, buffer_limit, severity, remedy
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cyclone.xml").write_text(CYCLONE_CONFIGURATION)
    environment = {"RMW_IMPLEMENTATION": "rmw_cyclonedds_cpp", "CYCLONEDDS_URI": uri}
    finding = check_transport(buffer_limit, **environment)
    assert (finding.severity, remedy in finding.remedy) == (severity, True)


def test_other_middleware_is_reported_as_not_checked(check_transport):
    finding = check_transport(1 << 30, RMW_IMPLEMENTATION="rmw_zenoh_cpp")
    assert finding[:2] == ("note", "rmw_zenoh_cpp is not checked")
