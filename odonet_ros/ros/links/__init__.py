"""Autopilot links over ROS topics. Those with optional dependencies are imported on demand."""
