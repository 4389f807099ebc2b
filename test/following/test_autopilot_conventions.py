"""Conversion of an autopilot's attitude and clock to ROS conventions."""

import math

import pytest

from odonet_ros.following.autopilot.conventions import BootClock, to_ros_attitude
from odonet_ros.geometry.rotations import compute_rotation_matrix


def test_attitude_conversion_preserves_roll_direction():
    roll_rad = math.radians(30)
    attitude = to_ros_attitude((math.cos(roll_rad / 2), math.sin(roll_rad / 2), 0, 0))
    left_axis = compute_rotation_matrix(attitude)[:, 1]
    assert left_axis == pytest.approx((-math.cos(roll_rad), 0, 0.5))


def test_boot_clock_ignores_latency_and_recovers_from_reboot():
    clock = BootClock()
    assert clock.to_local_time(5.0, arrival_s=100.0) == pytest.approx(100.0)
    assert clock.to_local_time(5.1, arrival_s=100.4) == pytest.approx(100.1)
    assert clock.to_local_time(0.5, arrival_s=110.0) == pytest.approx(110.0)
