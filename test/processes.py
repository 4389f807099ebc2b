"""A test harness that runs the installed nodes as processes, beside a node of its own."""

import signal
import subprocess
import time
from itertools import count
from pathlib import Path

from ament_index_python.packages import get_package_prefix

from odonet_ros.ros.image_player import ImagePlayer, build_ros_arguments

EXECUTABLE_DIRECTORY = Path(get_package_prefix("odonet_ros"), "lib", "odonet_ros")
TIMEOUT_S = 60
_namespace_indices = count(1)


class NodeHarness(ImagePlayer):
    def __init__(self):
        super().__init__(f"/harness_{next(_namespace_indices)}")
        self.periodic_tasks = []
        """Functions that are called repeatedly during each wait, such as an image publisher."""
        self._processes, self._clients = [], {}

    def start_node(self, executable, *arguments, log=None, **parameters):
        ros_arguments = build_ros_arguments(self.node.get_namespace(), parameters)
        command = [EXECUTABLE_DIRECTORY / executable, *ros_arguments, *arguments]
        self._processes.append(subprocess.Popen(command, stderr=log))
        return self._processes[-1]

    def close(self):
        for process in self._processes:
            process.send_signal(signal.SIGINT)
        for process in self._processes:
            process.wait()
        super().close()

    def collect_messages(self, message_type, topic):
        """Return a list to which each received message is appended."""
        messages = []
        self.node.create_subscription(message_type, topic, lambda item: messages.append(item), 100)
        return messages

    def wait_until(self, condition):
        """Return the first true result of `condition()`, or fail after `TIMEOUT_S`."""
        deadline_s = time.monotonic() + TIMEOUT_S
        while not (result := condition()):
            assert time.monotonic() < deadline_s
            for task in self.periodic_tasks:
                task()
            self.spin(0.03)
        return result

    def wait_seconds(self, duration_s):
        end_s = time.monotonic() + duration_s
        self.wait_until(lambda: time.monotonic() > end_s)

    def call_service(self, service_type, name, **request):
        if name not in self._clients:
            self._clients[name] = self.node.create_client(service_type, name)
        client = self._clients[name]
        self.wait_until(client.service_is_ready)
        future = client.call_async(service_type.Request(**request))
        self.wait_until(future.done)
        return future.result()
