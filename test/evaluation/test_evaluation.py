"""`odonet eval` and `odonet stress`, end to end: from files on disk to the report."""

import json
import re
import shutil
from contextlib import closing

import numpy as np
import pytest
from bag_files import START_NS, write_bag
from distributed import LocalCluster

from odonet_ros.evaluation import runner
from odonet_ros.evaluation.datasets import find_sequences
from odonet_ros.evaluation.scenarios import Phase, SyntheticOcclusion
from odonet_ros.evaluation.tracker_adapters import RealTimeAdapter
from odonet_ros.geometry import Box
from odonet_ros.io.annotations import read_boxes
from odonet_ros.io.source_types import TimedImage
from odonet_ros.io.sources import open_source
from odonet_ros.tracking import Estimate, State
from odonet_ros.tracking.output.bag_writer import BagWriter


def read_results(directory):
    return json.loads((directory / "results.json").read_text(), parse_constant=pytest.fail)


@pytest.fixture
def dataset(sequence, tmp_path):
    """Two copies of the sequence, one with a name that HTML must escape."""
    for name in ("<b>flight", "other"):
        shutil.copytree(sequence, tmp_path / "dataset" / name)
    return tmp_path / "dataset"


@pytest.fixture(scope="module")
def long_sequence(scene, tmp_path_factory):
    """A ROS 1 bag of four seconds at 10 Hz, with its ground truth."""
    directory, times_s = tmp_path_factory.mktemp("long"), np.arange(40) / 10
    write_bag(directory, "ros1", map(scene.render_image, times_s))
    rows = (f"{scene.get_target_box(time_s)}\n" for time_s in times_s)
    (directory / "groundtruth.txt").write_text("".join(rows))
    return directory


def test_eval_compares_trackers_and_writes_all_outputs(odonet, dataset, tmp_path):
    trackers = ["odonet", "csrt", "lost:lost_below=1,found_from=1"]
    options = [argument for tracker in trackers for argument in ("--tracker", tracker)]
    assert odonet("eval", dataset / "<b>flight", *options, "--out", tmp_path)[0] == 0
    metrics = read_results(tmp_path)["trackers"]
    assert metrics["odonet"]["overall"] == metrics["odonet"]["sequences"]["<b>flight"]
    assert metrics["odonet"]["overall"]["auc"] > 0.75
    assert metrics["csrt"]["overall"]["precision"] == 1
    assert (metrics["lost"]["overall"]["failures"], metrics["lost"]["overall"]["ao"]) == (1, 0)
    report = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;flight" in report
    assert [report.count(text) for text in ("image/svg", '"timeline"', "image/jpeg")] == [2, 3, 1]
    assert np.isnan(read_boxes(tmp_path / "lost/<b>flight.txt")[1:]).all()
    assert np.isfinite(read_boxes(tmp_path / "toolkit/lost/<b>flight.txt")).all()


@pytest.mark.parametrize(
    ("requirement", "expected_status"),
    [("auc>=0.5", 0), ("csrt.AUC > 0.99", 1), ("gm>0", 1), ("unwarned_wrong_box_rate<=0.01", 0)],
)
def test_requirement_sets_exit_status(odonet, sequence, tmp_path, requirement, expected_status):
    options = ["--tracker", "csrt", "--require", requirement, "--out", tmp_path]
    assert odonet("eval", sequence, *options)[0] == expected_status


def test_corrupt_sequence_is_reported_and_other_runs_are_cached(
    odonet, dataset, tmp_path, monkeypatch
):
    executed_jobs, run_job = [], runner.run_job
    monkeypatch.setattr(runner, "run_job", lambda job: executed_jobs.append(job) or run_job(job))
    command = ["eval", dataset, "--every", 5, "--out", tmp_path]
    valid_image = (dataset / "other/7.PNG").read_bytes()
    (dataset / "other/7.PNG").write_bytes(b"corrupt")
    status, _, stderr = odonet(*command)
    assert status == 2
    assert "7.PNG" in stderr
    assert list(read_results(tmp_path)["trackers"]["odonet"]["sequences"]) == ["<b>flight"]
    assert read_results(tmp_path)["errors"][0]["sequence"] == "other"

    (dataset / "other/7.PNG").write_bytes(valid_image)
    cases = [([], 1), ([], 0), (["--set", "care_weight=0.4"], 2), (["--grey"], 2)]
    for options, expected_job_count in cases:
        executed_jobs.clear()
        assert odonet(*command, *options)[0] == 0
        assert len(executed_jobs) == expected_job_count


def test_change_to_any_module_changes_code_digest(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(runner.PACKAGE_DIRECTORY, tmp_path / "odonet_ros", ignore=ignore)
    compute_digest = runner.compute_code_digest.__wrapped__
    digests = [compute_digest(package)]
    for path in [*sorted(package.glob("*/__init__.py")), package / "new_module.py"]:
        with path.open("a") as file:
            file.write("changed = True\n")
        digests.append(compute_digest(package))
    (package / "new_module.py").rename(package / "new_name.py")
    digests.append(compute_digest(package))
    assert len(set(digests)) == len(digests)


def test_cached_runs_are_not_reused_after_code_change(odonet, sequence, tmp_path, monkeypatch):
    for digest, expected_run_count in [("old", 1), ("old", 1), ("new", 2)]:
        monkeypatch.setattr(runner, "compute_code_digest", lambda digest=digest: digest)
        assert odonet("eval", sequence, "--every", 10, "--out", tmp_path)[0] == 0
        assert len(list(tmp_path.glob("runs/*.npz"))) == expected_run_count


def test_serial_parallel_and_cluster_runs_give_identical_boxes(odonet, dataset, tmp_path):
    with LocalCluster(n_workers=1, threads_per_worker=2, dashboard_address=None) as cluster:
        modes = [[], ["--jobs", 2], ["--scheduler", cluster.scheduler_address]]
        for index, options in enumerate(modes):
            output_directory = tmp_path / str(index)
            assert (
                odonet("eval", dataset, "--every", 4, *options, "--out", output_directory)[0] == 0
            )
    assert len({(tmp_path / f"{index}/odonet/other.txt").read_text() for index in range(3)}) == 1


@pytest.mark.parametrize(
    "stamp_format", ["{}e-1", f"{START_NS // 10**9}.{{}}", f"{START_NS // 10**9}{{}}00000000"]
)
def test_sparse_labels_are_joined_by_stamp(odonet, flight, tmp_path, stamp_format):
    (images, boxes), label_path = flight, tmp_path / "labels.csv"
    rows = [f"{stamp_format.format(index)},{boxes[index]}" for index in (2, 5, 9)]
    label_path.write_text("\n".join(["Stamp,x,y,w,h", *rows]))
    bag = write_bag(tmp_path, "mcap", images[:12])
    command = ["eval", bag, "--groundtruth", label_path, "--tracker", "csrt", "--out", tmp_path]
    assert odonet(*command)[0] == 0
    assert len(read_boxes(tmp_path / "csrt/flight.txt")) == 10
    assert read_results(tmp_path)["trackers"]["csrt"]["overall"]["precision"] == 1
    label_path.write_text(f"t,x,y,w,h\n0,{boxes[0]}\n5,{boxes[0]}")
    assert "but has a box at" in odonet(*command)[2]


def test_report_without_ground_truth_has_states_and_latency(odonet, sequence, flight, tmp_path):
    assert odonet("eval", sequence, "--box", flight[1][0], "--out", tmp_path)[0] == 0
    overall = read_results(tmp_path)["trackers"]["odonet"]["overall"]
    assert (overall["auc"], overall["lost_share"]) == (None, 0)
    assert overall["update_ms"] > 0
    assert (tmp_path / "report.html").read_text().count('"timeline"') == 1


def test_corners_misread_as_xywh_suggest_boxes_option(odonet, sequence, tmp_path):
    np.savetxt(tmp_path / "corners.txt", [(400, 250, 449, 289)] * 20)
    command = ["eval", sequence, "--groundtruth", tmp_path / "corners.txt", "--out", tmp_path]
    assert "give --boxes corners" in odonet(*command, "--tracker", "csrt")[2]
    assert odonet(*command, "--tracker", "csrt", "--boxes", "corners")[0] == 0


class FrameIndexAdapter:
    """Returns each image's frame index, at 10 Hz, as its box."""

    description = fingerprint = ""

    def update(self, image, box=None):
        return Estimate(box=round(image.stamp * 10))

    start = update


@pytest.mark.parametrize(
    ("latency_ms", "expected_indices"),
    [(0, [1, 2, 3, 4, 5, 6, 7]), (50, [0, 1, 2, 3, 4, 5, 6]), (250, [0, 0, 0, 1, 1, 3, 3])],
)
def test_real_time_adapter_delays_estimates_and_drops_frames(latency_ms, expected_indices):
    adapter = RealTimeAdapter(FrameIndexAdapter(), latency_ms)
    adapter.start(TimedImage(None, 0), None)
    indices = [adapter.update(TimedImage(None, index / 10)).box for index in range(1, 8)]
    assert indices == expected_indices


def test_loss_on_nan_labels_counts_as_true_negative(odonet, flight, tmp_path):
    bag, recording = write_bag(tmp_path, "mcap", flight[0][:10]), tmp_path / "estimates.mcap"
    boxes = [None if 4 <= index < 7 else Box(10 + index, 20, 30, 40) for index in range(10)]
    (tmp_path / "labels.txt").write_text("".join(f"{box or 'NaN,NaN,NaN,NaN'}\n" for box in boxes))
    with closing(BagWriter(recording)) as writer:
        for image, box in zip(open_source(bag).images, boxes, strict=True):
            state = State.TRACKING if box else State.LOST
            writer.write_estimate(Estimate(state=state, box=box), image.origin)
    options = "--groundtruth", tmp_path / "labels.txt", "--tracker", f"node:recording={recording}"
    assert odonet("eval", bag, *options, "--out", tmp_path)[0] == 0
    overall = read_results(tmp_path)["trackers"]["node"]["overall"]
    assert [overall[name] for name in ("ao", "tpr", "tnr")] == [1, 1, 1]
    assert overall["lost_share"] == 3 / 9  # the initial frame is excluded
    report = (tmp_path / "report.html").read_text()
    visible_text = re.sub(r'"data:.*?"|<script.*?/script>', "", report, flags=re.S)
    assert not re.search(r"\bnan\b", visible_text, re.IGNORECASE)


def test_synthetic_occlusion_erases_target_and_shifts_image_with_labels(long_sequence, scene):
    def measure_red_excess(sample, box):
        left, top, right, bottom = map(round, Box(*box).corners)
        _, green, red = sample.image.bgr[top:bottom, left:right].mean((0, 1))
        return red - green

    scenario = SyntheticOcclusion(0, displaced=True)
    samples = list(scenario.generate_samples(*find_sequences([long_sequence])))
    phases = [sample.phase for sample in samples]
    assert phases == sorted(phases)
    assert phases.count(Phase.ABSENT) >= 10
    assert phases.count(Phase.REAPPEARED) == 10
    assert measure_red_excess(samples[-1], samples[-1].ground_truth) > 40
    occluded = [sample for sample in samples if sample.phase is Phase.ABSENT][:5]
    times_s = [sample.image.stamp - START_NS / 1e9 for sample in occluded]
    assert min(map(measure_red_excess, occluded, map(scene.get_target_box, times_s))) < 25
    assert np.hypot(*(samples[-1].ground_truth - samples[0].ground_truth)[:2]) > 60


def test_stress_reports_accuracy_occlusions_and_own_motion(odonet, long_sequence, tmp_path):
    assert odonet("stress", long_sequence, "--cuts", 1, "--out", tmp_path)[0] == 0
    results = json.loads((tmp_path / "stress.json").read_text())
    assert min(results["auc"]["care"], results["auc"]["no_care"]) > 0.75
    assert results["cuts"]["count"] == 1
    assert results["identity"]["unmodified"]["wrong_box_rate"] == 0
    assert results["identity"]["distractor_entry"]["true_negative_rate"] is not None
    assert results["still_target"]["worst"] < 0.1


def test_calibrate_rejects_too_few_samples(odonet, long_sequence, tmp_path):
    _, _, stderr = odonet("calibrate", long_sequence, "--out", tmp_path / "model")
    assert "at least 10 samples per class" in stderr
