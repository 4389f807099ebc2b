"""Track one target on a camera's images."""

from odonet_ros.ros import launch_helpers as helpers

ARGUMENTS = helpers.CAMERA_ARGUMENTS | helpers.TRACKER_ARGUMENTS | helpers.CONSOLE_ARGUMENTS
ARGUMENTS |= helpers.RECORDER_ARGUMENTS


def create_nodes(arguments):
    return [
        helpers.create_tracker_node(arguments),
        *helpers.create_console_nodes(arguments),
        *helpers.create_recorder_nodes(arguments),
    ]


def generate_launch_description():
    return helpers.create_description(ARGUMENTS, create_nodes)
