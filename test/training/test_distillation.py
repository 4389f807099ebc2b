"""Distilling `odonet-n`: the student's initial weights, and the stage `distil` end to end."""

import json

import numpy as np
import pytest
import torch
from training_data import write_config

from odonet_ros.errors import InputError
from odonet_ros.network.artifacts import Model, run_reference_inference
from odonet_ros.network.artifacts.architecture import NANO
from odonet_ros.network.loading import get_graph_inputs, load_network
from odonet_ros.tracking import Tracker
from odonet_ros.training.batches import generate_training_batches
from odonet_ros.training.datasets import read_source
from odonet_ros.training.loop import run_training
from odonet_ros.training.rollout import Rollout
from odonet_ros.training.sampling import split_datasets
from odonet_ros.training.settings import read_settings


@pytest.fixture(scope="module")
def distillation(tmp_path_factory):
    """The model of a two-step run that is interrupted before its last checkpoint, and its steps."""
    directory, steps = tmp_path_factory.mktemp("distillation"), []
    config = write_config(
        directory, stage="distil", steps=2, save_every=1, fit_clips=1, learning_rate=1e-5
    )
    settings = read_settings(config)

    def interrupt_once(step, _):
        steps.append(step)
        if steps == [1, 2]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_training(settings, directory / "run", interrupt_once)
    return run_training(settings, directory / "run", interrupt_once), steps


def test_interrupted_distillation_resumes_from_its_checkpoint(distillation):
    directory, steps = distillation
    log = [json.loads(line) for line in (directory.parent / "log.jsonl").read_text().splitlines()]
    assert steps == [1, 2, 2]
    assert [entry["step"] for entry in log] == [1, 2]
    assert all(entry["loss"] > 0 for entry in log)


def test_distilled_model_runs_on_the_cpu_back_end_without_base_weights(
    distillation, flight, tmp_path, monkeypatch
):
    monkeypatch.setenv("ODONET_BASE_WEIGHTS", str(tmp_path))  # empty, so any fetch would fail
    (images, boxes), tracker = flight, Tracker(distillation[0], "cpu", precision="fp32")
    model = tracker.model
    assert (model.name, model.architecture, model.manifest.base) == ("odonet-n", NANO, None)
    tracker.start(images[0], boxes[0])
    assert 0 <= tracker.update(images[1]).confidence <= 1


@torch.no_grad()
def test_odonet_n_graphs_match_torch(distillation):
    tracker = Tracker(distillation[0], "cpu", precision="fp32")
    network, backend = load_network(tracker.model), tracker.backend
    for graph, (inputs, outputs) in run_reference_inference(NANO, backend.run_step).items():
        arguments = (torch.tensor(inputs[name]) for name in get_graph_inputs(network, graph))
        for name, expected in getattr(network, graph)(*arguments).items():
            np.testing.assert_allclose(outputs[name], expected, atol=1e-3, rtol=1e-3, err_msg=name)


@pytest.mark.parametrize("stage", ["odonet", "distil"])
def test_odonet_n_is_rejected_as_start_from(distillation, tmp_path, stage):
    config = write_config(tmp_path, stage=stage, start_from=str(distillation[0]))
    with pytest.raises(InputError, match=f"start_from must be odonet-s .* for stage {stage}"):
        run_training(read_settings(config), tmp_path / "run")


def test_distillation_from_sam_is_rejected(tmp_path):
    config = write_config(tmp_path, stage="distil", start_from="sam")
    with pytest.raises(InputError, match=r"start_from must be a trained odonet-s .* got sam"):
        run_training(read_settings(config), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@torch.no_grad()
def test_student_approximates_the_teacher_on_the_clip_that_it_is_fitted_to(distillation, model):
    """An unfitted layer, or one with the wrong target, has an error of about the variance."""
    directory, teacher = distillation[0], load_network(model)
    settings = read_settings(directory.parents[1] / "run.yaml")
    datasets = [(source, read_source(source)) for source in settings.sources]
    training_data, _ = split_datasets(datasets, settings.validation_share)
    batch = next(generate_training_batches(training_data, NANO, settings, [0, 0, 0], lambda x: x))
    student = load_network(Model.open(directory))
    actual, expected = (Rollout(network)(batch)[1] for network in (student, teacher))
    for name in ("features", "detail_8", "detail_4", "template", "matched"):
        variance = expected[name].flatten(0, -2).var(0).mean()
        assert (actual[name] - expected[name]).square().mean() < 0.3 * variance, name
