"""A complete job on ArduCopter firmware, with no ROS command after the nodes have started."""

import math
import os
import signal
from contextlib import closing

import pytest

pytest.importorskip("rclpy", reason="needs ROS 2; `make test` sets it up")
pytest.importorskip("pymavlink")

from rcl_interfaces.msg import Log
from sitl_autopilot import GUIDED, LOITER, ArduCopter, convert_to_local, mav
from sitl_flight import IMAGE_SIZE, STANDOFF_M
from sitl_job import Job

from odonet_ros.evaluation.glossary import HOLD_REASONS
from odonet_ros.geometry.rotations import compute_azimuth, wrap_angle

BINARY = os.environ.get("ODONET_ARDUPILOT_SITL", "")
pytestmark = pytest.mark.skipif(not BINARY, reason="ODONET_ARDUPILOT_SITL names no Copter binary")

ENABLE, SET_MODE, SET_STANDOFF, ORBIT = 31010, 31011, 31012, 3
ACCEPTED, DENIED = mav.MAV_RESULT_ACCEPTED, mav.MAV_RESULT_DENIED


@pytest.fixture
def job(tmp_path):
    with closing(ArduCopter(BINARY, tmp_path, {"GUID_TIMEOUT": 1})) as autopilot:
        autopilot.start_streams()
        autopilot.boot_into_real_time()
        with closing(Job(autopilot)) as job:
            yield job


def wait_for_orbit(job, angle_deg):
    """Wait until the vehicle has moved anticlockwise round the walker. Return the stand-offs."""
    start_rad, standoffs_m = compute_azimuth(job.get_offset_m()), []

    def has_turned():
        standoffs_m.append(job.standoff_m)
        return math.degrees(wrap_angle(compute_azimuth(job.get_offset_m()) - start_rad)) > angle_deg

    job.wait_until(has_turned)
    return standoffs_m


def fly_job(job):
    autopilot = job.autopilot
    job.wait_for_text("disabled")
    job.take_off()

    # Select. The position is reported before the follower is enabled.
    box = job.get_estimate().box.scale_coordinates(1 / IMAGE_SIZE[0], 1 / IMAGE_SIZE[1])
    assert job.execute_command(mav.MAV_CMD_CAMERA_TRACK_RECTANGLE, *box.corners) == ACCEPTED
    job.wait_seconds(2)
    reports, name = autopilot.camera_messages, "CAMERA_TRACKING_GEO_STATUS"
    report = job.wait_until(lambda: name in reports and reports[name].lat and reports[name])
    position_m = convert_to_local(report.lat / 1e7, report.lon / 1e7, report.alt)
    assert math.dist(position_m[:2], job.walker.origin_m) < 2

    # Enable and follow.
    job.set_switch(True)
    job.wait_for_text("enable by RC switch accepted")
    job.wait_for_text("active: following")
    job.walker.start_s = autopilot.time_s
    job.wait_until(lambda: autopilot.get_ground_truth().position_m[1] > 5)
    assert job.standoff_m == pytest.approx(STANDOFF_M, rel=0.15)

    # Change the stand-off.
    assert job.execute_command(SET_STANDOFF, 2) == DENIED
    job.wait_for_text("standoff_m=2.0 rejected: standoff_m must be 0 or >= min_standoff_m = 5.0")
    assert job.execute_command(SET_STANDOFF, 14) == ACCEPTED
    job.wait_until(lambda: job.standoff_m < 15)

    # Orbit.
    assert job.execute_command(SET_MODE, ORBIT) == ACCEPTED
    job.wait_for_text("mode=orbit accepted")
    standoffs_m = wait_for_orbit(job, 120)
    print(f"\nstand-off in orbit: {min(standoffs_m):.1f} to {max(standoffs_m):.1f} m")
    assert 0.85 * 14 < min(standoffs_m) < max(standoffs_m) < 1.15 * 14

    # Take over. Neither the flight mode nor the switch, which is still on, resumes.
    job.set_flight_mode(LOITER)
    job.wait_for_text("released: the pilot took over")
    job.wait_seconds(4)  # entering Guided in motion would yaw the vehicle towards its course
    job.set_flight_mode(GUIDED)
    start_m = autopilot.get_ground_truth().position_m
    job.wait_seconds(2)
    assert math.dist(start_m, autopilot.get_ground_truth().position_m) < 1
    assert not any("active" in text for text in autopilot.camera_texts)

    # Resume over MAVLink, then release and resume with the switch.
    assert job.execute_command(ENABLE, 1) == ACCEPTED
    assert job.get_estimate().box
    job.wait_for_text("active: following")
    wait_for_orbit(job, 15)
    job.set_switch(False)
    job.wait_for_text("released: the RC switch is off")
    job.set_switch(True)
    job.wait_for_text("active: following")
    wait_for_orbit(job, 15)
    assert job.execute_command(ENABLE, 0) == ACCEPTED
    job.wait_for_text("released: a release was requested")
    assert autopilot.messages["HEARTBEAT"].custom_mode == GUIDED


def test_pilot_selects_follows_orbits_takes_over_and_resumes(job, odonet, tmp_path):
    events = job.collect_messages(Log, "follower/events")
    recorder = job.start_node("recorder", record=str(tmp_path / "flights"))
    job.wait_until(lambda: job.node.count_subscribers("follower/status"))
    job.launch_nodes()
    try:
        fly_job(job)
    finally:
        print("", *(f"{e.stamp.sec - events[0].stamp.sec:3} s {e.msg}" for e in events), sep="\n")

    job.wait_seconds(1)
    recorder.send_signal(signal.SIGINT)
    assert recorder.wait() == odonet("eval", tmp_path / "flights", "--out", tmp_path)[0] == 0
    report = (tmp_path / "report.html").read_text()
    for reason in ("the pilot took over", "the RC switch is off", "a release was requested"):
        assert HOLD_REASONS[reason] in report
    assert (tmp_path / "flights.geojson").exists()
