"""Writes `models/graphs`: ONNX graphs that take their weights by name.

After a change to a network, run `python -m odonet_ros.network.tracing`.
"""

import io
import warnings
from collections.abc import Mapping
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from odonet_ros.network.artifacts import Architecture, run_reference_inference
from odonet_ros.network.artifacts.architecture import ARCHITECTURES
from odonet_ros.network.layers import Network
from odonet_ros.network.loading import build_network, get_graph_inputs

# From opset 20 on, TensorRT silently samples GridSample by nearest neighbour.
OPSET = 17


@torch.no_grad()
def write_graphs(architecture: Architecture) -> None:
    """Trace each graph of `architecture` and overwrite its ONNX file."""
    network = build_network(architecture).eval()

    def trace_and_run(graph: str, tensors: Mapping[str, Any]) -> dict[str, Any]:
        inputs = {key: torch.from_numpy(tensors[key]) for key in get_graph_inputs(network, graph)}
        outputs = getattr(network, graph)(**inputs)
        path = architecture.get_graph_path(graph)
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(_trace_graph(network, graph, inputs, list(outputs)), path)
        return {key: value.contiguous().numpy() for key, value in outputs.items()}

    run_reference_inference(architecture, trace_and_run)


class _GraphModule(nn.Module):
    """Wraps one method of a network in a module, as the exporter requires."""

    def __init__(self, network: Network, name: str) -> None:
        super().__init__()
        self.network, self.name = network, name

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(getattr(self.network, self.name)(*inputs).values())


def _trace_graph(
    network: Network, graph: str, inputs: dict[str, Tensor], outputs: list[str]
) -> onnx.ModelProto:
    file: Any = io.BytesIO()
    with warnings.catch_warnings():
        # Shapes are static by design, and only the TorchScript exporter emits opset 17 directly.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _GraphModule(network, graph).eval(),
            tuple(inputs.values()),
            file,
            input_names=list(inputs),
            output_names=outputs,
            opset_version=OPSET,
            export_params=False,
            keep_initializers_as_inputs=True,  # otherwise equal weights are deduplicated
            do_constant_folding=False,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    for value in model.graph.input:
        value.name = value.name.removeprefix("network.")
    for node in model.graph.node:
        node.input[:] = [name.removeprefix("network.") for name in node.input]
        node.doc_string = ""
    _deduplicate_constants(model.graph)
    return model


def _deduplicate_constants(graph: onnx.GraphProto) -> None:
    """Keep one copy of each large constant; the tracer emits one for every use."""
    first_names: dict[bytes, str] = {}
    for node in graph.node:
        if node.op_type == "Constant" and node.ByteSize() > 1000:
            first = first_names.setdefault(node.attribute[0].SerializeToString(), node.output[0])
            if first != node.output[0]:
                node.CopyFrom(onnx.helper.make_node("Identity", [first], node.output))


if __name__ == "__main__":
    for architecture in ARCHITECTURES:
        write_graphs(architecture)
