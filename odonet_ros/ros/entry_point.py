"""The nodes' entry point. It imports only the standard library, so it handles an early Ctrl-C."""

import os
import signal
import sys
from importlib import import_module


def start_node(name: str) -> int:
    """Run the `main` of the node with this executable name, and return its exit status."""
    # The imports take a second, and some libraries convert `KeyboardInterrupt` into other errors.
    previous_handler = signal.signal(signal.SIGINT, lambda *_: os._exit(0))
    module = import_module(f"odonet_ros.ros.{name}_node")
    signal.signal(signal.SIGINT, previous_handler)
    return int(module.main())


if __name__ == "__main__":
    sys.exit(start_node(sys.argv[1]))
