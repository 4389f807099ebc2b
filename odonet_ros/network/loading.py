"""Building networks and loading their weights. Loaded networks are in evaluation mode."""

import inspect
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from odonet_ros.errors import InputError
from odonet_ros.network.artifacts import Architecture, Model
from odonet_ros.network.checkpoint import read_checkpoint
from odonet_ros.network.layers import Network
from odonet_ros.network.odonet_b import OdonetB
from odonet_ros.network.odonet_n import OdonetN
from odonet_ros.network.odonet_s import OdonetS


def get_graph_inputs(network: Network, graph: str) -> list[str]:
    """Return the names of a graph's input tensors, in order."""
    return list(inspect.signature(getattr(network, graph)).parameters)


def load_network(model: Model) -> Network:
    """Return the network for inference, with its adapters merged."""
    weights = {name: torch.from_numpy(x) for name, x in model.load_merged_weights().items()}
    return _copy_weights(build_network(model.architecture), weights, model.directory)


def load_unmerged_network(model: Model) -> tuple[Network, dict[str, Tensor]]:
    """Return the network without its adapters, and all stored tensors, for further training."""
    stored = {name: torch.from_numpy(x) for name, x in model.load_stored_weights().items()}
    return _copy_weights(build_network(model.architecture), stored, model.directory), stored


def load_checkpoint(path: Path) -> tuple[Network, Architecture]:
    """Load a checkpoint of the ODONet authors. Missing and unexpected weights are errors."""
    crop_px, weights = read_checkpoint(path)
    architecture = Architecture(backbone="fast-itpn-b", crop_px=crop_px, slots=5)
    network = build_network(architecture)
    if extra := weights.keys() - network.state_dict().keys():
        raise InputError(f"{path} has {len(extra)} unexpected weights, such as {min(extra)}")
    return _copy_weights(network, weights, path), architecture


def initialise_from_sam(architecture: Architecture, sam_weights: Mapping[str, Tensor]) -> Network:
    """Return an untrained `odonet-s`. Its DV-MFI is a copy of SAM's two-way transformer."""
    network = build_network(architecture)
    weights = {**network.get_submodule("tracker").state_dict(prefix="tracker."), **sam_weights}
    for name, tensor in sam_weights.items():
        weights[name.replace("mask_decoder.transformer.", "tracker.dv_mfi.")] = tensor
    return _copy_weights(network, weights, "SAM 2.1")


def build_network(architecture: Architecture) -> Network:
    """Return a network with random weights."""
    network_types = {"hiera-tiny": OdonetS, "hiera-pruned": OdonetN, "fast-itpn-b": OdonetB}
    return network_types[architecture.backbone](architecture.crop_px, architecture.slots)


def _copy_weights(network: Network, weights: Mapping[str, Tensor], source: Path | str) -> Network:
    for name, tensor in network.state_dict().items():
        if name.endswith("num_batches_tracked"):
            continue
        if name not in weights:
            raise InputError(f"{source} is missing the weight {name}")
        # Linear layers replace 1 x 1 convolutions, so singleton dimensions are ignored.
        if weights[name].squeeze().shape != tensor.squeeze().shape:
            shapes = f"{tuple(tensor.shape)}; got {tuple(weights[name].shape)}"
            raise InputError(f"{source}: the weight {name} must have shape {shapes}")
        tensor.copy_(weights[name].reshape(tensor.shape))
    return network.eval()
