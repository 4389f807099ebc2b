"""Reading the ODONet authors' checkpoint files without executing pickled code."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from odonet_ros.errors import InputError, summarise_error

# Checkpoints also contain instances of these classes. Each is unpickled as an empty stub class.
_AUTHORS_CLASSES = (
    "lib.train.admin.settings.Settings",
    "lib.train.admin.local.EnvironmentSettings",
    "lib.train.admin.stats.AverageMeter",
    "lib.train.admin.stats.StatValue",
)
_CROP_PX_BY_POSITION_COUNT = {245: 224, 720: 384}
_PROMPT_PREFIX = "other_model_dict.search_prompt_encoder."
_FIRST_MAIN_BLOCK, _BLOCKS_PER_GROUP = 8, 6

# Substitutions from the authors' weight names to `OdonetB`'s. All are applied, in this order.
_RENAMES = (
    (r"^encoder\.body\.patch_embed\.proj", "stem.patch_embed"),
    (r"^encoder\.body\.blocks", "stem.blocks"),
    (r"^encoder\.body\.", ""),
    (r"^neck\.interactions\.2\.deform_attention", "odop"),
    (r"^neck\.interactions", "groups"),
    (r"^other_model_dict\.down\.0", "delta_head"),
    (r"^other_model_dict\.search_prompt_encoder", "prompt_encoder"),
    (r"^other_model_dict\.search_mask_decoder\.transformer", "dv_mfi"),
    (r"^(dv_mfi.*)\.norm", r"\1.layer_norm"),
    (r"pe_layer\..*", "shared_embedding.positional_embedding"),
    (r"\.lin1", ".proj_in"),
    (r"\.lin2", ".proj_out"),
    (r"\.mlp\.(?!proj)|\.ffn\.(dwconv\.)?", "."),
    (r"\.attn\.proj|\.attn\.out_proj", ".attn.o_proj"),
    (r"\.out_proj", ".o_proj"),
    (r"\.([qv])_bias", r".\1_proj.bias"),
    (r"\.extractor\.", ".extractors.0."),
    (r"\.extra_extractors\.1", ".extractors.2"),
    (r"\.extra_extractors\.0", ".extractors.1"),
    (r"conv_offset\.0", "offset_conv"),
    (r"conv_offset\.1\.norm", "offset_norm"),
    (r"conv_offset\.3", "offset_out"),
    (r"rpe_table", "position_conv"),
)


def read_checkpoint(path: Path) -> tuple[int, dict[str, Tensor]]:
    """Return the search crop's side length in pixels, and the weights under `OdonetB`'s names."""
    weights = _read_weights(path)
    position_count = weights.get("encoder.body.pos_embed", torch.empty(0)).numel() // 512
    if (crop_px := _CROP_PX_BY_POSITION_COUNT.get(position_count)) is None:
        mismatch = f"pos_embed must have 245 or 720 positions; got {position_count}"
        raise InputError(f"{path} is neither ODONet-B224 nor B384: {mismatch}")

    # Inference reads neither the first point embedding nor the padding one, so both are optional.
    unused = torch.zeros(1, 512)
    weights.setdefault(f"{_PROMPT_PREFIX}not_a_point_embed.weight", unused)
    weights.setdefault(f"{_PROMPT_PREFIX}point_embeddings.0.weight", unused)
    points = [f"{_PROMPT_PREFIX}point_embeddings.{index}.weight" for index in range(4)]
    if all(name in weights for name in points):
        weights[f"{_PROMPT_PREFIX}point_embed.weight"] = torch.cat(list(map(weights.pop, points)))

    renamed = {}
    for name, tensor in weights.items():
        local_name = _translate_name(name)
        if "in_proj_" in local_name:
            for letter, part in zip("qkv", tensor.chunk(3), strict=True):
                renamed[local_name.replace("in_proj_", f"{letter}_proj.")] = part
        else:
            renamed[local_name] = tensor
    return crop_px, renamed


def _translate_name(name: str) -> str:
    block = re.match(r"encoder\.body\.blocks\.(\d+)(.*)", name)
    if block and int(block[1]) >= _FIRST_MAIN_BLOCK:
        group, index = divmod(int(block[1]) - _FIRST_MAIN_BLOCK, _BLOCKS_PER_GROUP)
        name = f"groups.{group}.blocks.{index}{block[2]}"
    if stage := re.match(r"decoder\.conv(\d)_([a-z]+)(.*)", name):
        name = f"head.{stage[2]}.{int(stage[1]) - 1}{stage[3]}"
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _read_weights(path: Path) -> dict[str, Tensor]:
    stubs: list[Any] = [(type("Stub", (), {}), name) for name in _AUTHORS_CLASSES]
    try:
        pickled_globals = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        if unsafe := set(pickled_globals) - set(_AUTHORS_CLASSES):
            raise pickle.UnpicklingError(f"loading it would execute {', '.join(sorted(unsafe))}")
        with torch.serialization.safe_globals(stubs):
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        weights = content.get("net") if isinstance(content, Mapping) else None
        if not isinstance(weights, Mapping) or not all(map(torch.is_tensor, weights.values())):
            raise ValueError("expected tensors under the key 'net'")
    except (OSError, ValueError, RuntimeError, pickle.UnpicklingError) as error:
        raise InputError(f"{path} is not an ODONet checkpoint: {summarise_error(error)}") from None
    return dict(weights)
