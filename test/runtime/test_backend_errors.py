"""A fault of the back end is reported as such, and never as invalid input."""

import numpy as np
import pytest

from odonet_ros.errors import BackendError, InputError
from odonet_ros.runtime import factory
from odonet_ros.runtime.onnxruntime_backend import CpuBackend

pytestmark = pytest.mark.usefixtures("tracker")  # builds the engine cache


def raise_engine_error(*_):
    raise RuntimeError("out of memory\nsecond line")


def test_inference_failure_raises_backend_error_with_its_cause(tracker, flight, monkeypatch):
    images, boxes = flight
    tracker.start(images[0], boxes[0])
    monkeypatch.setattr(CpuBackend, "run_step", raise_engine_error)
    with pytest.raises(BackendError, match=r"the back end failed: out of memory$") as raised:
        tracker.update(images[1])
    assert not isinstance(raised.value, InputError)
    assert "second line" in str(raised.value.__cause__)


def test_non_finite_first_template_raises_backend_error(tracker, flight, monkeypatch):
    original_run = CpuBackend.run_step

    def return_nan(*arguments):
        return {name: array * np.nan for name, array in original_run(*arguments).items()}

    monkeypatch.setattr(CpuBackend, "run_step", return_nan)
    with pytest.raises(BackendError, match="non-finite template"):
        tracker.start(flight[0][0], flight[1][0])


@pytest.mark.parametrize("command", ["track", "eval"])
@pytest.mark.parametrize(("owner", "function"), [(CpuBackend, "run_step"), (factory, "open_cpu")])
def test_commands_exit_with_status_3(
    odonet, sequence, tmp_path, monkeypatch, command, owner, function
):
    monkeypatch.setattr(owner, function, raise_engine_error)
    options = "--box", "100,100,40,40", "--backend", "cpu", "--out", tmp_path / "output.txt"
    status, _, errors = odonet(command, sequence, *options)
    assert status == 3
    assert errors.splitlines()[-1].endswith(": out of memory")


def test_unsupported_precision_is_invalid_input(odonet):
    assert odonet("export", "--backend", "cpu", "--precision", "fp16")[0] == 2
