"""A camera that repeats one image under new stamps stops the follower; a still scene does not."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from straight_flight import StraightWorld, fly_with_defaults

from odonet_ros.following.vehicle import Command
from odonet_ros.geometry import Box
from odonet_ros.io import Frame
from odonet_ros.simulation.perception import GroundTruthPerception, TrackerPerception
from odonet_ros.tracking import Estimate, Motion
from odonet_ros.tracking.output.static_image import StaticImageDetector

FROZEN = "the picture is frozen"


def add_noise(image, std, random):
    noise = std * random.standard_normal(image.shape, np.float32)
    return (image + noise).clip(0, 255).round().astype(np.uint8)


def draw_on_sky(box):
    image = np.full((480, 640, 3), (235, 206, 160), np.uint8)
    centre = tuple(round(16 * value) for value in box.centre)
    for scale, colour in ((8, (40, 40, 40)), (4, (30, 30, 200))):
        axes = round(scale * box.w), round(scale * box.h)
        cv2.ellipse(image, centre, axes, 0, 0, 360, colour, cv2.FILLED, cv2.LINE_AA, 4)
    return image


def assert_stops_within_one_second(flight, frozen_at_s):
    assert not any(moment.decision.holding for moment in flight[10 : round(20 * frozen_at_s)])
    assert flight[round(20 * frozen_at_s)].decision.command != Command()
    after = [moment.decision for moment in flight if moment.time_s > frozen_at_s + 0.99]
    assert {(decision.command, decision.holding) for decision in after} == {(Command(), FROZEN)}


@pytest.mark.parametrize(
    ("background", "noise_std", "mode"),
    [("ground", 1, "look"), ("ground", 3, "follow"), ("sky", 0, "look"), ("sky", 3, "follow")],
)
def test_frozen_video_stops_the_real_tracker_and_follower(tracker, background, noise_std, mode):
    world, random, images = StraightWorld(speed_m_s=0), np.random.default_rng(0), []
    world.vehicle.yaw_rad += 0.3
    render = (
        world.render_image
        if background == "ground"
        else lambda: draw_on_sky(world.get_target_box())
    )

    def render_until_frozen():
        if world.time_s < 0.85:
            images.append(render())
        return add_noise(images[-1], noise_std, random)

    world.render_image = render_until_frozen
    flight = fly_with_defaults(world, 2.2, TrackerPerception(tracker), mode=mode, standoff_m=15)
    assert_stops_within_one_second(list(flight), 0.8)


def test_hover_over_a_still_scene_is_not_frozen(tracker):
    world = StraightWorld(speed_m_s=0, gimbal=True, body_frame_gimbal=False, wind_m_s=(0, 0))
    flight = list(fly_with_defaults(world, 3, TrackerPerception(tracker), mode="look"))
    assert not any(moment.decision.holding for moment in flight[10:])


def report_flow(estimate, flow_px_s):
    return replace(estimate, motion=Motion((0, 0), 0, (0, 0, 0), flow_px_s, 0, (0, 0)))


@pytest.mark.parametrize("speed_m_s", [1, 2.5])
def test_freeze_in_steady_flight_stops_following_until_video_resumes(speed_m_s):
    world, perception, estimates = StraightWorld(speed_m_s=speed_m_s), GroundTruthPerception(0), []

    def get_estimate(world):
        if 12.05 < world.time_s < 13.95:
            return report_flow(replace(estimates[-1], stamp=world.time_s), (0.1, 0))
        estimates.append(perception(world))
        return estimates[-1]

    flight = list(fly_with_defaults(world, 15, get_estimate))
    assert_stops_within_one_second(flight[:280], 12)
    assert not flight[-1].decision.holding


def test_static_image_is_no_fault_while_the_vehicle_is_still():
    world = StraightWorld(speed_m_s=0, wind_m_s=(0, 0))
    perception = GroundTruthPerception(0)

    def get_estimate(world):
        return report_flow(replace(perception(world), box=world.get_target_box()), (0.0, 0.0))

    flight = fly_with_defaults(world, 10, get_estimate, mode="look")
    assert not any(moment.decision.holding for moment in list(flight)[10:])


def test_frozen_box_without_optical_flow_stops_the_turn():
    world = StraightWorld(speed_m_s=0)
    estimate = GroundTruthPerception(0)(world)
    estimate = replace(estimate, box=estimate.box._replace(x=400))
    flight = fly_with_defaults(
        world, 3, lambda _: replace(estimate, stamp=world.time_s), mode="look"
    )
    assert {moment.decision.command for moment in list(flight)[24:]} == {Command()}


@pytest.mark.parametrize("noise_std", [0, 1, 5])
@pytest.mark.parametrize(("shift_px", "expected_flow"), [(0, (0, 0)), (0.5, None), (30, None)])
def test_tracker_reports_zero_flow_only_for_a_static_image(noise_std, shift_px, expected_flow):
    detector, random = StaticImageDetector(), np.random.default_rng(0)
    for index in range(5):
        box = Box(200 + shift_px * index, 200, 30, 16)
        frame = Frame.from_image(add_noise(draw_on_sky(box), noise_std, random))
        estimate = detector.correct_camera_motion(report_flow(Estimate(box=box), None), frame)
        assert estimate.motion.camera_velocity_px_s == (expected_flow if index else None)
