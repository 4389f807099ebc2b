"""ROS parameters generated from a settings class, with its descriptions and ranges."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from rcl_interfaces.msg import (
    FloatingPointRange,
    IntegerRange,
    ParameterDescriptor,
    SetParametersResult,
)
from rclpy.exceptions import ParameterException
from rclpy.node import Node

from odonet_ros.errors import InputError
from odonet_ros.ros.parameter_validation import check_parameter_names
from odonet_ros.settings import Settings, SettingsType


def declare_settings(node: Node, defaults: Settings) -> None:
    """Declare a parameter for each field. Raise `InputError` for an invalid name or value."""
    check_parameter_names(node, type(defaults))
    for name, schema in defaults.model_json_schema()["properties"].items():
        try:
            node.declare_parameter(name, getattr(defaults, name), _create_descriptor(schema))
        except ParameterException as error:
            raise InputError(str(error)) from None


def undeclare_settings(node: Node, settings_type: type[Settings]) -> None:
    for name in filter(node.has_parameter, settings_type.model_fields):
        node.undeclare_parameter(name)


def read_settings(
    node: Node, settings_type: type[SettingsType], changes: Iterable[Any] = ()
) -> SettingsType:
    """Return the validated values of the declared parameters, as they would be after `changes`."""
    values = {name: node.get_parameter_or(name).value for name in settings_type.model_fields}
    values |= {change.name: change.value for change in changes if change.name in values}
    # ROS parses an empty list as an unset value.
    return settings_type.from_values(
        {name: "" if value is None else value for name, value in values.items()}
    )


def reject_changes(
    node: Node, names: Collection[str], reason: str, is_locked: Callable[[], bool] = lambda: True
) -> None:
    """Reject changes to these parameters while `is_locked()`: they would have no effect."""

    def check_changes(changes: list[Any]) -> SetParametersResult:
        if is_locked() and any(change.name in names for change in changes):
            return SetParametersResult(successful=False, reason=reason)
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(check_changes)


def validate_changes(
    node: Node, settings_type: type[SettingsType], check: Callable[[SettingsType], None]
) -> None:
    """Reject changes that give invalid settings, or for which `check` raises `InputError`."""

    def check_changes(changes: list[Any]) -> SetParametersResult:
        try:
            check(read_settings(node, settings_type, changes))
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(check_changes)


def _create_descriptor(schema: dict[str, Any]) -> ParameterDescriptor:
    # The settings class checks the type, because ROS would reject 1 where it expects 1.0.
    descriptor = ParameterDescriptor(description=schema["description"], dynamic_typing=True)
    if "enum" in schema:
        descriptor.additional_constraints = f"one of {', '.join(schema['enum'])}"
    elif "maximum" in schema:
        low, high = schema["minimum"], schema["maximum"]
        if schema["type"] == "integer":
            descriptor.integer_range = [IntegerRange(from_value=low, to_value=high, step=1)]
        else:
            limits = FloatingPointRange(from_value=float(low), to_value=float(high))
            descriptor.floating_point_range = [limits]
    return descriptor
