"""Launch arguments override a parameter file, whatever its sections and types."""

import pytest
import yaml

from odonet_ros.errors import InputError

rclpy = pytest.importorskip("rclpy", reason="needs ROS 2; `make test` sets it up")

from odonet_ros.ros.parameter_file import override_parameter_file  # noqa: E402

PARAMETERS = """
/**:
  ros__parameters: {field_of_view_deg: 0.0, record_max_mib: 9, box: [1, 2, 3, 4], rate_hz: 3e1}
follower:
  ros__parameters:
    link: mavlink
    address: "7"
"""


def test_node_receives_arguments_and_the_other_values_of_the_file(tmp_path):
    arguments = {"field_of_view_deg": "80", "record_max_mib": "5", "link": "none", "box": ""}
    file, arguments_file = tmp_path / "user.yaml", tmp_path / "launch.yaml"
    file.write_text(PARAMETERS)
    arguments_file.write_text(yaml.dump({"/**": {"ros__parameters": arguments}}))  # as launch does
    copy, context = override_parameter_file(file, arguments), rclpy.Context()
    flags = ["--ros-args", "--params-file", str(copy), "--params-file", str(arguments_file)]
    rclpy.init(args=flags, context=context)
    node = rclpy.create_node("follower", context=context)
    values = {name: parameter.value for name, parameter in node._parameter_overrides.items()}
    node.destroy_node()
    context.shutdown()
    assert file.read_text() == PARAMETERS
    copy.unlink()
    assert values == arguments | {"rate_hz": 30.0, "address": "7"}


def test_file_without_the_parameters_is_not_copied(tmp_path):
    (file := tmp_path / "user.yaml").write_text(PARAMETERS)
    assert override_parameter_file(file, {"mode": "look"}) == file


def test_invalid_yaml_is_rejected(tmp_path):
    (file := tmp_path / "user.yaml").write_text("a: [")
    with pytest.raises(InputError, match=r"params_file must be valid YAML; got .*user\.yaml"):
        override_parameter_file(file, {})
