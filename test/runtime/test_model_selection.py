import logging

import pytest

from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.runtime import model_selection
from odonet_ros.runtime.model_selection import log_selection, select_model
from odonet_ros.tracking import Tracker


@pytest.fixture
def set_hardware(monkeypatch):
    def apply(core_count, features):
        monkeypatch.setattr(model_selection, "machine_has_cuda", lambda: "gpu" in features)
        monkeypatch.setattr(model_selection, "count_usable_cores", lambda: core_count)
        monkeypatch.setattr(model_selection, "has_vnni", lambda: "vnni" in features)
        monkeypatch.setattr(model_selection, "is_x86", lambda: "x86" in features)

    return apply


@pytest.mark.parametrize(
    ("core_count", "features", "backend_name", "expected", "expected_reason"),
    [
        (6, "gpu", "auto", ("odonet-s", False), "a GPU"),
        (2, "", "tensorrt", ("odonet-s", False), "a GPU"),
        (6, "gpu", "cpu", ("odonet-s", True), "6 CPU cores without VNNI"),
        (4, "x86 vnni", "auto", ("odonet-s", False), "4 CPU cores with VNNI"),
        (2, "x86 vnni", "auto", ("odonet-s", True), "2 CPU cores with VNNI"),
        (2, "x86", "auto", ("odonet-s", True), "2 CPU cores without VNNI"),
        (1, "x86", "auto", ("odonet-n", True), "1 CPU cores"),
        (2, "", "auto", ("odonet-n", True), "2 CPU cores"),
    ],
)
def test_auto_selects_by_hardware_and_logs_the_reason(
    set_hardware, caplog, core_count, features, backend_name, expected, expected_reason
):
    set_hardware(core_count, features)
    selection = select_model("auto", backend_name)
    assert (selection.name, selection.is_fast) == expected
    with caplog.at_level(logging.INFO, "odonet_ros"):
        log_selection(selection)
    assert f"selected {expected[0]}" in caplog.text
    assert expected_reason in caplog.text


def test_named_model_and_settings_override_the_hardware(set_hardware):
    set_hardware(2, "x86")
    assert Tracker().settings.glide_frames == 5
    assert Tracker("odonet-s").settings.glide_frames == 0
    assert Tracker(glide_frames=0).settings.glide_frames == 0
    assert Tracker(preset="reference").settings.glide_frames == 0


@pytest.mark.parametrize("name", ["odonet-n", "odonet-s-permissive"])
def test_other_shipped_models_track_in_int8(name, flight):
    (images, boxes), tracker = flight, Tracker(name, "cpu", precision="int8")
    tracker.start(images[0], boxes[0])
    for image, box in zip(images[1:5], boxes[1:], strict=False):
        assert compute_iou(tracker.update(image).box, box) > 0.6
