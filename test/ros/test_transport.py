"""Selection of the middleware's configuration, and the interfaces that it opens."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("rclpy", reason="needs ROS 2; `make test` sets it up")

from odonet_ros.ros import transport

NETWORK_PROFILE = Path(__file__).parents[2] / "config/fastdds-large-images.xml"
LOCALHOST_PROFILE = NETWORK_PROFILE.with_name("fastdds-large-images-localhost.xml")
OLD_VARIABLE, NEW_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"

PRINT_UDP_ADDRESSES = """
import os, socket, stat, rclpy
from odonet_ros.ros import node_runner

initialise = rclpy.init

def initialise_like_humble(**options):
    # Jazzy would add a UDP transport on all interfaces; Humble adds one on loopback only.
    os.environ.update(ROS_LOCALHOST_ONLY="0", ROS_AUTOMATIC_DISCOVERY_RANGE="SYSTEM_DEFAULT")
    initialise(**options)

rclpy.init = initialise_like_humble
node_runner.initialise_ros()
node = rclpy.create_node("probe")
for descriptor in map(int, os.listdir("/proc/self/fd")):
    path = f"/proc/self/fd/{descriptor}"
    if os.path.exists(path) and stat.S_ISSOCK(os.stat(path).st_mode):
        with socket.socket(fileno=os.dup(descriptor)) as duplicate:
            if (duplicate.family, duplicate.type) == (socket.AF_INET, socket.SOCK_DGRAM):
                print(duplicate.getsockname()[0])
"""


@pytest.fixture(autouse=True)
def _clear_environment(monkeypatch):
    for name in (OLD_VARIABLE, NEW_VARIABLE, "ROS_LOCALHOST_ONLY", "RMW_IMPLEMENTATION"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("distro", "localhost_only", "configured", "expected"),
    [
        ("jazzy", "0", "", {OLD_VARIABLE: NETWORK_PROFILE.name}),
        ("kilted", "0", "", {NEW_VARIABLE: NETWORK_PROFILE.name}),
        ("humble", "1", "", {OLD_VARIABLE: LOCALHOST_PROFILE.name}),
        ("humble", "1", str(NETWORK_PROFILE), {OLD_VARIABLE: LOCALHOST_PROFILE.name}),
        ("kilted", "1", "", {NEW_VARIABLE: NETWORK_PROFILE.name}),
        ("humble", "1", "custom.xml", {}),
        ("kilted", "0", "custom.xml", {}),
    ],
)
def test_profile_matches_distribution_and_localhost_setting(
    monkeypatch, distro, localhost_only, configured, expected
):
    monkeypatch.setenv("ROS_DISTRO", distro)
    monkeypatch.setenv("ROS_LOCALHOST_ONLY", localhost_only)
    monkeypatch.setenv(OLD_VARIABLE, configured)
    paths = {name: Path(path) for name, path in transport.get_profile_environment().items()}
    assert {name: path.name for name, path in paths.items()} == expected
    assert all(path.is_file() for path in paths.values())


def test_localhost_only_node_binds_no_external_interface():
    environment = os.environ | {
        "ROS_DISTRO": "humble",
        "ROS_LOCALHOST_ONLY": "1",
        OLD_VARIABLE: str(NETWORK_PROFILE),
    }
    command = [sys.executable, "-c", PRINT_UDP_ADDRESSES]
    addresses = subprocess.check_output(command, env=environment, text=True, timeout=60).split()
    assert set(addresses) - {"239.255.0.1"} == {"127.0.0.1"}  # the discovery group, on loopback


@pytest.mark.parametrize(
    ("middleware", "expected"),
    [
        ("rmw_fastrtps_cpp", "_PROFILES_FILE="),
        ("rmw_cyclonedds_cpp", "CYCLONEDDS_URI="),
        ("rmw_zenoh_cpp", "rmw_zenoh_cpp"),
    ],
)
def test_remedy_for_lost_images_matches_the_middleware(monkeypatch, middleware, expected):
    monkeypatch.setenv("RMW_IMPLEMENTATION", middleware)
    remedy = transport.get_loss_remedy()
    assert expected in remedy
    assert ("fastdds" in remedy) == ("fastrtps" in middleware)
