"""The baseline for speed: ODONet as its authors run it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from odonet_ros.network.artifacts import Model
from odonet_ros.runtime.backend import TensorMap
from odonet_ros.runtime.torch_backend import TorchBackend


class EagerBaselineBackend(TorchBackend):
    """Eager fp32 torch that embeds all the templates again on every frame."""

    def __init__(self, model: Model, threads: int) -> None:
        super().__init__(model, threads)
        self._slot_count = model.architecture.slots
        self._embed_inputs: dict[str, np.ndarray] = {}

    def run_step(self, step: str, values: Mapping[str, Any]) -> TensorMap:
        if step == "embed":
            self._embed_inputs = {key: x.repeat(self._slot_count, 0) for key, x in values.items()}
        elif step.endswith("locate_merged"):
            templates = super().run_step("embed", self._embed_inputs)["template"]
            return super().run_step("encode+locate", {**values, "templates": templates[None]})
        return super().run_step(step, values)
