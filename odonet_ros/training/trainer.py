"""One network's optimiser, steps, validation and checkpoints."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn

from odonet_ros.errors import InputError
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.network.artifacts import write_atomically
from odonet_ros.network.mask_network import MaskNetwork
from odonet_ros.network.odonet_s import OdonetS
from odonet_ros.training import losses
from odonet_ros.training.muon import MuonAdam
from odonet_ros.training.rollout import Batch, Rollout, get_first_frames, get_search_frames
from odonet_ros.training.settings import TrainingSettings

_WARM_UP_STEP_COUNT = 100


class BaseTrainer(ABC):
    """Validation and checkpoints, which all stages share. `network` is already on `device`."""

    def __init__(
        self,
        network: MaskNetwork,
        optimiser: torch.optim.Optimizer | MuonAdam,
        settings: TrainingSettings,
        device: torch.device,
    ) -> None:
        self.network, self._optimiser = network.eval(), optimiser
        self._settings, self._device = settings, device
        self._autocast = torch.autocast(device.type, torch.bfloat16, settings.mixed_precision)
        self._rollout = Rollout(network)
        self._best_iou, self._best_weights = -1.0, self._copy_weights()

    @abstractmethod
    def run_step(self, step: int, batch: Batch) -> dict[str, float]:
        """Run optimiser step number `step`, from 1, and return its losses."""

    @abstractmethod
    def _get_trained_tensors(self) -> dict[str, Tensor]:
        """Return the parameters and buffers that training changes."""

    def initialise_weights(self, batches: Iterator[Batch]) -> None:  # noqa: B027
        """Set any weights that depend on data. It is called once, before step 1."""

    def prepare_batch(self, batch: Batch) -> Batch:
        """Return `batch` with whatever can be computed once for all the steps that use it."""
        return batch

    @torch.no_grad()
    def run_validation(self, batches: Iterable[Batch]) -> float:
        """Return the head's mean IoU, and keep the weights if it is the best so far."""
        with self._autocast:
            ious = [
                _compute_ious(self._rollout(batch)[1], get_search_frames(batch))
                for batch in map(self._move_to_device, batches)
            ]
        if (iou := torch.cat(ious).mean().item()) > self._best_iou:
            self._best_iou, self._best_weights = iou, self._copy_weights()
        return round(iou, 4)

    def restore_best_network(self) -> MaskNetwork:
        """Load the weights with the best validation IoU, if any, and return the network."""
        if self._best_iou >= 0:
            self.network.load_state_dict(self._best_weights, strict=False)
        return self.network

    def save_checkpoint(self, path: Path, step: int) -> None:
        """Atomically write the trained weights, the best weights and the optimiser's state."""
        best = self._best_iou, self._best_weights
        state = {"step": step, "network": self._copy_weights(), "best": best}
        with write_atomically(path) as temporary_path:
            torch.save(state | {"moments": self._optimiser.state_dict()}, temporary_path)

    def load_checkpoint(self, path: Path) -> int:
        """Restore the checkpoint at `path` if it exists. Return the number of completed steps."""
        saved: Any = torch.load(path, "cpu", weights_only=True) if path.exists() else {"step": 0}
        if "weights" in saved:  # the oldest format: no adapters, and incompatible optimiser state
            self.network.tracker.load_state_dict(saved["weights"])
        elif saved["step"]:
            if saved["network"].keys() != self._best_weights.keys():
                raise InputError(f"`stage`, `adapt` and `without` must equal those of {path}")
            self.network.load_state_dict(saved["network"], strict=False)
            self._optimiser.load_state_dict(saved["moments"])
            self._best_iou, self._best_weights = saved["best"]
        if distributed.is_initialized():
            steps = [0] * distributed.get_world_size()
            distributed.all_gather_object(steps, saved["step"])
            if len(set(steps)) > 1:
                raise InputError(f"{path} must be shared by all processes; got steps {steps}")
        return int(saved["step"])

    def _copy_weights(self) -> dict[str, Tensor]:
        return {name: x.detach().clone() for name, x in self._get_trained_tensors().items()}

    def _move_to_device(self, batch: Batch) -> Batch:
        return {name: x.to(self._device, non_blocking=True) for name, x in batch.items()}


class Trainer(BaseTrainer):
    """Trains the head and the adapters of `odonet-s` on labels."""

    def __init__(self, network: OdonetS, settings: TrainingSettings, device: torch.device) -> None:
        network.to(device)
        for module in settings.without:
            network.tracker.disable_module(module)
        self._trainable = {name: x for name, x in network.named_parameters() if x.requires_grad}
        self._groups_by_setting = defaultdict(list)
        for name, parameter in self._trainable.items():
            self._groups_by_setting[_get_rate_setting(name)].append(parameter)
        groups = [{"params": group} for group in self._groups_by_setting.values()]
        self._adam = torch.optim.AdamW(groups, fused=True)
        super().__init__(network, self._adam, settings, device)
        self._parallel_rollout: nn.Module = self._rollout
        if distributed.is_initialized():
            self._parallel_rollout = nn.parallel.DistributedDataParallel(
                self._rollout, find_unused_parameters=True
            )

    def prepare_batch(self, batch: Batch) -> Batch:
        if self._settings.adapt:
            return batch
        with self._autocast:
            cached = self._rollout.cache_proposals(self._move_to_device(batch))
        return {name: x.cpu() for name, x in cached.items()}

    def run_step(self, step: int, batch: Batch) -> dict[str, float]:
        decay = (1 + math.cos(math.pi * (step - 1) / self._settings.steps)) / 2
        rate_factor = min(step / _WARM_UP_STEP_COUNT, decay)
        for group, setting in zip(self._adam.param_groups, self._groups_by_setting, strict=True):
            group["lr"] = getattr(self._settings, setting) * rate_factor
        batch = self._move_to_device(batch)
        self.network.train()
        with self._autocast:
            prompt_outputs, search_outputs = self._parallel_rollout(batch)
        self.network.eval()
        search = get_search_frames(batch)
        box = losses.decode_peak_box(search_outputs, near=search["box"])
        terms = losses.compute_paper_losses(search_outputs, box, search)
        if self._settings.adapt:
            first = get_first_frames(batch)
            terms |= losses.compute_mask_losses(prompt_outputs, first, search_outputs, search)
        loss = losses.sum_losses(terms)
        self._adam.zero_grad()
        loss.backward()
        if nn.utils.clip_grad_norm_(self._trainable.values(), 1.0).isfinite():
            self._adam.step()
        terms["iou"] = _compute_ious(search_outputs, search).mean().nan_to_num()
        return {name: round(value.item(), 4) for name, value in ({"loss": loss} | terms).items()}

    def _get_trained_tensors(self) -> dict[str, Tensor]:
        return {**self._trainable, **dict(self.network.tracker.named_buffers("tracker"))}


def _get_rate_setting(name: str) -> str:
    """Return the name of the setting that holds a parameter's learning rate."""
    if name.startswith("tracker.dv_mfi"):
        return "pretrained_learning_rate"
    return "learning_rate" if name.startswith("tracker.") else "adapter_learning_rate"


def _compute_ious(outputs: Batch, search: Batch) -> Tensor:
    boxes = (box[search["is_visible"]] for box in (losses.decode_peak_box(outputs), search["box"]))
    return torch.from_numpy(compute_iou(*(box.numpy(force=True) for box in boxes)))
