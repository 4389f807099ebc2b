"""The cache directory, the integrity of its entries, and what a killed build leaves."""

import os
import pwd
import subprocess
import sys

import huggingface_hub.constants  # it reads the environment once, so before a test changes it
import pytest

from odonet_ros.cli.doctor import checks
from odonet_ros.errors import InputError
from odonet_ros.network.artifacts import SAM_TINY, get_cache_directory, write_atomically
from odonet_ros.runtime.engine_cache import load_or_build

KILLED_WRITER = """
import os, pathlib, sys
from odonet_ros.network.artifacts import write_atomically
with write_atomically(pathlib.Path(sys.argv[1])) as path:
    path.write_text("partial")
    os.kill(os.getpid(), 9)
"""


def load_engine(entry):
    return load_or_build(
        entry,
        build=lambda directory: (directory / "a.onnx").write_bytes(b"weights"),
        load=lambda directory: (directory / "a.onnx").read_bytes(),
    )


@pytest.mark.parametrize(
    "corrupt_entry",
    [
        lambda entry: (entry / "a.onnx").write_bytes(b"wei\0\0ts"),
        lambda entry: (entry / "a.onnx").unlink(),
        lambda entry: (entry / "sha256.json").write_bytes(b""),
        lambda entry: (entry / "sha256.json").unlink(),
    ],
)
def test_corrupt_entry_is_reported_and_rebuilt(model, tmp_path, monkeypatch, caplog, corrupt_entry):
    monkeypatch.setenv("ODONET_CACHE", str(tmp_path))
    monkeypatch.setattr(checks, "_has_cuda", lambda: False)
    entry = tmp_path / "cpu" / f"{model.name}-0123456789abcdef"
    load_engine(entry)
    corrupt_entry(entry)
    assert "will be rebuilt" in checks.check_engine_cache("").message
    assert load_engine(entry) == load_engine(entry) == b"weights"
    assert caplog.text.count("rebuilding") == 1
    assert checks.check_engine_cache("").severity == "ok"


def test_killed_build_is_removed_at_the_next_start(tmp_path):
    load_engine(tmp_path / "entry")
    subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path / "other"])
    assert len(list(tmp_path.glob(".partial-*/other"))) == 1
    load_engine(tmp_path / "entry")
    assert list(tmp_path.iterdir()) == [tmp_path / "entry"]


def test_running_writer_keeps_its_temporary_file(tmp_path):
    with write_atomically(tmp_path / "a") as path:
        path.write_text("a")
        load_engine(tmp_path / "entry")
    assert (tmp_path / "a").read_text() == "a"


@pytest.fixture
def _remove_home_directory(monkeypatch):
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    environment = {key: os.environ[key] for key in os.environ if not key.endswith("HOME")}
    monkeypatch.setattr(os, "environ", environment)


@pytest.mark.usefixtures("_remove_home_directory")
def test_user_without_home_directory_needs_only_odonet_cache(tmp_path, monkeypatch):
    os.environ |= {"ODONET_CACHE": str(tmp_path)}
    assert get_cache_directory() == tmp_path
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: "cached")
    SAM_TINY._download_file()
    assert os.environ["HF_HOME"] == str(tmp_path / "huggingface")
    del os.environ["ODONET_CACHE"]
    with pytest.raises(InputError, match="no home directory; set ODONET_CACHE"):
        get_cache_directory()
    assert checks.check_engine_cache("")[::2] == ("problem", "set ODONET_CACHE")
