"""Synthetic aerial scenes with ground truth, and a closed-loop simulation of the follower."""

from odonet_ros.simulation.scene import Scene

__all__ = ["Scene"]
