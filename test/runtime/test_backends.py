"""The `cpu` and `torch` back ends, their verification, and the selection of a back end."""

import numpy as np
import onnx
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from odonet_ros.errors import BackendError
from odonet_ros.network.artifacts import run_reference_inference
from odonet_ros.runtime import factory, onnxruntime_backend
from odonet_ros.runtime.backend import BackendUnavailableError, verify_outputs
from odonet_ros.runtime.cuda import machine_has_cuda
from odonet_ros.runtime.torch_backend import TorchBackend
from odonet_ros.tracking import Tracker

requires_no_gpu = pytest.mark.skipif(machine_has_cuda(), reason="this machine has a GPU")


@pytest.fixture(scope="module")
def reference(model):
    torch.backends.cudnn.allow_tf32 = False
    return run_reference_inference(model.architecture, TorchBackend(model).run_step)


def test_shipped_onnx_graphs_match_torch(model, reference):
    backend = onnxruntime_backend.open_cpu(model, "fp32", threads=0)
    for graph, (inputs, expected_outputs) in reference.items():
        outputs = backend.run_step(graph, inputs)
        assert outputs.keys() == expected_outputs.keys()
        for name, expected in expected_outputs.items():
            np.testing.assert_allclose(outputs[name], expected, atol=1e-3, rtol=1e-3, err_msg=name)


def test_torch_step_uses_no_host_tensor_that_would_prevent_graph_capture(model, reference):
    class ForbidHostTensors(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            tensors = [x for x in tree_leaves((arguments, options)) if isinstance(x, torch.Tensor)]
            assert all(tensor.is_meta or tensor.ndim == 0 for tensor in tensors), function
            assert "lift_fresh" not in str(function)
            return function(*arguments, **options or {})

    backend = TorchBackend(model)
    backend._network.to("meta")
    inputs = {name: torch.tensor(x, device="meta") for name, x in reference["locate"][0].items()}
    step = "encode+segment+remember+locate"
    backend.compute_outputs(step, inputs)  # the warm-up run may use host tensors
    with ForbidHostTensors():
        assert backend.compute_outputs(step, inputs)["score_map"].shape == (1, 14, 14)


def test_prompt_and_online_offset_inputs_affect_the_offset_map(tracker, reference):
    inputs, _ = reference["locate"]
    baseline = tracker.backend.run_step("locate", inputs)
    for name, value in [("prompt_box", 0.15), ("online_offset", 0.5), ("online_weight", 1)]:
        changed = tracker.backend.run_step(
            "locate", inputs | {name: np.full_like(inputs[name], value)}
        )
        assert abs(changed["offset_map"] - baseline["offset_map"]).max() > 0.01, name
    assert abs(baseline["offline_offset"]).max() > 1e-3


def test_grid_sample_uses_the_opset_and_mode_that_tensorrt_parses_correctly(model):
    graph = onnx.load(model.architecture.get_graph_path("locate"))
    assert [opset.version for opset in graph.opset_import] == [17]
    (sampler,) = (node for node in graph.graph.node if node.op_type == "GridSample")
    assert onnx.helper.get_node_attr_value(sampler, "mode") == b"bilinear"


@pytest.mark.parametrize("factor", [0.0, np.nan])
def test_verification_rejects_outputs_that_differ_from_the_reference(tracker, reference, factor):
    inputs, expected = reference["remember"]
    scaled_reference = {"remember": (inputs, {"template": expected["template"] * factor})}
    with pytest.raises(BackendError, match=r"template must be within 30.0% of the fp32 reference"):
        verify_outputs(tracker.backend, scaled_reference, tolerance=0.3)


def test_reduced_range_int8_for_cpus_without_vnni_passes_verification(model, monkeypatch):
    monkeypatch.setattr(onnxruntime_backend, "_int8_sums_saturate", lambda: True)
    assert "int8" in onnxruntime_backend.open_cpu(model, "int8", threads=0).description


def test_corrupt_cache_entry_is_rebuilt(tracker, caplog):
    """No session loads `pick` at start-up, so only its checksum can reveal the corruption."""
    (tracker.backend._engine._directory / "pick.onnx").write_bytes(b"corrupt")
    assert Tracker(backend="cpu").backend.description == tracker.backend.description
    assert "rebuilding" in caplog.text


@requires_no_gpu
def test_explicit_backend_never_falls_back():
    with pytest.raises(BackendUnavailableError):
        Tracker(backend="tensorrt")


@requires_no_gpu
def test_unused_gpu_gives_a_warning_with_the_reasons(tracker, monkeypatch):
    assert Tracker().backend_warning is None
    monkeypatch.setattr(factory, "machine_has_cuda", lambda: True)
    warning = Tracker().backend_warning
    assert "runs on the CPU" in warning
    assert "reports no CUDA device" in warning
