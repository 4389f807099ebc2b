"""Writing test bags in each supported storage format and compression mode."""

import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

START_NS = 1_700_000_000 * 10**9
BAG_FORMATS = {
    "mcap": ("MCAP", "NONE"),
    "mcap-zstd": ("MCAP", "STORAGE"),
    "sqlite": ("SQLITE3", "NONE"),
    "sqlite-zstd-file": ("SQLITE3", "FILE"),
    "sqlite-zstd-message": ("SQLITE3", "MESSAGE"),
    "ros1": None,
}


def write_bag(
    directory, bag_format, images, *, topics=("/cam/image_raw",), first_index=0, stamps=None
):
    """Write BGR images at 10 Hz with a calibration, as PNG on a `compressed` topic.

    `first_index` offsets the recording times. `stamps` overrides the header stamps, in units of
    0.1 s; by default they equal the recording times.
    """
    is_ros1 = bag_format == "ros1"
    typestore = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    serialise = typestore.serialize_ros1 if is_ros1 else typestore.serialize_cdr
    path = directory / ("flight.bag" if is_ros1 else "flight")
    if is_ros1:
        writer = rosbag1.Writer(path)
    else:
        storage, compression = BAG_FORMATS[bag_format]
        writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for index, bgr in enumerate(images, first_index):
            time_ns = START_NS + index * 10**8
            for topic in ("/cam/camera_info", *topics):
                stamp_ns = stamps[index] * 10**8 if stamps else time_ns
                message = _build_message(typestore.types, topic, bgr, stamp_ns, is_ros1)
                name = message.__msgtype__
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, name, typestore=typestore)
                writer.write(connections[topic], time_ns, serialise(message, name))
    return path


def read_file_contents(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def _build_message(types, topic, bgr, stamp_ns, is_ros1):
    stamp = types["builtin_interfaces/msg/Time"](*divmod(stamp_ns, 10**9))
    header = types["std_msgs/msg/Header"](*[0] * is_ros1, stamp, "optical")
    height, width = bgr.shape[:2]
    if topic.endswith("compressed"):
        return types["sensor_msgs/msg/CompressedImage"](header, "png", cv2.imencode(".png", bgr)[1])
    if topic.endswith("camera_info"):
        k = np.array([400.0, 0, width / 2 - 0.5, 0, 400, height / 2 - 0.5, 0, 0, 1])
        roi = types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False)
        calibration = "plumb_bob", np.zeros(5), k, np.eye(3).ravel(), np.zeros(12)
        return types["sensor_msgs/msg/CameraInfo"](header, height, width, *calibration, 0, 0, roi)
    rgb = bgr[..., ::-1].ravel()
    return types["sensor_msgs/msg/Image"](header, height, width, "rgb8", 0, 3 * width, rgb)
