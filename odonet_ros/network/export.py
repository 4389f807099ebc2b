"""Writing a torch network as a model directory."""

import shutil
from pathlib import Path

from safetensors.torch import save
from torch import Tensor

from odonet_ros.network.adapters import get_adapter_factors
from odonet_ros.network.artifacts import Architecture, Model, write_model
from odonet_ros.network.artifacts.model_directory import (
    CALIBRATION_FILE,
    CARE_WEIGHTS_FILE,
    WEIGHTS_FILE,
)
from odonet_ros.network.layers import Network
from odonet_ros.network.loading import load_checkpoint


def export_checkpoint(checkpoint: Path, directory: Path) -> Model:
    """Convert a checkpoint of the ODONet authors into a model directory."""
    network, architecture = load_checkpoint(checkpoint)
    return export_network(network, architecture, directory, f"odonet-b{architecture.crop_px}")


def export_network(
    network: Network,
    architecture: Architecture,
    directory: Path,
    name: str,
    parent: Model | None = None,
) -> Model:
    """Write the trained weights, and copy the CARE weights and the calibration of `parent`.

    SAM's frozen weights are referenced in the manifest, not copied.
    """
    network = network.cpu().eval()
    weights = network.state_dict()
    if architecture.base_weights:
        weights = network.get_submodule("tracker").state_dict(prefix="tracker.")
        weights |= get_adapter_factors(network)
    if architecture.uses_masks:
        weights = {key: _convert_to_half(value) for key, value in weights.items()}
    with write_model(directory, name, architecture) as staging:
        (staging / WEIGHTS_FILE).write_bytes(save(weights))
        for file in (CARE_WEIGHTS_FILE, CALIBRATION_FILE):
            if parent and (path := parent.find_optional_file(file)):
                shutil.copyfile(path, staging / file)
    return Model.open(directory)


def _convert_to_half(tensor: Tensor) -> Tensor:
    return (tensor.half() if tensor.is_floating_point() else tensor).contiguous()
