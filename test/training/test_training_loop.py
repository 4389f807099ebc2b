"""Fine-tuning `odonet-s` and training CARE's projection, end to end."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from training_data import write_config

from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.network.adapters import attach_adapters, get_adapter_factors
from odonet_ros.network.artifacts import Model
from odonet_ros.network.export import export_network
from odonet_ros.network.loading import load_network, load_unmerged_network
from odonet_ros.tracking import Tracker
from odonet_ros.training.batches import build_validation_batches
from odonet_ros.training.datasets import read_source
from odonet_ros.training.loop import run_training
from odonet_ros.training.losses import LOSS_WEIGHTS
from odonet_ros.training.rollout import Rollout
from odonet_ros.training.settings import read_settings
from odonet_ros.training.trainer import Trainer


@pytest.fixture
def config(tmp_path):
    return write_config(tmp_path, steps=4, save_every=2, adapt=["memory_attention"])


def test_interrupted_fine_tuning_resumes_and_writes_a_model_that_tracks(config, model, flight):
    steps = []

    def interrupt_once(step, _):
        steps.append(step)
        if steps == [1, 2, 3]:
            raise KeyboardInterrupt

    settings, run_directory = read_settings(config), config.parent / "run"
    with pytest.raises(KeyboardInterrupt):
        run_training(settings, run_directory, interrupt_once)
    directory = run_training(settings, run_directory, interrupt_once)
    assert steps == [1, 2, 3, 3, 4]

    before, after = model.load_merged_weights(), Model.open(directory).load_merged_weights()
    changed = [name for name in after if (after[name] != before[name]).any()]
    parts = {name.removeprefix("tracker.").split(".")[0] for name in changed}
    assert parts >= {"dv_mfi", "odop", "head", "delta_head", "memory_attention"}
    assert not parts & {"vision_encoder", "mask_decoder", "memory_encoder"}
    expected_calibration = (model.directory / "calibration.json").read_text()
    assert (directory / "calibration.json").read_text() == expected_calibration
    (images, boxes), tracker = flight, Tracker(directory, "cpu")
    tracker.start(images[0], boxes[0])
    assert compute_iou(tracker.update(images[1]).box, boxes[1]) > 0.6


def test_merged_adapters_match_attached_adapters(model, tmp_path):
    torch.manual_seed(0)
    network, stored = load_unmerged_network(model)
    attach_adapters(network, ["vision_encoder"], 4, stored)
    crop = torch.randint(256, (1, 224, 224, 3), dtype=torch.uint8)
    with torch.no_grad():
        before = network.encode(crop)["features"]
        for factor in get_adapter_factors(network).values():
            factor.copy_((factor + 0.01 * torch.randn_like(factor)).half())
        attached = network.encode(crop)["features"]
        exported = export_network(network, model.architecture, tmp_path / "merged", "merged")
        merged = load_network(exported).encode(crop)["features"]
    assert (attached - before).abs().max() > 0.05
    torch.testing.assert_close(merged, attached, atol=1e-3, rtol=0)


def test_trainer_restores_the_weights_with_the_best_validation_iou(config, model):
    settings = read_settings(config).model_copy(update={"learning_rate": 100, "adapt": []})
    datasets = [(source, read_source(source)) for source in settings.sources]
    batches = build_validation_batches(datasets, model.architecture, settings)
    trainer = Trainer(load_network(model), settings, torch.device("cpu"))
    initial_iou = trainer.run_validation(batches)
    trainer.run_step(1, batches[0])
    assert trainer.run_validation(batches) < initial_iou
    trainer.restore_best_network()
    assert trainer.run_validation(batches) == initial_iou


def test_two_processes_write_one_log_and_one_model(tmp_path):
    """Two steps, because `DistributedDataParallel` reports an incomplete reduction in the next."""
    config = write_config(tmp_path, steps=2, save_every=1, adapt=["memory_attention"])
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command = ["--master-addr", "127.0.0.1", "-m", "odonet_ros.cli", "train", config]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([*launcher, *command], cwd=config.parent, env=environment, check=True)
    run_directory = config.parent / "runs" / "run"
    log = [json.loads(line) for line in (run_directory / "log.jsonl").read_text().splitlines()]
    assert [entry["step"] for entry in log] == [1, 2]
    assert log[0].keys() >= LOSS_WEIGHTS.keys()
    assert Model.open(run_directory / "model-2").name == "odonet-s"


def test_tracker_uses_the_trained_care_projection(odonet, sequence, flight, tmp_path):
    images, boxes = flight
    for index in range(3):
        shutil.copytree(sequence, tmp_path / "data" / str(index))
    source = {"format": "got10k", "images": "data"}
    config = {"stage": "care", "steps": 30, "care_objects": 8, "sources": [source]}
    (tmp_path / "care.yaml").write_text(json.dumps(config))
    assert odonet("train", tmp_path / "care.yaml", "--out", tmp_path / "run")[0] == 0
    scores = []
    for model in (tmp_path / "run/model-care-30", "odonet-s"):
        tracker = Tracker(model, "cpu")
        tracker.start(images[0], boxes[0])
        scores.append(tracker.update(images[1]).evidence[0].features.care)
    assert scores[0] != scores[1]
    assert min(scores) > 0.6


def test_cached_proposals_give_the_same_head_outputs(config, model):
    settings = read_settings(config).model_copy(update={"adapt": [], "mixed_precision": False})
    datasets = [(source, read_source(source)) for source in settings.sources]
    batch = build_validation_batches(datasets, model.architecture, settings)[0]
    rollout = Rollout(load_network(model))
    with torch.no_grad():
        expected, cached = rollout(batch)[1], rollout(rollout.cache_proposals(batch))[1]
    for name in ("score_map", "size_map", "delta"):
        torch.testing.assert_close(cached[name], expected[name])
