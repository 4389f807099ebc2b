"""The `tensorrt` back end: real builds and a fake runtime, and real inference given a GPU."""

import random
import sys
from types import SimpleNamespace

import fake_tensorrt
import pytest

from odonet_ros.errors import BackendError
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.network.artifacts import run_reference_inference
from odonet_ros.runtime import graph_conversion
from odonet_ros.runtime.backend import BackendUnavailableError, verify_box
from odonet_ros.runtime.cuda import machine_has_cuda
from odonet_ros.runtime.factory import open_model
from odonet_ros.runtime.onnxruntime_backend import open_cpu
from odonet_ros.runtime.tensorrt_builder import BuildOptions, build_engine, list_build_options
from odonet_ros.tracking import Tracker

GRAPH_COUNT = 5  # of odonet-s


def get_fp32_graphs(model):
    """Return the paths in the `cpu` back end's cache, to avoid seconds of conversion per test."""
    return list(open_cpu(model, "fp32", threads=1)._directory.glob("*.onnx"))


def create_symlinks(paths, directory):
    for path in paths:
        (directory / path.name).symlink_to(path)


@pytest.fixture(scope="module")
def shipped_graphs(model):
    yield get_fp32_graphs(model)
    fake_tensorrt.load_session.cache_clear()  # it holds a copy of each graph's weights


@pytest.fixture(scope="module")
def fp16_directory(shipped_graphs, tmp_path_factory):
    """The shipped graphs in fp16, converted once for all builds with the fake TensorRT."""
    directory = tmp_path_factory.mktemp("fp16")
    for path in shipped_graphs:
        graph_conversion.write_fp16(path, directory / path.name)
    return directory


@pytest.mark.parametrize("name", ["odonet-s", 224, 384])
def test_real_graphs_parse_and_build(name, checkpoints, tmp_path):
    trt = pytest.importorskip("tensorrt_rtx_bindings")
    model = open_model(str(checkpoints.get(name, name)))
    create_symlinks(get_fp32_graphs(model), tmp_path)
    precisions = ["fp16", "fp32"] if name == "odonet-s" else ["fp16"]
    for graph in model.architecture.graphs:
        path = tmp_path / f"{graph}.onnx"
        sizes = [len(build_engine(trt, path, BuildOptions(precision))) for precision in precisions]
        assert sizes[0] > 1e6
        assert sizes == sorted(sizes)


def assert_tracks_target(tracker, flight):
    images, ground_truth = flight
    tracker.start(images[0], ground_truth[0])
    boxes = [tracker.update(image).box for image in images[1:4]]
    assert compute_iou(boxes, ground_truth[1:4]).min() > 0.7


@pytest.mark.skipif(not machine_has_cuda(), reason="needs a GPU")
@pytest.mark.parametrize("backend", ["tensorrt", "torch"])
def test_default_model_tracks_on_a_gpu(backend, flight):
    pytest.importorskip(backend)
    tracker = Tracker(backend=backend)
    assert_tracks_target(tracker, flight)
    assert tracker.backend.on_gpu
    assert "eager" not in tracker.backend.description


@pytest.mark.skipif(not machine_has_cuda(), reason="needs a GPU")
@pytest.mark.parametrize("backend", ["tensorrt", "torch"])
@pytest.mark.parametrize("crop_px", [224, 384])
def test_published_models_match_the_fp32_box_on_a_gpu(backend, crop_px, checkpoints):
    pytest.importorskip(backend)
    fp32_tracker = Tracker(checkpoints[crop_px], "cpu", precision="fp32")
    reference = run_reference_inference(
        fp32_tracker.model.architecture, fp32_tracker.backend.run_step
    )
    verify_box(Tracker(checkpoints[crop_px], backend).backend, reference)


@pytest.fixture
def install_fake_tensorrt(monkeypatch, tmp_path, shipped_graphs, fp16_directory):
    def link_graphs(_, directory):
        create_symlinks(shipped_graphs, directory)

    def link_fp16_graph(source, destination):
        destination.symlink_to(fp16_directory / source.name)

    monkeypatch.setattr(graph_conversion, "write_fp32", link_graphs)
    monkeypatch.setattr(graph_conversion, "write_fp16", link_fp16_graph)
    monkeypatch.setenv("ODONET_CACHE", str(tmp_path))

    def install_modules(**options):
        cuda = fake_tensorrt.FakeCudaRuntime()
        trt = fake_tensorrt.create_tensorrt_module(cuda, **options)
        monkeypatch.setitem(sys.modules, "cuda.bindings", SimpleNamespace(runtime=cuda))
        monkeypatch.setitem(sys.modules, "tensorrt", trt)
        return trt

    return install_modules


def test_export_builds_engines_which_are_rebuilt_if_corrupt_or_from_another_version(
    install_fake_tensorrt, odonet, flight, tmp_path, caplog
):
    trt = install_fake_tensorrt()
    assert odonet("export", "--backend", "tensorrt")[0] == 0
    assert len(trt.built_graphs) == GRAPH_COUNT
    tracker = Tracker(backend="tensorrt")
    assert tracker.backend.description == "TensorRT 10.3.0, fp16, Fake GPU"
    assert_tracks_target(tracker, flight)
    assert len(trt.built_graphs) == GRAPH_COUNT

    next(tmp_path.rglob("locate.engine")).write_bytes(random.Random(0).randbytes(999))
    assert Tracker(backend="tensorrt").backend.description == tracker.backend.description
    assert "locate.engine" in caplog.text
    assert len(trt.built_graphs) == 2 * GRAPH_COUNT

    newer_trt = install_fake_tensorrt(version="10.16.0")
    assert Tracker(backend="tensorrt").backend.description.startswith("TensorRT 10.16.0")
    assert len(newer_trt.built_graphs) == GRAPH_COUNT


def test_frame_takes_two_graph_launches_with_no_allocation_and_small_transfers(
    install_fake_tensorrt, flight
):
    call_log, (images, ground_truth) = install_fake_tensorrt().cuda.call_log, flight
    tracker = Tracker(backend="tensorrt", care_views=3)
    tracker.start(images[0], ground_truth[0], 0)
    for index in range(1, 20):
        if index == 15:
            call_log.clear()
        assert compute_iou(tracker.update(images[index], index / 10).box, ground_truth[index]) > 0.7
    assert (call_log.count("cudaGraphLaunch"), call_log.count("cudaStreamSynchronize")) == (10, 10)
    assert not {"cudaMalloc", "cudaMallocHost"} & set(call_log)
    upload_sizes, download_sizes = (
        sorted({entry[1] for entry in call_log if entry[0] == f"cudaMemcpy{direction}"})
        for direction in ("HostToDevice", "DeviceToHost")
    )
    assert upload_sizes[-2:] == [56 * 56 * 4, 224 * 224 * 3]  # the mask and the crop
    assert download_sizes[-2:] == [56 * 56 * 4, 196 * 352 * 4]  # the mask and CARE's features


def test_engine_that_fails_verification_is_not_cached(install_fake_tensorrt, tmp_path):
    install_fake_tensorrt(faulty_fp16=True)
    with pytest.raises(BackendError, match="of the fp32 reference"):
        Tracker(backend="tensorrt", precision="fp16")
    assert not list(tmp_path.rglob("*.engine"))
    assert "fp32" in Tracker(backend="tensorrt").backend.description


def test_tensorrt_10_falls_back_to_weak_typing_in_each_precision():
    trt = SimpleNamespace(BuilderFlag=SimpleNamespace(FP16=0))
    expected = [("fp16", True), ("fp16", False), ("fp32", True), ("fp32", False)]
    assert list_build_options(trt, "auto") == expected
    assert list_build_options(trt, "fp32") == expected[2:]
    assert list_build_options(SimpleNamespace(BuilderFlag=None), "auto") == expected[::2]


def test_cached_engines_run_without_onnxruntime(install_fake_tensorrt, flight, monkeypatch):
    install_fake_tensorrt()
    Tracker(backend="tensorrt")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)  # importing it now fails
    assert_tracks_target(Tracker(backend="tensorrt"), flight)


def test_tensorrt_before_10_3_is_rejected(install_fake_tensorrt):
    install_fake_tensorrt(version="8.6.2")
    with pytest.raises(BackendUnavailableError, match=r"must be 10\.3 or later; got 8\.6\.2"):
        Tracker(backend="tensorrt")
