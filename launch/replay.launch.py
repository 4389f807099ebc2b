"""Play a bag through the tracker node on simulated time, and record its output."""

from launch.actions import Shutdown

from odonet_ros.ros import launch_helpers as helpers

REPLAY_ARGUMENTS = {
    "bag": "The ROS 1 or ROS 2 bag to play",
    "topic": "Its image topic, if it has several",
    "out": "A new MCAP file for the tracker's messages. Default: replay.mcap",
    "rate": "Playback speed. At 0, each image waits for the previous one's result. Default: 1",
}


def create_nodes(arguments):
    replay = helpers.create_node("replay", arguments, REPLAY_ARGUMENTS, on_exit=Shutdown())
    return [helpers.create_tracker_node(arguments, use_sim_time=True, source=""), replay]


def generate_launch_description():
    return helpers.create_description(REPLAY_ARGUMENTS | helpers.TRACKER_ARGUMENTS, create_nodes)
