"""B224 and B384 match golden outputs from the authors' implementation."""

import os

import numpy as np
import pytest
import seeded_weights
import torch
from conftest import GOLDEN

from odonet_ros.errors import InputError
from odonet_ros.network.artifacts import run_reference_inference
from odonet_ros.network.loading import load_checkpoint
from odonet_ros.tracking import Tracker

OUTPUT_NAMES = ("score_map", "size_map", "offset_map", "delta", "offline_offset")


def assert_matches_golden_forward(run_graph, crop_px):
    arrays = seeded_weights.forward_inputs(crop_px)
    templates = [
        run_graph("embed", {"template_crop": crop[None], "template_box": box[None]})["template"]
        for crop, box in zip(arrays["templates"], arrays["template_boxes"], strict=True)
    ]
    inputs = {
        "features": run_graph("encode", {"crop": arrays["search"][None]})["features"],
        "templates": np.stack(templates, 1),
        "prompt_box": arrays["prompt_box"][None],
        "online_offset": arrays["online_offset"][None],
        "online_weight": np.float32([0.5]),
    }
    outputs, golden = (
        run_graph("locate", inputs),
        np.load(GOLDEN / f"golden-forward-b{crop_px}.npz"),
    )
    for name in OUTPUT_NAMES:
        np.testing.assert_allclose(outputs[name][0], golden[name], atol=1e-4, err_msg=name)


@pytest.mark.parametrize("crop_px", [224, 384])
@torch.no_grad()
def test_network_matches_the_golden_forward_pass(checkpoints, crop_px):
    network, architecture = load_checkpoint(checkpoints[crop_px])

    def run_graph(graph, inputs):
        outputs = getattr(network, graph)(**{name: torch.tensor(x) for name, x in inputs.items()})
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    assert architecture.crop_px == crop_px
    assert_matches_golden_forward(run_graph, crop_px)


@pytest.mark.parametrize("crop_px", [224, 384])
def test_exported_graphs_match_the_golden_forward_pass(checkpoints, crop_px):
    assert_matches_golden_forward(
        Tracker(checkpoints[crop_px], "cpu", precision="fp32").backend.run_step, crop_px
    )


@pytest.mark.parametrize("case", ["update", "fixed", "tiny"])
def test_reference_preset_reproduces_the_golden_track(checkpoints, case):
    golden = np.load(GOLDEN / "golden-track-b224.npz")
    threshold, interval, capacity = golden[f"{case}_settings"].tolist()
    tracker = Tracker(
        checkpoints[224],
        "cpu",
        precision="fp32",
        preset="reference",
        template_threshold=threshold,
        template_interval=interval,
        template_capacity=capacity,
    )
    expected = golden[f"{case}_boxes"]
    first, *rest = seeded_weights.video()[0][: len(expected) + 1, ..., ::-1]
    tracker.start(first, golden[f"{case}_init_box"])
    np.testing.assert_allclose([tracker.update(bgr).box for bgr in rest], expected, atol=0.01)


def test_locate_merged_equals_locate_with_identical_templates(checkpoints):
    tracker = Tracker(checkpoints[224], "cpu", precision="fp32")
    results = run_reference_inference(tracker.model.architecture, tracker.backend.run_step)
    for name in OUTPUT_NAMES:
        merged, unmerged = (results[graph][1][name] for graph in ("locate_merged", "locate"))
        np.testing.assert_allclose(merged, unmerged, atol=1e-4, err_msg=name)


def test_exported_checkpoint_opens_by_name_and_reports_target_loss(checkpoints, odonet):
    with pytest.raises(InputError, match="odonet-b224 is not installed"):
        Tracker("odonet-b224")
    assert odonet("export", checkpoints[224])[0] == 0
    tracker = Tracker("odonet-b224", "cpu")
    frames, boxes = seeded_weights.video()
    tracker.start(frames[7, ..., ::-1], boxes[7])
    has_box = [tracker.update(rgb[..., ::-1]).box is not None for rgb in frames[8:12]]
    assert has_box == [True, False, False, True]


def test_checkpoint_with_pickled_code_is_rejected(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"net": {}, "settings": Payload()}, tmp_path / "bad.pth.tar")
    with pytest.raises(InputError, match=r"would execute \w+\.mkdir"):
        load_checkpoint(tmp_path / "bad.pth.tar")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("encoder.body.fc_norm.bias", None, "is missing the weight fc_norm.bias"),
        ("encoder.body.fc_norm.bias", torch.zeros(3), r"must have shape \(512,\); got \(3,\)"),
        ("encoder.body.other", torch.zeros(3), "unexpected weights, such as other"),
        ("encoder.body.pos_embed", None, "neither ODONet-B224 nor B384"),
    ],
)
def test_checkpoint_with_mismatched_weights_is_rejected(tmp_path, name, value, message):
    shapes = seeded_weights.read_keys(GOLDEN / "keys-b224.tsv")
    net = {key: torch.zeros(()).expand(shape) for key, shape in shapes.items()} | {name: value}
    torch.save({"net": {key: x for key, x in net.items() if x is not None}}, tmp_path / "net.pth")
    with pytest.raises(InputError, match=message):
        load_checkpoint(tmp_path / "net.pth")
