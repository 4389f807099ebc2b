"""The nodes' parameters."""

from typing import Literal

from pydantic import Field

from odonet_ros.console.authorisation import DEFAULT_ADDRESS
from odonet_ros.runtime.factory import RuntimeSettings
from odonet_ros.settings import Settings

SIMULATION_NAMESPACE = "simulation"
"""The simulator enables its follower automatically, so it must not share a real vehicle's."""

Transport = Literal["auto", "raw", "compressed"]


class NodeSettings(RuntimeSettings):
    preset: str = Field(
        default="default", description="default, fast, reference, or reference-BENCHMARK."
    )
    box: str | list[float] = Field(
        default="",
        description="The target on the first image: x, y, w, h. Empty waits for ~/select.",
    )
    source: str = Field(
        default="",
        description="A stream's URL or a camera device to read. Empty subscribes to `image`.",
        coerce_numbers_to_str=True,
    )
    source_timeout_s: float = Field(
        default=1.0, ge=0.1, le=60, description="Reconnect after this long without data."
    )
    source_frame_id: str = Field(
        default="camera_optical", description="The frame_id of the images from `source`."
    )
    transport: Transport = Field(
        default="auto",
        description="The image transport. compressed includes video. auto prefers raw images.",
    )
    lens: Literal["auto", "distorted", "rectified"] = Field(
        default="auto",
        description="How camera_info applies. auto means rectified on an image_rect topic.",
    )
    detector: str = Field(
        default="", description="A detector's Detection2DArray topic, for selecting the target."
    )
    detector_class: str = Field(
        default="", description="The class_id to select. Empty is any.", coerce_numbers_to_str=True
    )
    detector_score: float = Field(
        default=0.5, ge=0, le=1, description="The minimum score of a selected detection."
    )
    autostart: bool = Field(
        default=True, description="Configure and activate without a lifecycle manager."
    )


class ConsoleSettings(Settings):
    console_address: str = Field(
        default=DEFAULT_ADDRESS, description="HOST:PORT, or HOST for the first free port from 8770."
    )
    transport: Transport = Field(default="auto", description="As for the tracker.")


class ReplaySettings(Settings):
    bag: str = Field(default="", description="The ROS 1 or ROS 2 bag to play.")
    topic: str = Field(default="", description="Its image topic, if it has several.")
    out: str = Field(default="replay.mcap", description="A new file for the tracker's messages.")
    rate: float = Field(
        default=1, ge=0, le=100, description="Playback speed. 0 waits for each image's result."
    )


class RecorderSettings(Settings):
    record: str = Field(
        default="", description="The directory for recordings.", coerce_numbers_to_str=True
    )
    record_max_mib: int = Field(
        default=4096, ge=1, le=1_000_000, description="The size limit of one flight's file."
    )
    record_mbit_s: float = Field(
        default=4.0, ge=0.1, le=100, description="The maximum bit rate for raw images at 30 Hz."
    )
    transport: Transport = Field(default="auto", description="As for the tracker.")


class LinkSettings(Settings):
    link: Literal["none", "twist", "mavros", "px4", "mavlink"] = Field(
        default="none", description="The interface to the flight stack."
    )
    link_namespace: str = Field(
        default="", description="The namespace of the mavros or px4 topics. Empty is mavros or fmu."
    )
    address: str = Field(
        default="udpin:127.0.0.1:14540",
        description="For mavlink: udpin:HOST:PORT, udpout:HOST:PORT or /dev/DEVICE,BAUD.",
    )
    system_id: int = Field(
        default=1,
        ge=1,
        le=255,
        description="For mavlink: the vehicle's system id. Others are ignored.",
    )
    rate_hz: float = Field(default=30.0, ge=20, le=100, description="The command rate.")


class GroundStationSettings(Settings):
    ground_station: str = Field(
        default="", description="The ground station's MAVLink address, in the format of `address`."
    )
    system_id: int = Field(default=1, ge=1, le=255, description="The vehicle's system id.")
    component_id: int = Field(
        default=100,
        ge=100,
        le=105,
        description="A component id that no other camera on the vehicle uses.",
    )
    video_delay_s: float = Field(
        default=0.5,
        ge=0,
        le=1.5,
        description="Age of the pilot's video frame when a selection arrives.",
    )
    adsb_marker: bool = Field(
        default=False,
        description="Also send the target as ADSB_VEHICLE. On ArduPilot, AVD_ENABLE must be 0.",
    )


class SimulatorSettings(Settings):
    seed: int = Field(default=1, ge=0, le=2**31, description="Random seed of the flight.")
    seconds: float = Field(default=30.0, ge=1, le=3600, description="Duration of the flight.")
    video: str = Field(
        default="demo.mp4", description="The video to write. A plot is written next to it."
    )
