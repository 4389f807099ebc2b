"""A training run's configuration file."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

import yaml
from pydantic import Field

from odonet_ros.errors import InputError
from odonet_ros.limits import MAX_CONFIG_BYTES, read_file
from odonet_ros.settings import Settings

Format = Literal["got10k", "lasot", "mot", "coco", "voc", "yolo", "masks", "video-masks"]
Part = Literal["vision_encoder", "memory_encoder", "memory_attention", "mask_decoder"]
StepCallback = Callable[[int, dict[str, float]], None]
"""Called after each optimiser step with its number, from 1, and its metrics."""


class Source(Settings):
    format: Format = Field(description="The data set's layout.")
    images: Path = Field(description="Directory of images or of sequences.")
    labels: Path | None = Field(
        default=None,
        description="COCO's JSON file, or the directory of labels or masks. Default: `images`.",
    )
    weight: float = Field(default=1, gt=0, description="Relative sampling probability.")
    overhead: bool = Field(
        default=False, description="Nadir imagery, which is augmented with any rotation."
    )


class TrainingSettings(Settings):
    sources: list[Source] = Field(min_length=1, description="The data sets.")
    stage: Literal["odonet", "distil", "care"] = Field(
        default="odonet",
        description="What to train: odonet-s, an odonet-n by distillation, or CARE's features.",
    )
    start_from: str = Field(
        default="odonet-s",
        description="Model name or directory to fine-tune or distil, or `sam` for a new head.",
    )
    steps: int = Field(default=2000, ge=1, description="Optimiser steps.")
    batch: int = Field(
        default=16, ge=2, description="Search crops per step and process; a clip has 7."
    )
    learning_rate: float = Field(default=1e-3, gt=0, description="Peak rate of new weights.")
    pretrained_learning_rate: float = Field(
        default=1e-4, ge=0, description="Peak rate of weights initialised from SAM or a teacher."
    )
    adapt: list[Part] = Field(
        default=[], description="The parts of SAM to fine-tune with low-rank adapters."
    )
    adapter_rank: int = Field(default=32, ge=1, le=256, description="The rank of new adapters.")
    adapter_learning_rate: float = Field(default=2e-4, gt=0, description="Peak rate of adapters.")
    without: list[Literal["dv_mfi", "odop"]] = Field(
        default=[], description="Modules to disable, for an ablation."
    )
    validation_share: float = Field(
        default=0.1,
        ge=0,
        lt=1,
        description="Fraction of videos and stills held out for validation.",
    )
    validation_crops: int = Field(default=256, ge=1, description="Search crops per validation.")
    reuse: int = Field(default=1, ge=1, description="Mean number of steps that use each clip.")
    replay_crops: int = Field(
        default=8192, ge=2, description="Replay buffer size, up to 0.4 MB a crop."
    )
    mixed_precision: bool = Field(
        default=True, description="Compute in bfloat16. Disable it on a processor without support."
    )
    workers: int = Field(
        default=0, ge=0, description="Processes that generate clips; a GPU needs several."
    )
    fit_clips: int = Field(
        default=48, ge=1, description="Clips that the student is first fitted to, 0.2 GB each."
    )
    care_objects: int = Field(
        default=2000, ge=2, description="Objects sampled to train CARE's features, 0.3 MB each."
    )
    save_every: int = Field(default=200, ge=1, description="Steps between checkpoints.")
    seed: int = Field(default=0, ge=0, description="Random seed of the clips and the new weights.")


def read_settings(path: Path, data_root: Path | None = None) -> TrainingSettings:
    """Read a YAML file, resolving data paths against `data_root` or else the file's directory."""
    try:
        settings = TrainingSettings.from_values(yaml.safe_load(read_file(path, MAX_CONFIG_BYTES)))
    except (OSError, yaml.YAMLError, InputError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from None
    root = data_root or path.parent

    def resolve_paths(source: Source) -> Source:
        paths = {"images": source.images, "labels": source.labels or source.images}
        return source.model_copy(update={key: root / x.expanduser() for key, x in paths.items()})

    return settings.model_copy(update={"sources": list(map(resolve_paths, settings.sources))})
