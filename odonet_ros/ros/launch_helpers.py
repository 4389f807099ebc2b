"""Arguments and node actions that the launch files share."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription
from odonet_ros.errors import InputError
from odonet_ros.ros.parameter_file import override_parameter_file
from odonet_ros.ros.transport import get_profile_environment

Arguments = Mapping[str, str]
TRACKER_ARGUMENTS = {
    "box": "The target on the first image, as x,y,w,h in pixels. Default: wait for ~/select",
    "model": "A model's name or directory. Default: auto, which selects by hardware",
    "backend": "auto, tensorrt, torch or cpu. Default: auto",
    "namespace": "The nodes' namespace",
    "params_file": "A YAML file like config/tracker.yaml; the other arguments override it",
}
CAMERA_ARGUMENTS = {
    "image": "The camera's topic: raw, compressed or video. Default: image",
    "source": "A stream's URL or a camera device, to read instead of a topic",
}
CONSOLE_ARGUMENTS = {
    "console": "true serves a web page for selecting the target. Default: false",
    "console_address": "Its HOST or HOST:PORT. Default: 127.0.0.1, the first free port from 8770",
}
RECORDER_ARGUMENTS = {
    "record": "A directory in which to record the flight as one MCAP file. Default: none",
    "record_max_mib": "The size limit of that file. Default: 4096",
}


def create_description(
    descriptions: Mapping[str, str], create_nodes: Callable[[Arguments], list[Any]]
) -> Any:
    """Declare launch arguments, and pass the non-empty ones to `create_nodes`.

    The arguments have no defaults here, so that each default is defined once, by its node.
    """

    def create_actions(context: Any) -> list[Any]:
        values = context.launch_configurations
        return create_nodes({name: values[name] for name in descriptions if values[name]})

    declarations = (
        DeclareLaunchArgument(name, default_value="", description=description)
        for name, description in descriptions.items()
    )
    return LaunchDescription([*declarations, OpaqueFunction(function=create_actions)])


def create_node(
    executable: str,
    arguments: Arguments,
    parameter_names: Iterable[str],
    overrides: Mapping[str, Any] | None = None,
    defaults: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """Return a node action that receives the `arguments` in `parameter_names` as parameters.

    In increasing precedence: `defaults`, `params_file`, `arguments`, `overrides`.
    """
    values = {name: arguments[name] for name in parameter_names if name in arguments}
    parameters = {name: ParameterValue(value, value_type=str) for name, value in values.items()}
    parameters |= overrides or {}
    file = None
    if "params_file" in arguments:
        # Strict, because launch_ros only warns about a missing file and then runs on the defaults.
        path = Path(arguments["params_file"]).resolve(strict=True)
        file = str(override_parameter_file(path, {**values, **(overrides or {})}))
    return Node(
        package="odonet_ros",
        executable=executable,
        namespace=arguments.get("namespace"),
        parameters=list(filter(None, [defaults, file, parameters])),
        remappings=[("image", arguments["image"])] if "image" in arguments else [],
        additional_env=get_profile_environment(),
        output="screen",
        **options,
    )


def is_enabled(arguments: Arguments, name: str) -> bool:
    """Parse a boolean launch argument, which is false if it is absent."""
    if (value := arguments.get(name, "false").lower()) not in ("true", "false"):
        raise InputError(f"{name} must be true or false; got '{value}'")
    return value == "true"


def create_console_nodes(arguments: Arguments) -> list[Any]:
    """Return a list with the console node if `console:=true`, and otherwise an empty list."""
    if is_enabled(arguments, "console"):
        return [create_node("console", arguments, ["console_address"])]
    if "console_address" in arguments and "console" not in arguments:
        raise InputError("console_address requires console:=true")
    return []


def create_recorder_nodes(arguments: Arguments) -> list[Any]:
    """Return a list with the recorder node if `record` is given, and otherwise an empty list."""
    if arguments.get("record", "").lower() in ("true", "false"):
        raise InputError(f"record must be a directory; got '{arguments['record']}'")
    if "record" in arguments:
        return [create_node("recorder", arguments, RECORDER_ARGUMENTS)]
    if "record_max_mib" in arguments:
        raise InputError("record_max_mib requires record:=DIRECTORY")
    return []


def create_tracker_node(arguments: Arguments, **overrides: Any) -> Any:
    return create_node("tracker", arguments, ("box", "model", "backend", "source"), overrides)
