"""Flight recordings: writing one in flight, and reading it afterwards. Needs no ROS."""
