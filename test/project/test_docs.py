"""The manual and the example configurations agree with the settings' declarations."""

from pathlib import Path

import pytest
import yaml

from odonet_ros.following.settings import FollowerSettings
from odonet_ros.network.artifacts import SHIPPED_MODELS
from odonet_ros.ros.settings import GroundStationSettings, LinkSettings, NodeSettings
from odonet_ros.tracking import TrackingSettings
from odonet_ros.training.settings import Source, TrainingSettings, read_settings

ROOT = Path(__file__).parents[2]


def format_table(settings_type):
    rows = ["| name | default | range | meaning |", "|---|---|---|---|"]
    for name, field in settings_type.model_json_schema()["properties"].items():
        default = field.get("default")
        default_text = "" if default in (None, "") else f"`{str(default).lower()}`"
        limits = f"{field['minimum']} to {field['maximum']}" if "maximum" in field else ""
        limits = ", ".join(field.get("enum", [limits]))
        rows.append(f"| `{name}` | {default_text} | {limits} | {field['description']} |")
    return "\n".join(rows)


@pytest.mark.parametrize(
    "settings_type", [NodeSettings, TrackingSettings, TrainingSettings, Source]
)
def test_reference_page_contains_each_settings_table(settings_type):
    expected = format_table(settings_type)
    assert expected in (ROOT / "docs/reference.md").read_text(), f"paste in:\n{expected}"


@pytest.mark.parametrize("settings_type", [FollowerSettings, LinkSettings, GroundStationSettings])
def test_following_page_contains_each_settings_table(settings_type):
    expected = format_table(settings_type)
    assert expected in (ROOT / "docs/following.md").read_text(), f"paste in:\n{expected}"


def test_example_follower_parameters_equal_defaults():
    example = yaml.safe_load((ROOT / "config/follower.yaml").read_text())["/**"]["ros__parameters"]
    defaults = FollowerSettings().model_dump() | LinkSettings().model_dump()
    assert example.items() <= defaults.items()


def test_example_parameters_equal_defaults():
    example = yaml.safe_load((ROOT / "config/tracker.yaml").read_text())
    assert example["/**"]["ros__parameters"] == NodeSettings().model_dump(exclude={"box"})


@pytest.mark.parametrize(
    ("model_name", "config_name"),
    [
        *((name, f"train-{name}.yaml") for name in SHIPPED_MODELS),
        ("odonet-s", "train-care.yaml"),
        ("odonet-s-permissive", "train-care-permissive.yaml"),
    ],
)
def test_model_card_lists_datasets_of_each_training_config(model_name, config_name):
    card = (ROOT / "models" / model_name / "README.md").read_text()
    for source in read_settings(ROOT / "config" / config_name, Path()).sources:
        assert f"| `{source.images.parts[0]}` |" in card
