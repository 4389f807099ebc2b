"""A video file as a source."""

import logging
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import av
from av.container import InputContainer

from odonet_ros.errors import InputError
from odonet_ros.io.decode_errors import DecodeErrorLog
from odonet_ros.io.source_types import Source, TimedImage
from odonet_ros.io.timestamps import Stamp, measure_frame_rate
from odonet_ros.io.video_decoding import (
    create_timed_image,
    describe_error,
    has_timestamps,
    open_container,
    select_video_stream,
)

_log = logging.getLogger(__name__)
_RATE_SAMPLE_COUNT = 60
_MAX_READ_FAILURES = 600


def open_video(path: Path, default_fps: float) -> Source:
    """Open a video file. Stamps are presentation times in seconds since the first frame.

    `default_fps` times a file without timestamps. The rate that a file declares is never used.
    """
    container, stream = _open_file(path)
    with container:
        packets = islice(_read_packets(stream), _RATE_SAMPLE_COUNT * has_timestamps(container))
        ticks = (packet.pts if packet.dts is None else packet.dts for packet in packets)
        stamps_s = [float(tick * stream.time_base) for tick in ticks if tick is not None]
        fps = measure_frame_rate(stamps_s, default_fps)
        length = stream.frames or round(_get_duration_s(stream) * fps)
    if not stamps_s:
        _log.info("%s has no timestamps; using %g Hz, which --fps sets", path, fps)
    return Source(_read_images(path, fps, length), fps, length or None)


def _open_file(path: Path) -> tuple[InputContainer, av.VideoStream]:
    try:
        # An absolute path, because FFmpeg takes the text before a colon for a protocol.
        container = open_container(str(path.absolute()))
        return container, select_video_stream(container)
    except (av.FFmpegError, InputError) as error:
        raise InputError(
            f"cannot read {path} as a video: {describe_error(error)}; it may be another file "
            "type, or be truncated before its index"
        ) from None


def _get_duration_s(stream: av.VideoStream) -> float:
    """Return the declared duration, or 0. That of the container may include longer audio."""
    container = stream.container
    assert isinstance(container, InputContainer)
    if not has_timestamps(container):
        return 0.0
    # FFmpeg shortens the duration of a truncated AVI, which has one tick per frame.
    if ticks := stream.frames if container.format.name == "avi" else stream.duration:
        return float(ticks * stream.time_base)
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0.0


def _read_packets(stream: av.VideoStream) -> Iterator[av.Packet]:
    """Resume after a read error. The last packet is empty, and flushes the decoder."""
    assert isinstance(stream.container, InputContainer)
    for _ in range(_MAX_READ_FAILURES):
        try:
            yield from stream.container.demux(stream)
            return
        except av.FFmpegError:
            continue


def _decode_frames(stream: av.VideoStream) -> Iterator[av.VideoFrame | None]:
    """Yield None for each corrupt packet."""
    for packet in _read_packets(stream):
        try:
            yield from stream.decode(packet)
        except av.FFmpegError:
            yield None


def _read_images(path: Path, fps: float, length: int) -> Iterator[TimedImage]:
    container, stream = _open_file(path)
    errors, stamp, previous_s = DecodeErrorLog(path), Stamp(0), None
    frame_count = failure_count = 0
    with container:
        is_timed, duration_s = has_timestamps(container), _get_duration_s(stream)
        for decoded in _decode_frames(stream):
            if decoded is None:
                failure_count += 1
                continue
            time_s = _get_presentation_time_s(decoded, stream) if is_timed else None
            if not frame_count:
                step_s, std_s, missing_count = 0.0, 0.0, failure_count
            elif time_s is not None and previous_s is not None and time_s > previous_s:
                # The decoder buffers frames, so the gap appears a few frames after the failures.
                step_s, std_s = time_s - previous_s, 0.0
                missing_count = min(max(round(step_s * fps) - 1, 0), failure_count)
            else:  # in a timed file, the timestamp is missing, repeats or restarts
                step_s, std_s, missing_count = (
                    (1 + failure_count) / fps,
                    is_timed / fps,
                    failure_count,
                )
            if missing_count:
                errors.record_failure(f"{path} is corrupt after {stamp:.2f} s", missing_count)
            stamp, previous_s = Stamp(round(stamp + step_s, 9), std_s), time_s
            frame_count, failure_count = (
                frame_count + 1 + missing_count,
                failure_count - missing_count,
            )
            yield create_timed_image(decoded, stream, stamp)._replace(
                skipped=errors.record_success()
            )
    errors.report_summary()
    # At a variable frame rate, either the count or the duration is only an estimate.
    if frame_count < length - 1 and stamp + 2 / fps < duration_s:
        text = "%s may be truncated: it declares %d frames, and has %d"
        _log.warning(text, path, length, frame_count)


def _get_presentation_time_s(decoded: av.VideoFrame, stream: av.VideoStream) -> float | None:
    """AVI stores no presentation times, and FFmpeg's guess is out of order with B-frames."""
    is_avi = stream.container.format.name == "avi"
    tick = decoded.dts if is_avi or decoded.pts is None else decoded.pts
    return None if tick is None else float(tick * stream.time_base)
