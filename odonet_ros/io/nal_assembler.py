"""Reassembly of H.264 NAL units without the delay of FFmpeg's parser.

The parser holds each frame until the next one begins, and FFmpeg does not expose RTP's end
marker. But senders split a unit into fragments of one size, so a shorter fragment is the last.
"""

from collections.abc import Iterable, Iterator

import av

from odonet_ros.io.video_decoding import create_packet

_START_CODES = b"\0\0\1", b"\0\0\0\1"
_MAX_HEADER_BYTES = 8  # by which FFmpeg lengthens the first fragment
_MAX_UNIT_BYTES = 64 << 20


def assemble_units(fragments: Iterable[av.Packet], min_fragment_bytes: int) -> Iterator[av.Packet]:
    """Yield packets of complete units, for a decoder with the `chunks` flag.

    `min_fragment_bytes` applies until the sender's fragment size is known. If that size varies,
    each unit is held until the next one begins.
    """
    parts: list[bytes] = []
    pts = last_pts = None
    is_size_constant = True
    for fragment in fragments:
        data = bytes(fragment)
        if data.startswith(_START_CODES) or not data:  # an empty packet ends the stream
            if parts:
                yield create_packet(b"".join(parts), pts)
            parts, pts = [], fragment.pts
        elif parts and len(parts) * len(data) < _MAX_UNIT_BYTES:
            min_fragment_bytes = len(parts[0]) - _MAX_HEADER_BYTES
        else:  # the unit's start was lost, or its end was assumed too early
            is_size_constant &= last_pts is None or fragment.pts not in (last_pts, None)
            continue
        parts.append(data)
        if not data:
            yield fragment
        elif is_size_constant and len(data) < min_fragment_bytes:
            yield create_packet(b"".join(parts), pts)
            parts, last_pts = [], pts
