"""Model directories: export, integrity checks, older formats and the base weights."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest
from conftest import GOLDEN
from safetensors.numpy import load_file, save_file

from odonet_ros.errors import InputError
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.network.artifacts import SAM_TINY, Model
from odonet_ros.network.artifacts.architecture import MODELS_DIRECTORY
from odonet_ros.network.artifacts.cache import compute_sha256
from odonet_ros.network.artifacts.model_directory import WEIGHTS_FILE
from odonet_ros.tracking import Tracker


def test_shipped_models_total_less_than_64_mb(model):
    assert sum(file.stat().st_size for file in model.directory.parent.rglob("*")) < 64e6


def test_exported_directory_is_self_contained(odonet, model, tmp_path, monkeypatch):
    assert odonet("export", "--out", tmp_path / "drone")[0] == 0
    monkeypatch.setenv("ODONET_BASE_WEIGHTS", str(tmp_path / "missing"))
    exported = Model.open(tmp_path / "drone")
    assert exported.digest == model.digest
    assert "no_memory_embedding" in exported.load_merged_weights()
    assert "already exists" in odonet("export", "--out", tmp_path / "drone")[2]


@pytest.mark.parametrize("file_name", ["model.json", "weights.safetensors"])
def test_corrupt_model_is_rejected(model, tmp_path, file_name):
    directory = shutil.copytree(model.directory, tmp_path / "model")
    (directory / file_name).write_bytes(b"{}")
    with pytest.raises(InputError, match="is not a usable model"):
        Tracker(directory)


@pytest.mark.parametrize("format_version", [1, 2])
def test_older_format_tracks_with_its_original_settings(model, flight, tmp_path, format_version):
    weights = load_file(model.directory / WEIGHTS_FILE)
    unadapted = {name: array for name, array in weights.items() if name.startswith("tracker.")}
    save_file(unadapted, tmp_path / WEIGHTS_FILE)
    shutil.copytree(MODELS_DIRECTORY / "unadapted", tmp_path, dirs_exist_ok=True)
    manifest = json.loads((GOLDEN / f"model-format-{format_version}.json").read_text())
    manifest["sha256"][WEIGHTS_FILE] = compute_sha256(tmp_path / WEIGHTS_FILE)
    (tmp_path / "model.json").write_text(json.dumps(manifest))
    (images, ground_truth), tracker = flight, Tracker(tmp_path, "cpu")
    settings = tracker.settings
    assert (settings.mask_share, settings.box_shade, settings.blur_px) == (0.7, 0, 0)
    tracker.start(images[0], ground_truth[0])
    assert compute_iou(tracker.update(images[1]).box, ground_truth[1]) > 0.7


def test_base_weights_with_another_hash_are_rejected(tmp_path, monkeypatch):
    (tmp_path / SAM_TINY.file).write_bytes(b"other")
    monkeypatch.setenv("ODONET_BASE_WEIGHTS", str(tmp_path))
    with pytest.raises(InputError, match="SHA-256 differs"):
        SAM_TINY.fetch_file()


def test_failed_download_gives_one_error_line_with_the_remedy(sequence, tmp_path):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        environment = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{non_listening_socket.getsockname()[1]}",
            "HF_HUB_CACHE": str(tmp_path),
            "ODONET_CACHE": str(tmp_path),
            "ODONET_BASE_WEIGHTS": "",
        }
        command = [sys.executable, "-m", "odonet_ros.cli", "track", sequence, "--box", "1,1,9,9"]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 2
    (line,) = result.stderr.splitlines()
    assert "set ODONET_BASE_WEIGHTS" in line
