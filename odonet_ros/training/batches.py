"""Batching clips into tensors."""

import math
import random
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice

import torch
from torch.utils.data import DataLoader, default_collate

from odonet_ros.network.artifacts import Architecture
from odonet_ros.training.clips import CLIP_LENGTH, ClipDataset, ClipFrame
from odonet_ros.training.rollout import Batch
from odonet_ros.training.sampling import Datasets
from odonet_ros.training.settings import TrainingSettings


def generate_training_batches(
    datasets: Datasets,
    architecture: Architecture,
    settings: TrainingSettings,
    seed: list[int],
    prepare_batch: Callable[[Batch], Batch],
) -> Iterator[Batch]:
    """Yield each new batch, then `settings.reuse - 1` random ones from a replay buffer.

    Reuse saves the time to generate a batch, and that of `prepare_batch`, which runs once on each.
    """
    clips = ClipDataset(datasets, architecture, seed)
    new_batches = map(prepare_batch, _load_batches(clips, settings))
    capacity = settings.replay_crops // settings.batch if settings.reuse > 1 else 1
    replay_buffer = deque(islice(new_batches, 1), maxlen=max(capacity, 1))
    rng = random.Random(settings.seed)
    while True:
        yield replay_buffer[-1]
        yield from rng.choices(replay_buffer, k=settings.reuse - 1)
        replay_buffer.append(next(new_batches))


def build_validation_batches(
    datasets: Datasets, architecture: Architecture, settings: TrainingSettings
) -> list[Batch]:
    """Return batches from a fixed seed, or an empty list if `datasets` is empty."""
    clips = ClipDataset(datasets, architecture, [0])
    batch_count = math.ceil(settings.validation_crops / settings.batch)
    return list(islice(_load_batches(clips, settings), batch_count)) if datasets else []


def _load_batches(clips: ClipDataset, settings: TrainingSettings) -> Iterator[Batch]:
    loader = DataLoader(
        clips,
        batch_size=max(settings.batch // (CLIP_LENGTH - 1), 1),
        num_workers=settings.workers,
        collate_fn=_collate_clips,
        pin_memory=torch.cuda.is_available(),
    )
    return iter(loader)


def _collate_clips(clips: list[list[ClipFrame]]) -> Batch:
    frames = default_collate([frame._asdict() for clip in clips for frame in clip])
    return {name: tensor.unflatten(0, (len(clips), -1)) for name, tensor in frames.items()}
