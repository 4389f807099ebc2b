"""Track one target and follow it with a multicopter, real or simulated."""

from launch.actions import Shutdown

from odonet_ros.errors import InputError
from odonet_ros.ros import launch_helpers as helpers

FOLLOWER_ARGUMENTS = {
    "link": "none, twist, mavros, px4 or mavlink. Default: none",
    "mode": "look, follow, orbit or overhead. Default: look; follow in the simulation",
    "address": "For link:=mavlink. Default: udpin:127.0.0.1:14540",
    "field_of_view_deg": "Horizontal field of view, for a camera without camera_info",
}
GROUND_STATION_ARGUMENTS = {
    "ground_station": "A MAVLink address for a ground station's selection, controls and status",
}
SIMULATOR_ARGUMENTS = {
    "seed": "Random seed of the simulated flight. Default: 1",
    "seconds": "Its duration. Default: 30",
    "video": "Its output video; a plot is written next to it. Default: demo.mp4",
}
ARGUMENTS = {
    **FOLLOWER_ARGUMENTS,
    **GROUND_STATION_ARGUMENTS,
    **helpers.CAMERA_ARGUMENTS,
    **helpers.TRACKER_ARGUMENTS,
    **helpers.CONSOLE_ARGUMENTS,
    **helpers.RECORDER_ARGUMENTS,
    "sim": "true flies a simulated multicopter. Default: false",
    **SIMULATOR_ARGUMENTS,
}


def create_vehicle_nodes(arguments, follower_defaults=None):
    nodes = [
        helpers.create_tracker_node(arguments),
        helpers.create_node("follower", arguments, FOLLOWER_ARGUMENTS, defaults=follower_defaults),
        *helpers.create_console_nodes(arguments),
        *helpers.create_recorder_nodes(arguments),
    ]
    if "ground_station" in arguments:
        nodes.append(helpers.create_node("ground_station", arguments, GROUND_STATION_ARGUMENTS))
    return nodes


def create_simulation_nodes(arguments):
    from odonet_ros.ros.settings import SIMULATION_NAMESPACE, SimulatorSettings
    from odonet_ros.simulation.world import World

    if conflicts := sorted(arguments.keys() & {"link", "image", "source", "namespace"}):
        raise InputError(f"sim:=true sets {conflicts[0]} itself; omit that argument")
    values = {name: arguments[name] for name in SIMULATOR_ARGUMENTS if name in arguments}
    settings = SimulatorSettings.from_values(values)
    world = World(settings.seed)
    # As arguments, these override a parameter file that was written for a real vehicle.
    implied = {
        "namespace": SIMULATION_NAMESPACE,
        "link": "twist",
        "source": "",
        "box": str(world.get_target_box()),
    }
    arguments = implied | arguments
    return [
        *create_vehicle_nodes(arguments, world.get_follower_settings()),
        helpers.create_node("simulator", arguments, (), settings.model_dump(), on_exit=Shutdown()),
    ]


def create_nodes(arguments):
    if helpers.is_enabled(arguments, "sim"):
        return create_simulation_nodes(arguments)
    return create_vehicle_nodes(arguments)


def generate_launch_description():
    return helpers.create_description(ARGUMENTS, create_nodes)
