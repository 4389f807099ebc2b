"""ONNX Runtime before 1.27 aborts on Arm while a core is offline, so it must not be imported."""

import subprocess
import sys

import pytest

from odonet_ros.cli.doctor import checks
from odonet_ros.runtime import onnxruntime_loader
from odonet_ros.runtime.backend import BackendUnavailableError


@pytest.fixture
def simulate_board(tmp_path, monkeypatch):
    def configure_board(machine, version, online_cores):
        (tmp_path / "present").write_text("0-7\n")
        (tmp_path / "online").write_text(f"{online_cores}\n")
        monkeypatch.setattr(onnxruntime_loader, "_CPU_DIRECTORY", tmp_path)
        monkeypatch.setattr(onnxruntime_loader.platform, "machine", lambda: machine)
        monkeypatch.setattr(onnxruntime_loader.metadata, "version", lambda _: version)

    return configure_board


@pytest.mark.parametrize(
    "board",
    [("aarch64", "1.23.2", "0-7"), ("aarch64", "1.27.0", "0-3"), ("x86_64", "1.23.2", "0-3")],
)
def test_unaffected_boards_import_onnxruntime(simulate_board, board):
    simulate_board(*board)
    assert onnxruntime_loader.import_onnxruntime().__name__ == "onnxruntime"


def test_offline_cores_give_an_error_with_the_remedy_before_the_import(
    simulate_board, odonet, monkeypatch
):
    simulate_board("aarch64", "1.23.2", "0-3")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)  # an import would raise ImportError
    with pytest.raises(BackendUnavailableError, match="online: 0-3, present: 0-7"):
        onnxruntime_loader.import_onnxruntime()
    status, _, errors = odonet("export", "--backend", "cpu")
    assert (status, "all cores online" in errors) == (2, True)
    monkeypatch.setattr(checks, "_has_cuda", lambda: False)
    finding = checks.check_libraries("")
    assert (finding.severity, "all cores online" in finding.remedy) == ("problem", True)


def test_tracker_and_tensorrt_backend_modules_do_not_import_onnxruntime():
    program = (
        "import sys, odonet_ros.tracking, odonet_ros.runtime.tensorrt_backend;"
        "assert 'onnxruntime' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
