"""Conversion of tracker estimates to limited velocity commands, without ROS or an autopilot."""
