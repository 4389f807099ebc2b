"""Minimal data sets and configurations for the training tests."""

import cv2
import numpy as np
import yaml
from PIL import Image

from odonet_ros.geometry import Box

BOX = Box(30, 20, 40, 30)
MASK = np.zeros((100, 200), np.uint8)
MASK[20:50, 30:70] = 1


def write_files(directory, files):
    """Write each value by its relative path: text, an image, or None for a white `BOX` on black."""
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        elif isinstance(content, Image.Image):
            content.save(path)
        else:
            cv2.imwrite(str(path), MASK * 255 if content is None else content)


def write_config(directory, **settings):
    """Write a data set of one still and a configuration that uses it. Return the latter's path."""
    write_files(directory, {"i/a.png": None, "l/a.png": None})
    defaults = {"batch": 7, "mixed_precision": False, "validation_crops": 2}
    defaults["sources"] = [{"format": "masks", "images": "i", "labels": "l"}]
    (directory / "run.yaml").write_text(yaml.safe_dump(defaults | settings))
    return directory / "run.yaml"
