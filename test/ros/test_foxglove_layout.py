"""The Foxglove layout is consistent, and plots only fields that the messages define."""

import json
import re
from pathlib import Path

from odonet_ros.tracking.output.message_fields import OUTPUTS

ROOT = Path(__file__).parents[2]
LAYOUT = json.loads((ROOT / "config/foxglove-layout.json").read_text())


def test_each_panel_appears_once_in_layout():
    assert sorted(re.findall(r"\w+!\w+", str(LAYOUT["layout"]))) == sorted(LAYOUT["configById"])


def test_each_plotted_field_exists():
    paths = [path for panel in LAYOUT["configById"].values() for path in panel.get("paths", [])]
    assert paths
    for path in paths:
        topic, field = re.match(r"/tracker/(\w+)\.(\w+)", path["value"]).groups()
        definition = (ROOT / "msg" / f"{OUTPUTS[topic][0]}.msg").read_text()
        assert re.search(rf"^\S+ {field}\b", definition, re.MULTILINE)
