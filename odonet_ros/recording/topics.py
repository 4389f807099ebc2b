"""The topics of a flight recording, besides the camera's. Names are relative to their node."""

from odonet_ros.tracking.output.message_fields import OUTPUTS

TRACKER_TOPICS = {topic: f"odonet_ros/msg/{name}" for topic, (name, _) in OUTPUTS.items()}
FOLLOWER_TOPICS = {
    "status": "odonet_ros/msg/FollowerStatus",
    "events": "rcl_interfaces/msg/Log",
    "cmd_vel": "geometry_msgs/msg/TwistStamped",
    "vehicle/odometry": "nav_msgs/msg/Odometry",
    "target/odometry": "nav_msgs/msg/Odometry",
    "target/fix": "sensor_msgs/msg/NavSatFix",
}
RECORDER_TOPICS = {"events": "rcl_interfaces/msg/Log"}
TOPICS_BY_NODE = {
    "tracker": TRACKER_TOPICS,
    "follower": FOLLOWER_TOPICS,
    "recorder": RECORDER_TOPICS,
}
