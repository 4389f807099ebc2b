"""The initial weights of `odonet-n`: a least-squares fit of each narrow layer to the teacher.

Layers are fitted in the order in which they run, on the student's own activations, and against
the teacher's. Each layer so corrects what it can of the errors before it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from odonet_ros.network.hiera import Hiera, group_tokens
from odonet_ros.network.mask_network import MAP_NAMES
from odonet_ros.network.odonet_n import NarrowAttention, OdonetN
from odonet_ros.network.odonet_s import OdonetS
from odonet_ros.training.low_rank import (
    compute_covariance,
    factorise_product,
    fit_linear,
    select_units,
)
from odonet_ros.training.rollout import Batch, Rollout, encode_clips

_Activation = Callable[[Tensor], Tensor]
_Targets = dict[nn.Module, Callable[[], Tensor]]
"""For each linear layer to fit, a function that returns its expected output when the layer runs."""


class _Mlp(NamedTuple):
    proj_in: nn.Linear
    proj_out: nn.Linear
    activation: _Activation


@torch.no_grad()
def fit_student(student: OdonetN, teacher: OdonetS, clips: Batch) -> None:
    """Set all the weights of `student`. The memory needed is about 20 MB for each crop."""
    shapes = {name: x.shape for name, x in student.state_dict().items()}
    unchanged = {name: x for name, x in teacher.state_dict().items() if x.shape == shapes.get(name)}
    student.load_state_dict(unchanged, strict=False)
    features = _fit_encoder(student, teacher, clips["crop"])

    memory, source_mlps = teacher.memory_attention, list(_list_mlps(teacher))
    with _record_inputs([memory, *(mlp.proj_in for mlp in source_mlps)]) as calls:
        Rollout(teacher)(clips)
    for mlp, source_mlp in zip(_list_mlps(student), source_mlps, strict=True):
        _fit_mlp(
            mlp, source_mlp, torch.cat([x.flatten(0, -2) for (x,) in calls[source_mlp.proj_in]])
        )

    *by_frame, positions = zip(*calls[memory], strict=True)
    expected, templates = (torch.stack(x, 1).flatten(0, 1) for x in by_frame)
    tokens = features[:, 1:].flatten(0, 1) + memory.positions
    expected, keys = expected + memory.positions, templates + positions[0]
    for layer, source in zip(student.memory_attention.layers, memory.layers, strict=True):
        tokens, expected = _fit_memory_layer(layer, source, tokens, expected, templates, keys)


def _fit_mlp(mlp: _Mlp, source: _Mlp, inputs: Tensor) -> None:
    hidden = source.proj_in(inputs)
    fit_linear(
        mlp.proj_in, inputs, _select_hidden(mlp.proj_in, hidden, mlp.activation, source.proj_out)
    )
    expected = source.proj_out(source.activation(hidden))
    fit_linear(mlp.proj_out, mlp.activation(mlp.proj_in(inputs)), expected)


def _fit_encoder(student: OdonetN, teacher: OdonetS, crops: Tensor) -> Tensor:
    """Return the student's features of `crops`, whose leading dimensions are `(clips, frames)`."""
    encoder, backbone = student.vision_encoder, cast(Hiera, teacher.vision_encoder.backbone)
    tokens = expected = encoder.backbone.embed_patches(crops.flatten(0, 1))
    stages = []
    for block, source in zip(encoder.backbone.blocks, backbone.blocks, strict=False):
        if block.has_pooling:
            stages.append(tokens)
        tokens, expected = _fit_block(block, source, tokens, expected)
    maps = [encode_clips(teacher, clip[None]) for clip in crops]
    for layer, name, inputs in zip(encoder.neck, MAP_NAMES, (tokens, *stages[::-1]), strict=True):
        inputs = encoder.backbone.restore_row_order(inputs)
        fit_linear(cast(nn.Linear, layer), inputs, torch.cat([each[name] for each in maps]))
    features = encoder.backbone.restore_row_order(encoder.neck[0](tokens))
    return features.unflatten(0, crops.shape[:2])


def _fit_block(block: Any, source: Any, tokens: Tensor, expected: Tensor) -> tuple[Tensor, Tensor]:
    """Return the outputs of `block` for `tokens`, and those of `source` for `expected`."""
    with _record_inputs([source.layer_norm2]) as calls:
        output = source(expected)
    ((attended,),) = calls[source.layer_norm2]
    normed, mlp = source.layer_norm1(expected), source.mlp
    query, key, value = source.project_windows(normed)
    targets = _narrow_attention(block.attn, query, key, value, source.attn["proj"].weight)
    shortcut = tokens
    if block.has_pooling:
        fit_linear(block.proj, block.layer_norm1(tokens), source.proj(normed))
        shortcut = group_tokens(block.proj(block.layer_norm1(tokens))).amax(2)
    hidden = mlp["proj_in"](source.layer_norm2(attended))
    hidden = _select_hidden(block.proj_in, hidden, functional.gelu, mlp["proj_out"])
    with _record_inputs([block.layer_norm2]) as calls:
        targets |= {
            block.attn.o_proj: lambda: attended - shortcut,
            block.proj_in: lambda: hidden,
            block.proj_out: lambda: output - calls[block.layer_norm2][0][0],
        }
        return _run_fitting(block, targets, tokens), output


def _fit_memory_layer(
    layer: Any, source: Any, tokens: Tensor, expected: Tensor, templates: Tensor, keys: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the outputs of `layer` for `tokens`, and those of `source` for `expected`."""
    with _record_inputs([source.layer_norm2, source.layer_norm3]) as calls:
        output = source(expected, templates, keys)
    ((after_self,),), ((after_cross,),) = calls[source.layer_norm2], calls[source.layer_norm3]
    normed, own, cross = source.layer_norm1(expected), source.self_attn, source.cross_attn_image
    query, key = (source.rotary(projection, normed) for projection in (own.q_proj, own.k_proj))
    targets = _narrow_attention(layer.self_attn, query, key, own.v_proj(normed), own.o_proj.weight)
    query = source.rotary(cross.q_proj, source.layer_norm2(after_self))
    key, value = source.rotary(cross.k_proj, keys).flatten(1, 2), templates.flatten(1, 2)
    out_weight = cross.o_proj.weight @ cross.v_proj.weight
    targets |= _narrow_attention(layer.cross_attn_image, query, key, value, out_weight)
    hidden = source.linear1(source.layer_norm3(after_cross))
    hidden = _select_hidden(layer.mlp.proj_in, hidden, functional.relu, source.linear2)
    with _record_inputs([layer.layer_norm2, layer.layer_norm3]) as calls:
        targets |= {
            layer.self_attn.o_proj: lambda: after_self - tokens,
            layer.cross_attn_image.o_proj: lambda: after_cross - calls[layer.layer_norm2][0][0],
            layer.mlp.proj_in: lambda: hidden,
            layer.mlp.proj_out: lambda: output - calls[layer.layer_norm3][0][0],
        }
        return _run_fitting(layer, targets, tokens, templates, keys), output


def _narrow_attention(
    attention: NarrowAttention, query: Tensor, key: Tensor, value: Tensor, out_weight: Tensor
) -> _Targets:
    """Return the targets of the three input projections: each head's principal subspaces."""
    head_count, heads = attention.head_count, []
    rank = attention.q_proj.out_features // head_count
    scale = (rank * head_count / query.shape[-1]) ** 0.5  # attention divides by the width's root
    by_head = (x.chunk(head_count, -1) for x in (query, key, value, out_weight))
    for q, k, v, weight in zip(*by_head, strict=True):
        # The softmax ignores what all keys have in common.
        moments = compute_covariance(q, False), compute_covariance(k - k.mean(1, keepdim=True))
        to_query, to_key = factorise_product(*moments, rank)
        mixed = ((q * q.shape[-1] ** -0.5) @ k.mT).softmax(-1) @ v
        moments = compute_covariance(mixed), compute_covariance(weight, False)
        to_value = factorise_product(*moments, rank)[0]
        heads.append((q @ to_query * scale, k @ to_key, v @ (to_value / (v @ to_value).std())))
    queries, keys, values = (torch.cat(x, -1) for x in zip(*heads, strict=True))
    return {
        attention.q_proj: lambda: queries,
        attention.k_proj: lambda: keys,
        attention.v_proj: lambda: values,
    }


def _select_hidden(
    proj_in: nn.Linear, hidden: Tensor, activation: _Activation, source_out: nn.Linear
) -> Tensor:
    """Return the channels of the teacher's `hidden` that `proj_in` is to reproduce."""
    return hidden[..., select_units(activation(hidden), source_out.weight, proj_in.out_features)]


def _list_mlps(network: Any) -> Iterator[_Mlp]:
    """Yield the MLPs of the memory encoder, the mask decoder and DV-MFI."""
    for block in network.memory_encoder.memory_fuser["layers"]:
        yield _Mlp(block.pointwise_conv1, block.pointwise_conv2, functional.gelu)
    for layer in (*network.mask_decoder.transformer.layers, *network.tracker.dv_mfi.layers):
        yield _Mlp(layer.mlp.proj_in, layer.mlp.proj_out, functional.relu)


def _run_fitting(module: nn.Module, targets: _Targets, *inputs: Tensor) -> Tensor:
    """Run `module`, and fit each layer in `targets` just before that layer runs."""

    def fit_layer(layer: nn.Module, arguments: tuple[Tensor]) -> None:
        fit_linear(cast(nn.Linear, layer), arguments[0], targets[layer]())

    with ExitStack() as stack:
        for layer in targets:
            stack.enter_context(layer.register_forward_pre_hook(fit_layer))
        return module(*inputs)


@contextmanager
def _record_inputs(modules: Iterable[nn.Module]) -> Iterator[dict[nn.Module, list[Any]]]:
    """Yield a map from each module to the arguments of each of its calls."""
    calls: dict[nn.Module, list[Any]] = defaultdict(list)
    with ExitStack() as stack:
        for module in modules:
            stack.enter_context(module.register_forward_pre_hook(lambda x, y: calls[x].append(y)))
        yield calls
