# The generated messages live in a second directory of the same name, in the ROS workspace.
__path__ = __import__("pkgutil").extend_path(__path__, __name__)
