"""Training CARE's feature projection through its closed-form solver, with the network frozen.

The projection is one linear map from a cell's channels to `_PROJECTED_WIDTH`. Each episode fits a
ridge regressor to two views of an object; the loss is its error on two others and on distractors.
"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.numpy import save
from torch import Tensor
from torch.nn import functional

from odonet_ros.geometry import Box
from odonet_ros.network.artifacts.model_directory import CARE_WEIGHTS_FILE
from odonet_ros.runtime.backend import Backend
from odonet_ros.runtime.factory import RuntimeSettings, open_backend, open_model
from odonet_ros.tracking import TrackingSettings
from odonet_ros.tracking.verification.care import features, samples
from odonet_ros.training.datasets import read_source
from odonet_ros.training.object_views import ObjectViews, generate_object_views
from odonet_ros.training.settings import StepCallback, TrainingSettings

_PROJECTED_WIDTH = 64
_POSITIVE_COUNT = 3  # boxes per view
_NEGATIVE_COUNT = samples.NEGATIVES_PER_POSITIVE * _POSITIVE_COUNT
_SUPPORT_DISTRACTOR_COUNT = 4
_RIDGE_PENALTY = TrackingSettings().care_penalty


class _ObjectFeatures(NamedTuple):
    pooled: Tensor
    """`(objects, 4 views, boxes, bins, channels)`, with the positive boxes first."""
    source_ids: np.ndarray
    track_ids: np.ndarray


def train_care(settings: TrainingSettings, run_directory: Path, on_step: StepCallback) -> Path:
    """Return the directory of a copy of `settings.start_from` with the trained projection."""
    datasets = [(source, read_source(source)) for source in settings.sources]
    model = open_model(settings.start_from)
    if (directory := run_directory / f"model-care-{settings.steps}").exists():
        return directory
    backend, _ = open_backend(model, RuntimeSettings())
    rng = np.random.default_rng(settings.seed)
    views = generate_object_views(datasets, model.architecture.crop_px, rng)
    objects = _extract_features(islice(views, settings.care_objects), backend, rng)

    mean, scale, weight = _fit_pca(objects, [*model.architecture.cell_channels, 3])
    weight = weight.clone().requires_grad_()
    # With a free gain and offset of the scores, the loss measures only discrimination.
    gain_and_offset = torch.tensor([1.0, 0.0], requires_grad=True)
    optimiser = torch.optim.Adam([weight], settings.learning_rate)
    optimiser.add_param_group({"params": [gain_and_offset], "lr": 0.02})
    for step, batch in enumerate(_generate_batches(objects, settings, rng), 1):
        loss = compute_episode_loss((batch.float() - mean) / scale @ weight, gain_and_offset)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        on_step(step, {"loss": loss.item()})
    projection = weight.detach() / scale[:, None]
    trained = {"weight": projection.contiguous().numpy(), "bias": (-mean @ projection).numpy()}
    model.copy_to(directory, {CARE_WEIGHTS_FILE: save(trained)})
    return directory


def compute_episode_loss(pooled: Tensor, gain_and_offset: Tensor) -> Tensor:
    """Return the query error with each object as the target and the others as its distractors.

    `pooled` holds projected features, in the layout of `_ObjectFeatures.pooled`.
    """
    rows = functional.normalize(pooled.flatten(3), dim=-1)
    rows = functional.pad(rows, (0, 1), value=features.BIAS_FEATURE)
    count = len(rows)
    others = (torch.arange(count)[:, None] + torch.arange(1, count)) % count
    known, unseen = others.tensor_split([min(_SUPPORT_DISTRACTOR_COUNT, count // 2)], dim=1)

    def gather_rows(views: Tensor, distractor_indices: Tensor) -> Tensor:
        target, background = (x.flatten(1, 2) for x in views.tensor_split([_POSITIVE_COUNT], dim=2))
        return torch.cat([target, background, views[distractor_indices, 0, 0]], 1)

    support, query = gather_rows(rows[:, :2], known), gather_rows(rows[:, 2:], unseen)
    labels = (torch.arange(support.shape[1]) < 2 * _POSITIVE_COUNT).float().expand(count, -1)
    gram = support @ support.mT + _RIDGE_PENALTY * torch.eye(support.shape[1])
    weights = support.mT @ torch.linalg.solve(gram, labels[..., None])
    scores = (query @ weights)[..., 0] * gain_and_offset[0] + gain_and_offset[1]
    boundaries = [2 * _POSITIVE_COUNT, 2 * (_POSITIVE_COUNT + _NEGATIVE_COUNT)]
    target, background, distractors = scores.tensor_split(boundaries, dim=1)
    errors = target - 1, background.relu(), 1.4 * distractors.relu()  # a hinge on the negatives
    return torch.stack([error.square().sum() / max(error.numel(), 1) for error in errors]).sum()


def _extract_features(
    objects: Iterator[ObjectViews], backend: Backend, rng: np.random.Generator
) -> _ObjectFeatures:
    def pool_boxes(crop: np.ndarray, box: Box) -> np.ndarray:
        cells = backend.run_step("encode", {"crop": crop[None]})["cells"][0]
        negatives = samples.draw_negatives(box, 4 * _NEGATIVE_COUNT, rng)
        positives = samples.draw_positives(box, _POSITIVE_COUNT, rng)
        boxes = np.vstack([positives, np.resize(negatives, (_NEGATIVE_COUNT, 4))])
        channels = np.hstack(features.get_channel_groups(cells, crop))
        return features.pool_boxes(channels, boxes).astype(np.float16)

    pooled, ids = [], []
    for source_id, track_id, views in objects:
        pooled.append(np.stack([pool_boxes(*view) for view in views]).repeat(4 // len(views), 0))
        ids.append((source_id, track_id))
    return _ObjectFeatures(torch.from_numpy(np.stack(pooled)), *np.transpose(ids))


def _fit_pca(objects: _ObjectFeatures, group_widths: list[int]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the channels' mean and scale, and a half-whitened PCA as the initial projection."""
    cells = objects.pooled[:2000, ::2].flatten(0, 3).float()
    mean = cells.mean(0)
    # Each channel group is scaled by its RMS norm; the finer groups are attenuated by 1.4 more.
    scales = [
        ((1.4 if index else 1.0) * group.norm() / len(cells) ** 0.5).expand(group.shape[1])
        for index, group in enumerate((cells - mean).split(group_widths, dim=1))
    ]
    scale = torch.cat(scales).clamp(min=1e-6)
    standardised = (cells - mean) / scale
    variances, axes = torch.linalg.eigh(standardised.T @ standardised / len(cells))
    projection = axes[:, -_PROJECTED_WIDTH:] * variances[-_PROJECTED_WIDTH:].clamp(1e-6) ** -0.25
    return mean, scale, projection * _PROJECTED_WIDTH**0.5 / projection.norm()


def _generate_batches(
    objects: _ObjectFeatures, settings: TrainingSettings, rng: np.random.Generator
) -> Iterator[Tensor]:
    """Three quarters of each batch come from one source, since those are the hardest negatives."""
    for _ in range(settings.steps):
        same_source = np.flatnonzero(objects.source_ids == rng.choice(objects.source_ids))
        indices = np.r_[
            rng.choice(same_source, settings.batch - settings.batch // 4),
            rng.integers(len(objects.source_ids), size=settings.batch // 4),
        ]
        _, distinct = np.unique(objects.track_ids[indices], return_index=True)
        yield objects.pooled[rng.permutation(indices[distinct]).tolist()]
