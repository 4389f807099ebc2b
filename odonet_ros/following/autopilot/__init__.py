"""The link interface and autopilot logic that all links share, without ROS or pymavlink."""
