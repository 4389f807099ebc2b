"""Service calls from a thread other than the executor's."""

import threading
from typing import Any

from odonet_ros.errors import InputError


class ServiceCall:
    """Sends the request immediately. `server_name` names the node in error messages."""

    def __init__(self, client: Any, request: Any, server_name: str) -> None:
        if not client.service_is_ready():
            raise InputError(f"the {server_name} is not running")
        self._client, self._server_name, self._done = client, server_name, threading.Event()
        self._future = client.call_async(request)
        self._future.add_done_callback(lambda _: self._done.set())

    def wait_for_response(self, timeout_s: float) -> Any:
        """Raise `InputError` after `timeout_s`, or if the response's `success` is false."""
        if not self._done.wait(timeout_s):
            self._client.remove_pending_request(self._future)
            raise InputError(
                f"the {self._server_name} did not respond within {timeout_s:g} s, "
                "but may still execute the request"
            )
        response = self._future.result()
        if not getattr(response, "success", True):
            raise InputError(response.message)
        return response
