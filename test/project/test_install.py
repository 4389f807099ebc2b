"""The wheel is complete, and works without the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.io.annotations import read_boxes

ROOT = Path(__file__).parents[2]
PACKAGED_DIRECTORIES = "odonet_ros", "models", "msg"


def test_wheel_has_every_file_and_tracks_outside_the_checkout(sequence, flight, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for directory in (*PACKAGED_DIRECTORIES, "requirements"):
        shutil.copytree(
            ROOT / directory, source / directory, ignore=shutil.ignore_patterns("__pycache__")
        )
    for file in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md"):
        shutil.copy(ROOT / file, source)
    expected = {
        Path("odonet_ros", str(file.relative_to(source)).removeprefix("odonet_ros/"))
        for directory in PACKAGED_DIRECTORIES
        for file in (source / directory).rglob("*.*")
    }
    build_program = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build_program], cwd=source, check=True)
    with zipfile.ZipFile(*source.glob("dist/*.whl")) as wheel:
        assert expected - set(map(Path, wheel.namelist())) == set()
        wheel.extractall(site)

    command = "track", str(sequence), "--box", str(flight[1][0]), "--out", "boxes.txt"
    environment = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run(
        [sys.executable, "-m", "odonet_ros.cli", *command], cwd=site, env=environment, check=True
    )
    assert compute_iou(read_boxes(site / "boxes.txt"), flight[1]).min() > 0.7
