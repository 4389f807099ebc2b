"""The console's HTTP interface, on Tornado. A page polls per frame, so a slow one gets fewer."""

import asyncio
import json
import re
import socket
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from http import HTTPStatus
from pathlib import Path
from typing import Any, NoReturn

from tornado import httpserver, iostream, web

from odonet_ros.console.authorisation import get_rejection_reason
from odonet_ros.console.frame_stream import FrameStream
from odonet_ros.errors import BackendError, InputError

_MAX_CONNECTIONS, _MAX_BODY_BYTES = 32, 1024
_CONNECTION_TIMEOUT_S = 20.0
_HEARTBEAT_PERIOD_S = 3.0
_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def start_server(
    listener: socket.socket,
    stream: FrameStream,
    actions: Mapping[str, Any],
    queries: Mapping[str, Any],
    token: str,
) -> Callable[[], None]:
    """Serve from a daemon thread. Return a function that closes `listener` and waits for that."""
    routes: list[Any] = [
        (r"/(|\w+\.css|\w+\.js)", _FileHandler),
        (r"/view", _FrameHandler),
        (r"/heartbeat", _HeartbeatHandler),
        (r"/(.*)", _ActionHandler),
    ]
    application = web.Application(routes, log_function=lambda _: None)
    application.settings.update(
        stream=stream, actions=actions, queries=queries, token=token, running_actions=set()
    )
    stop_requested, stopped = threading.Event(), threading.Event()

    async def serve_requests() -> None:
        server = _LimitedServer(application, no_keep_alive=True, max_body_size=_MAX_BODY_BYTES)
        server.add_socket(listener)
        while not stop_requested.is_set():
            await asyncio.sleep(0.2)
        server.stop()
        stopped.set()
        while server.timers:  # the action that caused the stop may not have responded yet
            await asyncio.sleep(0.2)

    def stop_server() -> None:
        stop_requested.set()
        stopped.wait()

    listener.setblocking(False)
    threading.Thread(target=asyncio.run, args=[serve_requests()], daemon=True).start()
    return stop_server


class _LimitedServer(httpserver.HTTPServer):
    """Limits the number of connections and their lifetime, including the time to send a JPEG."""

    def __init__(self, *_: Any, **__: Any) -> None:  # Tornado passes the arguments to `initialize`
        self.timers: dict[iostream.IOStream, asyncio.TimerHandle] = {}

    def handle_stream(self, stream: iostream.IOStream, address: tuple) -> None:
        if len(self.timers) >= _MAX_CONNECTIONS:
            stream.close()
            return
        loop = asyncio.get_running_loop()
        self.timers[stream] = loop.call_later(_CONNECTION_TIMEOUT_S, stream.close)
        super().handle_stream(stream, address)

    def on_close(self, server_conn: Any) -> None:
        self.timers.pop(server_conn.stream).cancel()
        super().on_close(server_conn)


class _Handler(web.RequestHandler):
    def set_default_headers(self) -> None:
        for name, value in _SECURITY_HEADERS.items():
            self.set_header(name, value)

    def compute_etag(self) -> None:
        """Nothing is cached, so do not hash each JPEG."""

    def require_authorisation(self) -> None:
        if reason := get_rejection_reason(self.request.headers, self.settings["token"]):
            self.reject_request(HTTPStatus.FORBIDDEN, reason)

    def reject_request(self, status: HTTPStatus, reason: object) -> NoReturn:
        self.set_status(status.value)
        raise web.Finish({"error": str(reason)})


class _FileHandler(_Handler):
    """The page's own files, which contain no data and need no authorisation."""

    def get(self, name: str) -> None:
        path = Path(__file__).with_name(name or "index.html")
        if path not in path.parent.iterdir():
            self.reject_request(HTTPStatus.NOT_FOUND, f"unknown page '{name}'")
        subtype = path.suffix[1:].replace("js", "javascript")
        self.set_header("Content-Type", f"text/{subtype}; charset=utf-8")
        self.write(path.read_bytes())


class _FrameHandler(_Handler):
    async def get(self) -> None:
        self.require_authorisation()
        if not (match := re.fullmatch("after=([0-9]{1,20})(&zoomed)?", self.request.query)):
            self.reject_request(HTTPStatus.NOT_FOUND, "expected the query after=FRAME_ID[&zoomed]")
        stream = self.settings["stream"]
        status, jpeg = await asyncio.to_thread(stream.poll_frame, int(match[1]), bool(match[2]))
        status["actions"] = list(self.settings["actions"])
        self.set_header("Console-Status", json.dumps(status))
        self.set_header("Content-Type", "image/jpeg")
        self.write(jpeg)


class _HeartbeatHandler(_Handler):
    """The delayed response paces a hidden page, whose own timers the browser throttles."""

    async def get(self) -> None:
        self.require_authorisation()
        self.settings["stream"].record_heartbeat()
        await asyncio.sleep(_HEARTBEAT_PERIOD_S)


@web.stream_request_body  # so that `prepare` runs before the body is read
class _ActionHandler(_Handler):
    def prepare(self) -> None:
        self._body, length = b"", self.request.headers.get("Content-Length", "")
        is_valid = re.fullmatch("[0-9]{1,9}", length) and int(length) <= _MAX_BODY_BYTES
        if self.request.method == "POST" and not is_valid:
            reason = f"Content-Length must be at most {_MAX_BODY_BYTES}; got '{length}'"
            self.reject_request(HTTPStatus.BAD_REQUEST, reason)

    def data_received(self, chunk: bytes) -> None:
        self._body += chunk

    def get(self, name: str) -> None:
        self.require_authorisation()
        if not (query := self.settings["queries"].get(name)):
            self.reject_request(HTTPStatus.NOT_FOUND, f"unknown page '{name}'")
        self.write(dict(query()))

    async def post(self, name: str) -> None:
        self.require_authorisation()
        if not (action := self.settings["actions"].get(name)):
            self.reject_request(HTTPStatus.NOT_FOUND, f"unknown action '{name}'")
        if name in (running := self.settings["running_actions"]):  # queued, it would become stale
            self.reject_request(HTTPStatus.CONFLICT, f"the previous '{name}' is still running")
        running.add(name)
        try:
            self.write(dict(await _run_action(action, self._body)))
        except InputError as error:
            self.reject_request(HTTPStatus.BAD_REQUEST, error)
        except BackendError as error:
            self.reject_request(HTTPStatus.INTERNAL_SERVER_ERROR, error)
        finally:
            running.remove(name)


async def _run_action(action: Callable[[Any], Any], body: bytes) -> Any:
    """Use a daemon thread: in a pool, an action would queue behind viewers and delay the exit."""
    try:
        request = json.loads(body)
    except (ValueError, RecursionError):
        raise InputError("the request body is not valid JSON") from None
    result: Future[Any] = Future()

    def store_result() -> None:
        try:
            result.set_result(action(request))
        except Exception as error:
            result.set_exception(error)

    result.set_running_or_notify_cancel()
    threading.Thread(target=store_result, daemon=True).start()
    return await asyncio.wrap_future(result)
