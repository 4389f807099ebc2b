"""A fixed inference through all graphs of a model, for tracing them and verifying back ends."""

from collections.abc import Callable, Mapping

import cv2
import numpy as np

from odonet_ros.geometry import Box
from odonet_ros.geometry.grid import apply_delta, compute_offset_field
from odonet_ros.network.artifacts.architecture import Architecture

Tensors = dict[str, np.ndarray]
ReferenceResults = dict[str, tuple[Tensors, Tensors]]
"""By graph name: the tensors that were available as inputs, and the outputs."""


def run_reference_inference(
    architecture: Architecture, run_graph: Callable[[str, Mapping[str, np.ndarray]], Tensors]
) -> ReferenceResults:
    """Run the graphs in order on a synthetic crop, each with the outputs of the earlier ones."""
    crop = _render_crop(architecture.crop_px)
    central = slice(architecture.crop_px // 4, architecture.crop_px * 3 // 4)
    box = Box.from_centre(0.5, 0.5, 0.3, 0.2)
    online_offset = compute_offset_field(
        box, apply_delta(box, (0.05, 0.02, 0, 0)), architecture.cells
    )
    tensors = {
        "crop": crop[None],
        "prompt_box": np.array([box], np.float32),
        "prompt_point": np.array([box.centre], np.float32),
        "template_crop": crop[None, central, central].copy(),
        "template_box": np.array([box.scale_size(2, 2)], np.float32),
        "online_offset": online_offset[None],
        "online_weight": np.array([0.5], np.float32),
    }
    results = {}
    for graph in architecture.graphs:
        outputs = {name: np.asarray(value) for name, value in run_graph(graph, tensors).items()}
        results[graph] = tensors, outputs
        tensors = {**tensors, **outputs}
        if "template" in outputs:
            tensors["templates"] = np.stack([outputs["template"]] * architecture.slots, axis=1)
    return results


def _render_crop(crop_px: int) -> np.ndarray:
    """Return a red ellipse on multi-scale noise, which approximates a natural image's spectrum."""
    rng = np.random.RandomState(0)
    octaves = [rng.normal(0, 14, (side, side, 3)) for side in (3, 9, 27, 81)]
    image = sum(cv2.resize(noise, (crop_px, crop_px)) for noise in octaves) + np.r_[105, 115, 95]
    y, x = np.mgrid[:crop_px, :crop_px] / crop_px - 0.5
    image[np.hypot(x / 0.15, y / 0.1) < 1] += (120, -80, -60)
    return np.asarray(image.clip(0, 255), np.uint8)
