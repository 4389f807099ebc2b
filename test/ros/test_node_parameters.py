"""Parameter files and arguments, parsed by ROS and validated by the nodes."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

pytest.importorskip("rclpy", reason="needs ROS 2; `make test` sets it up")

from odonet_ros.errors import InputError
from odonet_ros.following.settings import FollowerSettings
from odonet_ros.geometry import Box
from odonet_ros.ros.image_player import ImagePlayer
from odonet_ros.ros.parameters import declare_settings, read_settings
from odonet_ros.ros.settings import ConsoleSettings, NodeSettings
from odonet_ros.tracking import TrackingSettings


@pytest.fixture
def load_settings(tmp_path, monkeypatch):
    """Return the settings that /uav/tracker reads from a parameter file and arguments."""

    def load(text, *arguments, settings_type=NodeSettings):
        (file := tmp_path / "params.yaml").write_bytes(text.encode())
        monkeypatch.setattr(sys, "argv", ["", "--ros-args", "--params-file", str(file), *arguments])
        with closing(ImagePlayer("/uav", "tracker", sys.argv)) as player:
            declare_settings(player.node, settings_type())
            return read_settings(player.node, settings_type)

    return load


def format_section(node_pattern, *lines):
    return f"{node_pattern}:\n  ros__parameters:\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("text", "arguments", "expected_error"),
    [
        ("", ["-p", "lost_bellow:=0.1"], "no parameter 'lost_bellow'; did you mean 'lost_below'"),
        ("", ["-p", "use_simtime:=true"], "did you mean 'use_sim_time'"),
        ("", ["-p", "xyz:=1"], "no parameter 'xyz'; see docs/reference.md"),
        (format_section("/uav/tracker", "model_path: a"), [], "did you mean 'model'"),
        (format_section("/**/tracker", "mode: look"), [], "did you mean 'model'"),
        (format_section("/**", "Backend: cpu"), [], "did you mean 'backend'"),
        (format_section("/**", "bxo: 1,2,3,4"), [], "did you mean 'box'"),
        (format_section("/**", "box: [1, 2.5, 3, 4]"), [], "line_num 3; write .* a box as text"),
        ("box: 1,2,3,4", [], "begin the file as config/tracker.yaml does"),
        ("/**:\n\tros__parameters:\n", [], "indent with spaces"),
        ("", ["-p", "threads=1"], "write -p NAME:=VALUE"),
    ],
)
def test_invalid_parameter_error_includes_remedy(load_settings, text, arguments, expected_error):
    with pytest.raises(InputError, match=expected_error):
        load_settings(text, *arguments)


def test_shared_file_may_contain_built_in_and_other_nodes_parameters(load_settings):
    config = Path(__file__).parents[2] / "config"
    text = (config / "tracker.yaml").read_text() + (config / "follower.yaml").read_text()
    text += format_section(
        "/**", "frame_id: optical", "image_transport: raw", "model_path: a", "fps: 15"
    )
    text += format_section("/**", "console_address: localhost")
    text += format_section("/uav/camera", "thread: 1")
    ros_arguments = ["-p", "use_sim_time:=true", "-p", "qos_overrides./image.subscription.depth:=1"]
    assert load_settings(text, *ros_arguments) == NodeSettings()
    assert load_settings(text, settings_type=TrackingSettings) == TrackingSettings(fps=15)
    assert load_settings(text, settings_type=FollowerSettings) == FollowerSettings()
    assert load_settings(text, settings_type=ConsoleSettings) == ConsoleSettings(
        console_address="localhost"
    )


def test_file_over_size_limit_is_rejected(load_settings):
    with pytest.raises(InputError, match="over the limit of 1 MiB"):
        load_settings(format_section("/**", "threads: 2") + "# a comment\n" * 200_000)


@pytest.mark.parametrize("box", ["[1, 2, 3, 4]", "[1.0, 2.0, 3.0, 4.0]", "1,2,3,4", "'1 2 3 4'"])
def test_box_formats_loose_types_and_windows_text_are_accepted(load_settings, box):
    text = format_section(
        "/**", f"box: {box}", "detector_score: 1", "threads: 2.0", "detector_class: 0"
    )
    settings = load_settings("\ufeff" + text.replace("\n", "\t\r\n"))
    assert Box.parse_xywh(settings.box) == (1, 2, 3, 4)
    assert (settings.detector_score, settings.threads, settings.detector_class) == (1, 2, "0")


def test_empty_list_means_no_box(load_settings):
    assert load_settings(format_section("/**", "box: []")) == NodeSettings()


def test_section_without_node_namespace_logs_warning(load_settings, capfd):
    assert load_settings(format_section("tracker", "threads: 2")).threads == 0
    assert "under '/tracker' do not reach /uav/tracker" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("name", "misspelt_name"), [("tracker", "boxx"), ("follower", "max_hieght_m")]
)
def test_node_with_misspelt_parameter_does_not_start(name, misspelt_name):
    command = [
        sys.executable,
        "-m",
        f"odonet_ros.ros.{name}_node",
        "--ros-args",
        "-p",
        f"{misspelt_name}:=1",
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert line.startswith(f"error: {name} has no parameter '{misspelt_name}'; did you mean")
