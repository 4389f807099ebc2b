"""Input and output: image encodings, videos, image directories, bags and annotation files."""

from odonet_ros.io.frame import Frame

__all__ = ["Frame"]
