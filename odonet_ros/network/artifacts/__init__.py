"""Model directories, their frozen base weights, and the cache of derived files. No torch."""

from odonet_ros.network.artifacts.architecture import Architecture
from odonet_ros.network.artifacts.base_weights import SAM_TINY, BaseWeights
from odonet_ros.network.artifacts.cache import get_cache_directory, write_atomically
from odonet_ros.network.artifacts.model_directory import (
    PUBLISHED_MODELS,
    SHIPPED_MODELS,
    Model,
    resolve_model_directory,
    write_model,
)
from odonet_ros.network.artifacts.reference_inference import (
    ReferenceResults,
    run_reference_inference,
)

__all__ = [
    "PUBLISHED_MODELS",
    "SAM_TINY",
    "SHIPPED_MODELS",
    "Architecture",
    "BaseWeights",
    "Model",
    "ReferenceResults",
    "get_cache_directory",
    "resolve_model_directory",
    "run_reference_inference",
    "write_atomically",
    "write_model",
]
