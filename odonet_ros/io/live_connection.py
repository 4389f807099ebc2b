"""One connection to a camera or a network stream, with the least buffering that FFmpeg allows."""

import io
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, urlsplit

import av
from av.container import InputContainer

from odonet_ros.errors import InputError
from odonet_ros.io.nal_assembler import assemble_units
from odonet_ros.io.video_decoding import has_timestamps, open_container, select_video_stream

_MIN_OPEN_TIMEOUT_S = 5.0
_MAX_JOIN_ATTEMPTS = 200
_MAX_PAUSE_S = 2.0
_RECEIVE_BUFFER_BYTES = 4 << 20
_MIN_RTP_BYTES, _MIN_PES_BYTES = 500, 60_000  # below these sizes, senders do not fragment
_RTP_CODECS = "h264", "h265"
_PACKET_SCHEMES = "rtsp", "rtsps", "rtp", "udp", "srt"


def is_live_address(name: str) -> bool:
    """Return whether `name` is a stream URL, a Video4Linux device or an SDP file."""
    is_url = "://" in name and not name.startswith("file://")
    return is_url or bool(re.fullmatch(r"/dev/(video\d+|v4l/.+)|.+\.sdp", name))


class LiveAddress:
    """A validated address. Its `name` has no credentials, so it may be logged."""

    def __init__(self, text: str) -> None:
        """`text` may also be a camera's index."""
        self._text = f"/dev/video{text}" if re.fullmatch(r"\d{1,2}", text) else text
        self._is_device = self._text.startswith("/dev/video") or self._text.startswith("/dev/v4l/")
        redacted = re.sub(r"(?<=://).*@|\?.*", "", self._text)
        self.name = f"{'camera' if self._is_device else 'stream'} {redacted}"
        if not is_live_address(self._text):
            raise InputError(
                "source must be a URL such as rtsp://HOST/PATH, a device such as /dev/video0, "
                f"or an .sdp file; got '{redacted}'"
            )
        self._scheme = text.partition("://")[0].lower() if "://" in text else ""
        self._description = self._describe_rtp_session() if self._scheme == "rtp" else None
        self._is_sdp = bool(self._description) or not (self._scheme or self._is_device)
        self._needs_parser = not (self._is_sdp or self._scheme in _PACKET_SCHEMES)

    def open_connection(self, timeout_s: float) -> "LiveConnection":
        """Raise `av.FFmpegError` or `InputError` on failure. `timeout_s` applies to each read."""
        container = (self._join_rtp_session if self._is_sdp else self._open_container)(timeout_s)
        try:
            stream = select_video_stream(container)
        except InputError:
            container.close()
            raise
        packets: Iterator[av.Packet] = container.demux(stream)
        if not self._needs_parser:
            # Only the H.264 decoder can take a frame's slices one by one.
            is_rtp = container.format.name in ("rtsp", "sdp")
            if stream.codec_context.name != "h264" or not (
                is_rtp or container.format.name == "mpegts"
            ):
                self._needs_parser = True
                container.close()
                return self.open_connection(timeout_s)
            stream.codec_context.flags2 |= av.codec.context.Flags2.chunks
            packets = assemble_units(packets, _MIN_RTP_BYTES if is_rtp else _MIN_PES_BYTES)
        has_size = self._scheme.startswith("http") and (container.size or 0) > 0
        return LiveConnection(
            container, stream, packets, is_file=has_size or bool(container.duration)
        )

    def _join_rtp_session(self, timeout_s: float) -> InputContainer:
        """FFmpeg fails if the first packet that it receives is from the middle of a frame."""
        for _ in range(_MAX_JOIN_ATTEMPTS):
            with suppress(av.InvalidDataError):
                return self._open_container(timeout_s)
        raise InputError("its port is in use, or its address, description or codec is wrong")

    def _open_container(self, timeout_s: float) -> InputContainer:
        options: dict[str, Any] = {"fpsprobesize": "0", "max_ts_probe": "0"}
        is_rtsp = self._scheme.startswith("rtsp")
        if not self._needs_parser:
            options["fflags"] = "noparse+nofillin"
        if is_rtsp or self._is_sdp:
            options["probesize"] = "32"  # the session description names the codec
        if is_rtsp:
            options |= {"rtsp_flags": "prefer_tcp", "timeout": str(round(timeout_s * 1e6))}
        if self._is_sdp:
            options["protocol_whitelist"] = "file,udp,rtp"
        if self._is_sdp or self._scheme in ("udp", "rtp"):
            options["buffer_size"] = str(_RECEIVE_BUFFER_BYTES)
        if self._description and (host := urlsplit(self._text).hostname):
            options["localaddr"] = host
        return open_container(
            io.BytesIO(self._description) if self._description else self._text,
            format="v4l2" if self._is_device else "sdp" if self._is_sdp else None,
            container_options=options,
            timeout=(max(timeout_s, _MIN_OPEN_TIMEOUT_S), timeout_s),
        )

    def _describe_rtp_session(self) -> bytes | None:
        """Return SDP for `rtp://HOST:PORT?codec=NAME`: RTP packets do not name their codec."""
        try:
            url = urlsplit(self._text)
            port, query = url.port, parse_qs(url.query)
        except ValueError as error:
            raise InputError(f"invalid address of {self.name}: {error}") from None
        if "codec" not in query:
            return None
        codec, payload_type = query["codec"][0].lower(), query.get("payload_type", ["96"])[0]
        if codec not in _RTP_CODECS or not port or not payload_type.isdecimal():
            raise InputError(
                f"expected rtp://HOST:PORT?codec=h264 or h265, with an optional payload_type; got "
                f"port={port}, codec={codec}, payload_type={payload_type}"
            )
        return (
            f"v=0\nc=IN IP4 {url.hostname or '0.0.0.0'}\nm=video {port} RTP/AVP {payload_type}\n"
            f"a=rtpmap:{payload_type} {codec.upper()}/90000\n"
        ).encode()


@dataclass
class LiveConnection:
    container: InputContainer
    stream: av.VideoStream
    packets: Iterator[av.Packet]
    is_file: bool
    """Whether the URL is a recording, which would repeat after a reconnection."""

    def decode_frames(self) -> Iterator[tuple[av.VideoFrame, float | None]]:
        """Yield each frame with its time in seconds on the sender's clock, if it has one.

        A file is played in real time.
        """
        is_timed, offset_s = has_timestamps(self.container), None
        for packet in self.packets:
            try:
                frames = self.stream.decode(packet)
            except av.FFmpegError:  # the packet is corrupt, or precedes the first keyframe
                continue
            for frame in frames:
                if not is_timed or frame.pts is None:
                    yield frame, None
                    continue
                time_s = float(frame.pts * self.stream.time_base)
                if self.is_file:
                    offset_s = offset_s or time.monotonic() - time_s
                    time.sleep(min(max(offset_s + time_s - time.monotonic(), 0), _MAX_PAUSE_S))
                yield frame, time_s

    def close(self) -> None:
        self.container.close()
