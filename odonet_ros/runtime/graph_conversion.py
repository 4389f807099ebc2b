"""Conversion of a model's weightless ONNX graphs to self-contained fp32, fp16 or int8 ones."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from odonet_ros.network.artifacts import Model
from odonet_ros.runtime.onnxruntime_loader import import_onnxruntime

_FP16_OPERATORS = {"MatMul", "Gemm", "Conv", "ConvTranspose"}


def write_fp32(model: Model, directory: Path) -> None:
    """Write each graph with embedded weights and folded constants, in standard operators."""
    onnxruntime = import_onnxruntime()
    for name in model.architecture.graphs:
        path = directory / f"{name}.onnx"
        # The weights are reloaded for each graph, so that they are freed before constant folding.
        graph_path = model.architecture.get_graph_path(name)
        onnx.save(_embed_weights(onnx.load(graph_path), model.load_merged_weights()), path)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(path)
        options.log_severity_level = 3
        onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def _embed_weights(model: onnx.ModelProto, weights: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    for tensor in list(model.graph.input):
        if tensor.name in weights:
            shape = [dimension.dim_value for dimension in tensor.type.tensor_type.shape.dim]
            array = weights[tensor.name].astype(np.float32).reshape(shape)
            model.graph.initializer.append(numpy_helper.from_array(array, tensor.name))
            model.graph.input.remove(tensor)
    return model


def write_int8(source: Path, destination: Path, reduce_range: bool) -> None:
    """Quantise the linear layers dynamically. `reduce_range` limits their weights to 7 bits."""
    quantize_dynamic = import_onnxruntime("quantization").quantize_dynamic
    # It would configure the root logger to recommend the folding that `write_fp32` has done.
    null_handler = logging.NullHandler()
    logging.root.addHandler(null_handler)
    try:
        quantize_dynamic(
            source,
            destination,
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            reduce_range=reduce_range,
        )
    finally:
        logging.root.removeHandler(null_handler)


def write_fp16(source: Path, destination: Path) -> None:
    """Convert matrix products and convolutions to fp16, as torch's autocast does.

    Norms, softmax, residual sums, angles and sampling positions stay in fp32, to avoid overflow
    and pixel-sized rounding errors. Each type change is a Cast node, for strongly typed engines.
    """
    model = onnx.load(source)
    graph = model.graph
    weights = {weight.name: weight for weight in graph.initializer}
    nodes, fp16_names = [], set()
    for node in graph.node:
        if node.op_type not in _FP16_OPERATORS:
            nodes.append(node)
            continue
        for name in (name for name in node.input if name not in fp16_names):
            fp16_names.add(name)
            if name in weights:
                fp16_array = numpy_helper.to_array(weights[name]).astype(np.float16)
                graph.initializer.append(numpy_helper.from_array(fp16_array, f"{name}.fp16"))
            else:
                nodes.append(_make_cast_node(name, f"{name}.fp16", TensorProto.FLOAT16))
        (output,) = node.output
        node.input[:] = [f"{name}.fp16" for name in node.input]
        node.output[0] = f"{output}.fp16"
        fp16_names.add(output)
        nodes += [node, _make_cast_node(f"{output}.fp16", output, TensorProto.FLOAT)]
    used_names = {name for node in nodes for name in node.input}
    used_weights = [weight for weight in graph.initializer if weight.name in used_names]
    fp16_graph = helper.make_graph(nodes, graph.name, graph.input, graph.output, used_weights)
    opsets = [opset for opset in model.opset_import if not opset.domain]  # the standard domain
    model = helper.make_model(fp16_graph, opset_imports=opsets, ir_version=model.ir_version)
    onnx.save(model, destination)


def _make_cast_node(source: str, destination: str, data_type: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [destination], to=data_type)
