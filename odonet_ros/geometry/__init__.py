"""Boxes, crop regions, the network's feature grid and camera rays."""

from odonet_ros.geometry.boxes import Box, CropRegion

__all__ = ["Box", "CropRegion"]
