"""The console's listening socket, URL and lifetime."""

import errno
import socket
from collections.abc import Callable, Mapping
from typing import Any

from odonet_ros.console.authorisation import DEFAULT_ADDRESS, parse_address, resolve_token
from odonet_ros.console.frame_stream import FrameStream
from odonet_ros.errors import InputError

Action = Callable[[Any], Mapping[str, Any]]
"""Maps a request's JSON to the response's. It may block, and rejects by raising `InputError`."""
Query = Callable[[], Mapping[str, Any]]
"""Returns a response's JSON. It must not block."""
_DEFAULT_PORTS = range(8770, 8790)


class Console:
    """Serves the page from a background thread until closed.

    Each action is a POST to `/NAME`, and each query a GET. Both require authorisation.
    """

    def __init__(
        self,
        stream: FrameStream,
        actions: Mapping[str, Action],
        address: str = DEFAULT_ADDRESS,
        queries: Mapping[str, Query] | None = None,
    ) -> None:
        """`address` is HOST:PORT, or HOST for the first free port from 8770."""
        from odonet_ros.console import web_app  # Tornado is loaded only if a console is used

        host, port = parse_address(address)
        if not host:
            raise InputError(f"console address must be HOST or HOST:PORT; got '{address}'")
        token = resolve_token(host)
        try:
            listener = _bind_socket(host, _DEFAULT_PORTS if port is None else range(port, port + 1))
        except (OSError, TypeError) as error:  # TypeError: a host name that IDNA cannot encode
            raise InputError(f"the console cannot listen on {address}: {error}") from None
        self.port: int = listener.getsockname()[1]
        name = socket.gethostname() if host in ("0.0.0.0", "::") else host
        self.url = f"http://[{name}]:{self.port}/" if ":" in name else f"http://{name}:{self.port}/"
        self.url += f"#{token}" if token else ""
        self._stop_server = web_app.start_server(listener, stream, actions, queries or {}, token)

    def close(self) -> None:
        """Release the port. Requests that are in progress still get their responses."""
        self._stop_server()


def _bind_socket(host: str, ports: range) -> socket.socket:
    """Listen on the first of `ports` that is free."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, ports[0]), family=family, dualstack_ipv6=host == "::")
    except OSError as error:
        if error.errno != errno.EADDRINUSE or len(ports) == 1:
            raise
        return _bind_socket(host, ports[1:])
