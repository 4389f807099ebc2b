"""Training `odonet-n` to reproduce a teacher's features, masks and maps, and the labels' boxes."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from odonet_ros.network.layers import Outputs
from odonet_ros.network.odonet_n import OdonetN
from odonet_ros.network.odonet_s import OdonetS
from odonet_ros.training import losses
from odonet_ros.training.distillation_losses import compute_prompt_losses, compute_tracking_losses
from odonet_ros.training.muon import MuonAdam
from odonet_ros.training.rollout import (
    Batch,
    Rollout,
    build_first_masks,
    encode_clips,
    get_first_frames,
    get_search_frames,
    run_head,
    run_prompts,
    update_templates,
)
from odonet_ros.training.settings import TrainingSettings
from odonet_ros.training.student import fit_student
from odonet_ros.training.trainer import BaseTrainer

# Fractions of the steps, over which the learning rate rises from 0 and falls to 0, linearly.
_WARM_UP_FRACTION, _DECAY_FRACTION = 0.05, 0.7
_NARROW_PARTS = "vision_encoder", "memory_attention"  # the others are almost the teacher's
_LABEL_WEIGHT = 0.5
_EAGER_STEP_COUNT = 3  # before a CUDA graph is captured; they allocate the optimiser's state


def run_student(
    student: OdonetN, batch: Batch, teacher_prompt: Outputs, teacher_search: Outputs
) -> tuple[Outputs, Outputs]:
    """Like `Rollout`, but the templates use the teacher's masks, so all frames run in parallel."""
    maps, first = encode_clips(student, batch["crop"]), get_first_frames(batch)
    prompt_outputs = run_prompts(student, get_first_frames(maps), first)
    shape = batch["crop"].shape[:2]

    def join_frames(first_values: Tensor, name: str) -> Tensor:
        later_values = teacher_search[name].unflatten(0, (shape[0], -1))
        return torch.cat([first_values[:, None], later_values], 1).flatten(0, 1)

    masks = join_frames(build_first_masks(teacher_prompt["mask"], first["prompt_box"]), "mask")
    tokens = join_frames(prompt_outputs["mask_token"], "mask_token")
    templates = student.remember(maps["features"].flatten(0, 1), masks, tokens)["template"]
    templates = templates.unflatten(0, shape)
    first_template, *later_templates = templates.unbind(1)
    presences = teacher_search["presence"].unflatten(0, (shape[0], -1)).unbind(1)
    slots = [torch.stack([first_template] * len(student.slot_ages), 1)]
    for template, presence in zip(later_templates[:-1], presences, strict=False):
        slots.append(update_templates(slots[-1], template, presence))

    search_maps = get_search_frames(maps)
    proposal = student.propose_masks(**search_maps, templates=torch.stack(slots, 1).flatten(0, 1))
    proposal |= search_maps | get_search_frames({"template": templates})
    return prompt_outputs, run_head(student, proposal, get_search_frames(batch))


class Distiller(BaseTrainer):
    """Trains an `odonet-n` against a frozen teacher. On a GPU, each step is one CUDA graph."""

    def __init__(
        self, student: OdonetN, teacher: OdonetS, settings: TrainingSettings, device: torch.device
    ) -> None:
        high, low = settings.learning_rate, settings.pretrained_learning_rate
        rates = {x: high if x.startswith(_NARROW_PARTS) else low for x in student.state_dict()}
        self._student, self._teacher = student.to(device), Rollout(teacher.to(device))
        self._muon = MuonAdam(student, rates)
        super().__init__(student, self._muon, settings, device)
        self._feature_weight = torch.ones((), device=device)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._eager_step_count = 0
        self._batch: Batch = {}
        self._terms: Outputs = {}

    def initialise_weights(self, batches: Iterator[Batch]) -> None:
        first = next(batches)
        batch_count = math.ceil(self._settings.fit_clips / len(first["crop"]))
        parts = [first, *islice(batches, batch_count - 1)]
        clips = self._move_to_device({name: torch.cat([x[name] for x in parts]) for name in first})
        fit_student(self._student, cast(OdonetS, self._teacher.network), clips)

    def run_step(self, step: int, batch: Batch) -> dict[str, float]:
        progress = (step - 1) / self._settings.steps
        warm_up = step / self._settings.steps / _WARM_UP_FRACTION
        self._muon.scale_rates(min(warm_up, 1, (1 - progress) / _DECAY_FRACTION))
        # The weight of the intermediate tensors decays from 1 to 0.2, in favour of the outputs.
        self._feature_weight.fill_(0.6 + 0.4 * math.cos(math.pi * progress))
        # A CUDA graph reads fixed addresses, so each batch is copied into the same tensors.
        self._batch = self._batch or self._move_to_device({k: x.clone() for k, x in batch.items()})
        for name, tensor in batch.items():
            self._batch[name].copy_(tensor, non_blocking=True)
        if self._device.type == "cuda":
            self._run_on_gpu()
        else:
            self._update_weights()
        values = torch.stack(list(self._terms.values())).tolist()
        return {name: round(value, 4) for name, value in zip(self._terms, values, strict=True)}

    def _run_on_gpu(self) -> None:
        if self._eager_step_count < _EAGER_STEP_COUNT:
            self._eager_step_count += 1
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                self._update_weights()
            torch.cuda.synchronize()
            return
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._update_weights()
        self._graph.replay()

    def _update_weights(self) -> None:
        self._student.zero_grad()  # in evaluation mode, to keep the teacher's batch statistics
        terms = self._compute_losses()
        loss = torch.stack(list(terms.values())).sum()
        loss.backward()
        gradients = [x.grad for x in self._student.parameters() if x.grad is not None]
        nn.utils.clip_grad_norm_(self._student.parameters(), 1.0)
        for gradient in gradients:  # a branch on the norm could not be captured
            gradient.nan_to_num_(0, 0, 0)
        self._muon.step()
        self._terms = {name: x.detach() for name, x in ({"loss": loss} | terms).items()}

    def _compute_losses(self) -> Outputs:
        # The autocast cache is disabled because it cannot outlive a CUDA graph capture.
        enabled = self._settings.mixed_precision
        with torch.autocast(self._device.type, torch.bfloat16, enabled, cache_enabled=False):
            with torch.no_grad():
                teacher_prompt, teacher_search = self._teacher(self._batch)
            prompt_outputs, search_outputs = run_student(
                self._student, self._batch, teacher_prompt, teacher_search
            )
        search = get_search_frames(self._batch)
        box = losses.decode_peak_box(search_outputs, near=search["box"])
        label_terms = losses.compute_box_losses(search_outputs, box, search)
        label_terms["presence"] = functional.binary_cross_entropy_with_logits(
            search_outputs["presence_logit"], search["is_visible"].float()
        )
        return {
            **compute_tracking_losses(search_outputs, teacher_search, self._feature_weight),
            **compute_prompt_losses(prompt_outputs, teacher_prompt),
            "labels": _LABEL_WEIGHT * losses.sum_losses(label_terms),
        }

    def _get_trained_tensors(self) -> dict[str, Tensor]:
        return self._student.state_dict()
