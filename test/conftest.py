import os
import shutil
import sys
import types
from pathlib import Path
from unittest import mock

import cv2
import pytest
import seeded_weights
from hypothesis import settings

from odonet_ros.cli.__main__ import main
from odonet_ros.network.artifacts import Model, resolve_model_directory
from odonet_ros.runtime import onnxruntime_backend
from odonet_ros.simulation import Scene
from odonet_ros.tracking import Tracker

# Humble always checks the types of message fields; later distributions only on request.
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"
if worker_name := os.environ.get("PYTEST_XDIST_WORKER"):
    # A DDS domain for each worker, so that parallel tests cannot discover each other.
    os.environ["ROS_DOMAIN_ID"] = str(1 + int(worker_name.removeprefix("gw")))
    # One thread for each worker: thread pools busy-wait on the cores that the others need.
    os.environ["OMP_NUM_THREADS"] = "1"
    onnxruntime_backend._MAX_USEFUL_THREADS = 1
    cv2.setNumThreads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

GOLDEN = Path(__file__).parent / "golden"
SHARED = Path(__file__).parents[2] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs real recordings in ../shared")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cache")
    with mock.patch.dict(os.environ, ODONET_CACHE=str(directory)):
        yield
    shutil.rmtree(directory)  # 3 GB, which pytest would keep after a run with any failure


@pytest.fixture(scope="session")
def model():
    return Model.open(resolve_model_directory("odonet-s"))


@pytest.fixture(scope="session")
def _loaded_tracker(private_cache):
    return Tracker("odonet-s", "cpu")


@pytest.fixture
def tracker(_loaded_tracker):
    _loaded_tracker.stop()
    return _loaded_tracker


@pytest.fixture(scope="session")
def scene():
    return Scene(seed=1, size=(640, 360))


@pytest.fixture(scope="session")
def flight(scene):
    """Twenty images at 10 Hz, and their true boxes."""
    times = [index / 10 for index in range(20)]
    return [scene.render_image(time) for time in times], [
        scene.get_target_box(time) for time in times
    ]


@pytest.fixture(scope="session")
def sequence(flight, tmp_path_factory):
    """The flight as a labelled directory of images, whose names sort wrongly as plain text."""
    directory = tmp_path_factory.mktemp("sequences") / "flight"
    directory.mkdir()
    for index, image in enumerate(flight[0]):
        cv2.imwrite(str(directory / f"{index}.PNG"), image)
    (directory / "groundtruth.txt").write_text("".join(f"{box}\n" for box in flight[1]))
    return directory


@pytest.fixture
def odonet(capfd):
    """Run the command. Return its exit status, standard output and standard error."""

    def run_command(*arguments):
        capfd.readouterr()
        return main([str(argument) for argument in arguments]), *capfd.readouterr()

    return run_command


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    """Seeded weights saved as the authors save theirs, with an object of their own classes."""
    import torch

    directory = tmp_path_factory.mktemp("checkpoints")
    module = types.ModuleType("lib.train.admin.settings")
    module.Settings = type("Settings", (), {"__module__": module.__name__})
    modules = dict.fromkeys(["lib", "lib.train", "lib.train.admin", module.__name__], module)
    for side in (224, 384):
        weights = seeded_weights.state_dict(GOLDEN / f"keys-b{side}.tsv")
        net = {name: torch.from_numpy(array) for name, array in weights.items()}
        sys.modules.update(modules)
        torch.save(
            {"net": net, "epoch": 300, "settings": module.Settings()}, directory / f"{side}.pth.tar"
        )
        for name in modules:
            del sys.modules[name]
    yield {side: directory / f"{side}.pth.tar" for side in (224, 384)}
    shutil.rmtree(directory)
