"""Detection of misspelt parameter names, which ROS silently ignores.

Other nodes read a `/**` section too, so a name there is rejected only if it resembles one of ours.
"""

import sys
from collections.abc import Collection, Iterator
from difflib import SequenceMatcher
from itertools import chain, pairwise
from pathlib import Path

import yaml
from rclpy.node import Node

from odonet_ros import limits
from odonet_ros.errors import InputError
from odonet_ros.following.settings import FollowerSettings
from odonet_ros.ros import settings
from odonet_ros.settings import Settings, suggest_name
from odonet_ros.tracking import TrackingSettings

_SETTINGS_BY_NODE: tuple[tuple[type[Settings], ...], ...] = (
    (settings.NodeSettings, TrackingSettings),
    (FollowerSettings, settings.LinkSettings),
    (settings.ConsoleSettings,),
    (settings.GroundStationSettings,),
    (settings.RecorderSettings,),
    (settings.ReplaySettings,),
    (settings.SimulatorSettings,),
)
_BUILT_IN_NAMES = {"use_sim_time", "start_type_description_service"}
_MIN_SIMILARITY = 0.8


def check_parameter_names(node: Node, settings_type: type[Settings]) -> None:
    """Raise `InputError` for an unknown override. `settings_type` is any of the node's classes."""
    node_types = next(types for types in _SETTINGS_BY_NODE if settings_type in types)
    node_names = _BUILT_IN_NAMES.union(*(cls.model_fields for cls in node_types))
    package_names = node_names.union(*(cls.model_fields for cls in chain(*_SETTINGS_BY_NODE)))
    overrides = set(node._parameter_overrides)  # rclpy has no public API for undeclared ones
    files = [Path(value) for flag, value in pairwise(sys.argv) if flag == "--params-file"]
    entries = [entry for file in files for entry in _read_entries(file)]
    wildcard_names = {name for section, name in entries if section.endswith("*")}
    for name in sorted(overrides - node_names):
        if name.startswith("qos_overrides."):
            continue
        if name not in wildcard_names:
            hint = suggest_name(name, node_names) or "see docs/reference.md"
            raise InputError(f"{node.get_name()} has no parameter '{name}'; {hint}")
        if name not in package_names and (similar_name := _find_similar_name(name, node_names)):
            raise InputError(
                f"{node.get_name()} has no parameter '{name}'; did you mean '{similar_name}'? "
                "If it is another node's, put it under that node's name"
            )
    if ignored := sorted(name for name in overrides - package_names if "." not in name):
        node.get_logger().info(f"ignored other nodes' parameters: {', '.join(ignored)}", once=True)
    _warn_about_unmatched_sections(node, entries, node_names - _BUILT_IN_NAMES - overrides)


def _warn_about_unmatched_sections(
    node: Node, entries: list[tuple[str, str]], unset_names: set[str]
) -> None:
    """A section `tracker` does not match `/uav/tracker`. It may be for another node, so warn."""
    full_name = node.get_fully_qualified_name()
    if any(section == full_name for section, _ in entries):
        return
    for section, name in entries:
        if name in unset_names and _find_similar_name(section.split("/")[-1], [node.get_name()]):
            text = f"the parameters under '{section}' do not reach {full_name}"
            node.get_logger().warning(f"{text}; put them under '{full_name}'", once=True)


def _find_similar_name(name: str, known_names: Collection[str]) -> str | None:
    def compute_similarity(other: str) -> float:
        is_anagram = sorted(name) == sorted(other)
        return max(SequenceMatcher(None, name.lower(), other).ratio(), _MIN_SIMILARITY * is_anagram)

    best = max(sorted(known_names), key=compute_similarity)
    return best if compute_similarity(best) >= _MIN_SIMILARITY else None


def _read_entries(file: Path) -> Iterator[tuple[str, str]]:
    """Yield (section, parameter name) for a file that ROS has already parsed successfully."""
    text = limits.read_file(file, limits.MAX_CONFIG_BYTES)
    for document in yaml.compose_all(text, yaml.CSafeLoader):  # libyaml, as in ROS
        for path in _iter_key_paths(document):
            if "ros__parameters" in path:
                index = path.index("ros__parameters")
                section = "".join(f"/{part.strip('/')}" for part in path[:index])
                yield section, ".".join(path[index + 1 :])


def _iter_key_paths(tree: yaml.Node) -> Iterator[tuple[str, ...]]:
    """Yield the key path of each value. Unlike `yaml.load`, this preserves duplicate keys."""
    if not isinstance(tree, yaml.MappingNode):
        yield ()
        return
    for key, value in tree.value:
        yield from ((key.value, *path) for path in _iter_key_paths(value))
