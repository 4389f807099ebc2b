"""Launch arguments take precedence over a parameter file, which ROS alone does not guarantee.

Of two values with different types in one section, rclpy takes the number rather than the later
one. A node's own section can also take precedence over the `/**` in which launch passes arguments.
"""

import atexit
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from odonet_ros import limits
from odonet_ros.errors import InputError, summarise_error


def override_parameter_file(path: Path, values: Mapping[str, Any]) -> Path:
    """Return `path`, or a temporary copy with `values` if it sets any of those parameters."""
    text = limits.read_file(path, limits.MAX_CONFIG_BYTES)
    try:  # as nodes, because PyYAML and ROS infer different types from some scalars
        documents = list(yaml.compose_all(text, yaml.CSafeLoader))
    except yaml.YAMLError as error:
        reason = summarise_error(error)
        raise InputError(f"params_file must be valid YAML; got {path}: {reason}") from None
    if not sum(_replace_values(document, values) for document in documents):
        return path
    with tempfile.NamedTemporaryFile("w", suffix=f"-{path.name}", delete=False) as copy:
        yaml.serialize_all(documents, copy)
    atexit.register(Path(copy.name).unlink, missing_ok=True)  # the launch outlives its nodes
    return Path(copy.name)


def _replace_values(tree: yaml.Node, values: Mapping[str, Any]) -> int:
    """Replace `values` in every section of `tree`, and return the number of replacements."""
    replaced_count = 0
    for index, (key, value) in enumerate(tree.value if isinstance(tree, yaml.MappingNode) else ()):
        if isinstance(value, yaml.MappingNode):
            replaced_count += _replace_values(value, values)
        elif isinstance(key, yaml.ScalarNode) and key.value in values:
            tree.value[index] = key, yaml.compose(json.dumps(values[key.value]))
            replaced_count += 1
    return replaced_count
