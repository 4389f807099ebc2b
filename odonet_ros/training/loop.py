"""The training loop: on a CPU, on a GPU, or on several of either under `torchrun`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import torch
from pydantic_core import to_json
from safetensors.torch import load_file
from torch import distributed

from odonet_ros.errors import InputError
from odonet_ros.network.adapters import attach_adapters
from odonet_ros.network.artifacts import SAM_TINY, Architecture, Model
from odonet_ros.network.artifacts.architecture import NANO, SMALL
from odonet_ros.network.export import export_network
from odonet_ros.network.loading import initialise_from_sam, load_network, load_unmerged_network
from odonet_ros.network.odonet_n import OdonetN
from odonet_ros.network.odonet_s import OdonetS
from odonet_ros.runtime.factory import open_model
from odonet_ros.training.batches import build_validation_batches, generate_training_batches
from odonet_ros.training.care import train_care
from odonet_ros.training.datasets import read_source
from odonet_ros.training.distillation import Distiller
from odonet_ros.training.sampling import split_datasets
from odonet_ros.training.settings import StepCallback, TrainingSettings
from odonet_ros.training.trainer import BaseTrainer, Trainer


def is_main_process() -> bool:
    """Return whether this process has rank 0, or runs without `torchrun`."""
    return os.environ.get("RANK", "0") == "0"


def run_training(
    settings: TrainingSettings, run_directory: Path, on_step: StepCallback = lambda *_: None
) -> Path:
    """Train, resuming from a checkpoint in `run_directory`. Return the new model's directory."""
    if settings.stage == "care":
        return train_care(settings, run_directory, on_step)
    datasets = [(source, read_source(source)) for source in settings.sources]
    training_data, validation_data = split_datasets(datasets, settings.validation_share)
    torch.manual_seed(settings.seed)
    parent = None if settings.start_from == "sam" else open_model(settings.start_from)
    if parent and parent.architecture != SMALL:
        raise InputError(
            f"start_from must be odonet-s or a fine-tune of it for stage {settings.stage}; "
            f"got {settings.start_from}"
        )
    name, architecture = ("odonet-n", NANO) if settings.stage == "distil" else ("odonet-s", SMALL)
    with _join_process_group() as (device, rank):
        trainer = _build_trainer(parent, architecture, settings, device)
        completed_steps = trainer.load_checkpoint(run_directory / "checkpoint.pt")
        held_out = [] if rank else build_validation_batches(validation_data, architecture, settings)
        validation = list(map(trainer.prepare_batch, held_out))
        seed = [settings.seed, rank, completed_steps]
        batches = generate_training_batches(
            training_data, architecture, settings, seed, trainer.prepare_batch
        )
        if not completed_steps:
            trainer.initialise_weights(batches)
        for step in range(completed_steps + 1, settings.steps + 1):
            metrics = trainer.run_step(step, next(batches))
            if rank:
                continue
            is_checkpoint_step = step % settings.save_every == 0 or step == settings.steps
            if is_checkpoint_step and validation:
                metrics["validation_iou"] = trainer.run_validation(validation)
            on_step(step, metrics)
            run_directory.mkdir(parents=True, exist_ok=True)
            with (run_directory / "log.jsonl").open("ab") as log:
                log.write(to_json({"step": step, **metrics}, inf_nan_mode="null") + b"\n")
            if is_checkpoint_step:
                trainer.save_checkpoint(run_directory / "checkpoint.pt", step)
    model_directory = run_directory / f"model-{max(completed_steps, settings.steps)}"
    if rank == 0 and not model_directory.exists():
        export_network(trainer.restore_best_network(), architecture, model_directory, name, parent)
    return model_directory


def _build_trainer(
    parent: Model | None,
    architecture: Architecture,
    settings: TrainingSettings,
    device: torch.device,
) -> BaseTrainer:
    if settings.stage == "distil":
        if not parent:
            raise InputError("start_from must be a trained odonet-s for stage distil; got sam")
        if distributed.is_initialized():
            raise InputError("stage distil runs in one process; start it without torchrun")
        student = OdonetN(architecture.crop_px, architecture.slots)
        return Distiller(student, cast(OdonetS, load_network(parent)), settings, device)
    if parent:
        network, stored = load_unmerged_network(parent)
    else:
        network, stored = initialise_from_sam(architecture, load_file(SAM_TINY.fetch_file())), {}
    attach_adapters(network, settings.adapt, settings.adapter_rank, stored)
    return Trainer(cast(OdonetS, network), settings, device)


@contextmanager
def _join_process_group() -> Iterator[tuple[torch.device, int]]:
    """Yield this process's device and rank, from the environment that `torchrun` sets."""
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if "RANK" not in os.environ:
        yield device, 0
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device, distributed.get_rank()
    finally:
        distributed.destroy_process_group()
