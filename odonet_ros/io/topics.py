"""The message types and topic naming conventions of image_transport and its plugins."""

RAW_IMAGE_TYPE = "sensor_msgs/msg/Image"
TRANSPORT_MESSAGE_TYPES = {
    "compressed": "sensor_msgs/msg/CompressedImage",
    "ffmpeg": "ffmpeg_image_transport_msgs/msg/FFMPEGPacket",
    "foxglove": "foxglove_msgs/msg/CompressedVideo",
}
"""By the name of the transport, which is also the suffix of its topic."""
IMAGE_MESSAGE_TYPES = RAW_IMAGE_TYPE, *TRANSPORT_MESSAGE_TYPES.values()


def split_transport(image_topic: str) -> tuple[str, str]:
    """Return the base topic and the transport that the suffix names, or "" without a suffix."""
    base_topic, _, suffix = image_topic.rpartition("/")
    return (base_topic, suffix) if suffix in TRANSPORT_MESSAGE_TYPES else (image_topic, "")


def get_camera_info_topic(image_topic: str) -> str:
    """Return the `camera_info` topic in the namespace of `image_topic`."""
    return split_transport(image_topic)[0].rpartition("/")[0] + "/camera_info"


def is_rectified(image_topic: str) -> bool:
    """Return whether the topic's base name, such as `image_rect`, denotes rectified images."""
    return "_rect" in split_transport(image_topic)[0].rpartition("/")[2]
