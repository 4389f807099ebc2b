"""A camera that sends H.264 packets in real time, as RTP over RTSP or over UDP."""

import re
import socket
import struct
import threading
import time
from contextlib import suppress
from itertools import count

_MAX_PAYLOAD_BYTES = 1400
_DESCRIPTION = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"


def create_rtp_packets(access_unit, time_s, sequence_numbers):
    """Yield the RTP packets of one frame in Annex B format, as in RFC 6184."""
    payloads = []
    for unit in re.split(b"\0?\0\0\1", bytes(access_unit))[1:]:
        offsets = range(1, len(unit), _MAX_PAYLOAD_BYTES)
        for offset in offsets:
            flags = (offset == offsets[0]) << 7 | (offset == offsets[-1]) << 6
            fragment_header = bytes([unit[0] & 0xE0 | 28, flags | unit[0] & 0x1F])
            fragment = fragment_header + unit[offset : offset + _MAX_PAYLOAD_BYTES]
            payloads.append(fragment if len(offsets) > 1 else unit)
    for index, payload in enumerate(payloads, 1):
        marker, number = index == len(payloads), next(sequence_numbers) % 2**16
        ticks = round(time_s * 90_000) % 2**32
        yield struct.pack(">BBHII", 0x80, marker << 7 | 96, number, ticks, 1) + payload


class RtspCamera:
    """Repeats `packets` at `fps`. A client joins at the current packet, as with a real camera."""

    def __init__(self, packets, fps):
        self.send_times_s = []
        """For each frame since the start, on the system clock."""
        self.is_online = True
        """While it is false, open connections stay silent for good, as after a camera's reboot."""
        self._packets, self._fps, self._receivers = packets, fps, []
        self._listener, self._closed = socket.create_server(("127.0.0.1", 0)), threading.Event()
        self.url = f"rtsp://127.0.0.1:{self._listener.getsockname()[1]}/video"
        for target in (self._accept_clients, self._send_frames):
            threading.Thread(target=target, daemon=True).start()

    def add_receiver(self, send_packet):
        self._receivers.append(send_packet)

    def close(self):
        self._closed.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _send_frames(self):
        start_s, sequence_numbers = time.monotonic(), count()
        for index in count():
            if self._closed.wait(start_s + index / self._fps - time.monotonic()):
                return
            self.send_times_s.append(time.time())
            if not self.is_online:
                self._receivers.clear()
            access_unit = self._packets[index % len(self._packets)]
            packets = list(create_rtp_packets(access_unit, index / self._fps, sequence_numbers))
            for send_packet in list(self._receivers):
                with suppress(OSError):
                    for packet in packets:
                        send_packet(packet)

    def _accept_clients(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._serve_client, args=[client], daemon=True).start()

    def _serve_client(self, client):
        with client, suppress(OSError):
            while self.is_online and (request := client.recv(4096)):
                if not (sequence := re.search(rb"CSeq: \d+", request)):
                    continue  # a receiver report
                body = _DESCRIPTION if request.startswith(b"DESCRIBE") else ""
                response = (
                    f"RTSP/1.0 200 OK\r\n{sequence[0].decode()}\r\nSession: 1\r\n"
                    "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
                    f"Content-Length: {len(body)}\r\n\r\n{body}"
                )
                client.sendall(response.encode())
                if request.startswith(b"PLAY"):
                    self.add_receiver(
                        lambda packet: client.sendall(
                            struct.pack(">cxH", b"$", len(packet)) + packet
                        )
                    )
