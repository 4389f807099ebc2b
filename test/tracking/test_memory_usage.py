"""The tracker's memory is bounded. benchmarks/soak.py tests the node for longer."""

import gc
import subprocess
import sys
import tracemalloc

import pytest

from odonet_ros.io import Frame
from odonet_ros.tracking import State
from odonet_ros.tracking.localisation.localiser import Localiser
from odonet_ros.tracking.redetection.global_search import GlobalSearch

# It prints anonymous memory only. The kernel may evict libraries' pages, which would hide a leak.
PANNING_SCRIPT = """
import math, pathlib
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.simulation import Scene
from odonet_ros.tracking import Tracker

scene = Scene(seed=1, size=(640, 360))
tracker = Tracker("odonet-s", "cpu", threads=1, glide_frames=30)
image, box = scene.render_image(0), scene.get_target_box(0)
top = round(box.y) - 20
for index in range(5001):
    left = round(box.x - 35 + 25 * math.sin(index / 100))
    region = image[top : top + 72, left : left + 96]
    ground_truth = box._replace(x=box.x - left, y=box.y - top)
    stamp = index / 100
    estimate = tracker.update(region, stamp) if index else tracker.start(region, ground_truth, 0)
    if index in (1000, 5000):
        assert compute_iou(estimate.box, ground_truth) > 0.5
        print(pathlib.Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0])
"""


@pytest.mark.usefixtures("tracker")  # builds the cache
def test_resident_memory_after_5000_frames_equals_that_after_1000():
    early_kib, late_kib = map(
        int, subprocess.check_output([sys.executable, "-c", PANNING_SCRIPT]).split()
    )
    assert late_kib == pytest.approx(early_kib, rel=0.05)


def test_python_allocations_do_not_grow_with_frame_count(tracker, flight, monkeypatch):
    """One inference, with its crop, is replayed, so that 800 frames take seconds."""
    image, box, outputs, run = flight[0][0], flight[1][0], {}, tracker.backend.run_step
    tracker.start(image, box)

    def run_memoised(graph, tensors):
        outputs[graph] = outputs.get(graph) or run(graph, tensors)
        return {name: tensor.copy() for name, tensor in outputs[graph].items()}

    tracker.update(image)
    monkeypatch.setattr(tracker.backend, "run_step", run_memoised)
    crop = tracker._pipeline._localiser._crop_frame(Frame(image), box, 4 * box.size)
    monkeypatch.setattr(Localiser, "_crop_frame", lambda *_: (crop[0], crop[1].copy()))
    tracemalloc.start()
    allocated_bytes = []
    for _ in range(2):
        assert all(tracker.update(image).state is State.TRACKING for _ in range(400))
        allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert allocated_bytes[1] == pytest.approx(allocated_bytes[0], rel=0.1)


def test_interrupted_search_is_freed_without_garbage_collection(tracker, flight):
    """In a reference cycle, it and its frame would stay until a full collection, hours later."""
    images, ground_truth = flight
    gc.collect()
    gc.disable()
    try:
        tracker.start(images[0], ground_truth[0])
        assert tracker.update(images[0] * 0).state is State.LOST
        tracker.stop()
        assert not [each for each in gc.get_objects() if type(each) is GlobalSearch]
    finally:
        gc.enable()
