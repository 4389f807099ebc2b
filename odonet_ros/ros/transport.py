"""Middleware configuration, without which most raw 720p images are lost. Loads without ROS."""

import os
from pathlib import Path

FAST_DDS_RECEIVE_BUFFER_BYTES = 4 << 20
CYCLONE_RECEIVE_BUFFER_BYTES = 10 << 20
CYCLONE_CONFIGURATION = (
    '<CycloneDDS><Domain><Internal><SocketReceiveBufferSize min="10MB"/>'
    "</Internal></Domain></CycloneDDS>"
)
_NETWORK_PROFILE = "fastdds-large-images.xml"
_LOCALHOST_PROFILE = "fastdds-large-images-localhost.xml"
_OLD_VARIABLE, _NEW_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"


def get_middleware() -> str:
    return os.environ.get("RMW_IMPLEMENTATION") or "rmw_fastrtps_cpp"


def get_profile_variable() -> str:
    return _NEW_VARIABLE if _is_kilted_or_later() else _OLD_VARIABLE


def get_configured_profile() -> str | None:
    """Return the path of the Fast DDS profile that the environment selects."""
    return os.environ.get(get_profile_variable()) or os.environ.get(_OLD_VARIABLE)


def get_profile_name() -> str:
    """Return the file name of the shipped profile that suits `ROS_LOCALHOST_ONLY`.

    Humble implements that variable by appending a loopback transport to those of the profile, so
    the profile must be restricted too. Kilted and later ignore the variable.
    """
    is_localhost_only = os.environ.get("ROS_LOCALHOST_ONLY") == "1" and not _is_kilted_or_later()
    return _LOCALHOST_PROFILE if is_localhost_only else _NETWORK_PROFILE


def profile_overrides_localhost_only() -> bool:
    """Return whether the shipped network profile is selected despite `ROS_LOCALHOST_ONLY=1`."""
    return Path(get_configured_profile() or "").name == _NETWORK_PROFILE != get_profile_name()


def get_profile_environment() -> dict[str, str]:
    """Return the variable that selects the shipped profile, unless a suitable one is selected."""
    if get_configured_profile() and not profile_overrides_localhost_only():
        return {}
    return {get_profile_variable(): _get_profile_path()}


def get_loss_remedy() -> str:
    """Return what to do about images lost in transport, for the middleware in use."""
    if "fastrtps" in get_middleware():
        return (
            f"start the camera's driver and this node with {get_profile_variable()}="
            f"{_get_profile_path()}, or use compressed images; between machines, also raise "
            f"net.core.rmem_max to {FAST_DDS_RECEIVE_BUFFER_BYTES}"
        )
    if "cyclonedds" in get_middleware():
        return (
            f"raise net.core.rmem_max to {CYCLONE_RECEIVE_BUFFER_BYTES} and start this node with "
            f"CYCLONEDDS_URI='{CYCLONE_CONFIGURATION}', or use compressed images"
        )
    return f"publish reliably or use compressed images, or raise the buffers of {get_middleware()}"


def restrict_to_localhost() -> None:
    """Limit DDS discovery to this machine, for nodes that start after this call."""
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"


def _is_kilted_or_later() -> bool:
    return os.environ.get("ROS_DISTRO", "") >= "kilted"  # distributions are named alphabetically


def _get_profile_path() -> str:
    from ament_index_python.packages import get_package_share_directory

    return str(Path(get_package_share_directory("odonet_ros"), "config", get_profile_name()))
