"""A bag's image topic as a source."""

import logging
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from odonet_ros.errors import InputError
from odonet_ros.geometry.camera import Camera
from odonet_ros.io.bags.reader import Bag, Message, log_skipped_message
from odonet_ros.io.decode_errors import DecodeErrorLog
from odonet_ros.io.encodings import to_frame
from odonet_ros.io.source_types import Origin, Source, TimedImage
from odonet_ros.io.timestamps import TimestampCorrector, get_stamp_ns, measure_frame_rate
from odonet_ros.io.topics import IMAGE_MESSAGE_TYPES, get_camera_info_topic, is_rectified
from odonet_ros.io.video_messages import DecodedImage, MessageDecoder, get_header

_log = logging.getLogger(__name__)
_RATE_SAMPLE_COUNT = 10


def open_bag(path: Path, topic: str | None, default_fps: float) -> Source:
    """Open `topic`, or the bag's only image topic. Images carry the latest calibration."""
    bag = Bag(path)
    topic = bag.select_topic(IMAGE_MESSAGE_TYPES, topic, "image")
    fps = _measure_topic_rate(bag, topic, default_fps)
    return Source(_read_images(bag, topic), fps, bag.topics[topic].message_count)


def find_calibration_topics(bag: Bag, image_topic: str) -> list[str]:
    """Return at most one `camera_info` topic, from the image's namespace or else its parent."""
    sibling = get_camera_info_topic(image_topic)
    return [
        name
        for name in (sibling, get_camera_info_topic(sibling.rpartition("/")[0]))
        if name in bag.topics and bag.topics[name].message_type == "sensor_msgs/msg/CameraInfo"
    ][:1]


def read_camera_messages(
    bag: Bag, image_topic: str, on_error: Callable[[str, str], None] = log_skipped_message
) -> Iterator[Message]:
    """Yield a camera's images and calibrations. Video packets are decoded to raw images."""
    decoder, recorded_ns = MessageDecoder(), 0
    topics = [image_topic, *find_calibration_topics(bag, image_topic)]
    for topic, recorded_ns, content in bag.read_messages(topics, on_error):
        try:
            contents = decoder.decode_message(content) if topic == image_topic else [content]
        except InputError as error:
            on_error(topic, str(error))
        else:
            yield from (Message(topic, recorded_ns, decoded) for decoded in contents)
    yield from (Message(image_topic, recorded_ns, image) for image in decoder.flush_images())


def _measure_topic_rate(bag: Bag, topic: str, default_fps: float) -> float:
    """Use the header stamps of the first messages, or else their recording times."""
    messages = islice(bag.read_messages([topic], lambda *_: None), _RATE_SAMPLE_COUNT)
    times_ns = [(get_stamp_ns(get_header(one.content)), one.recorded_ns) for one in messages]
    recorded_fps = measure_frame_rate((time_ns / 1e9 for _, time_ns in times_ns), default_fps)
    return measure_frame_rate((stamp_ns / 1e9 for stamp_ns, _ in times_ns), recorded_fps)


def _read_images(bag: Bag, image_topic: str) -> Iterator[TimedImage]:
    camera, has_warned = None, False
    corrector, errors = TimestampCorrector(), DecodeErrorLog(image_topic)

    def on_error(topic: str, reason: str) -> None:
        nonlocal has_warned
        if topic == image_topic:
            errors.record_failure(reason)
        elif not has_warned:
            has_warned = True
            _log.warning("bearings are unavailable: %s", reason)

    for topic, recorded_ns, message in read_camera_messages(bag, image_topic, on_error):
        try:
            if topic != image_topic:
                camera = None  # an invalid calibration also discards the previous one
                camera = Camera.from_info(_lowercase_fields(message), is_rectified(image_topic))
                continue
            frame = to_frame(message)
        except InputError as error:
            on_error(topic, str(error))
            continue
        if isinstance(message, DecodedImage) and message.skipped_count:
            errors.record_failure("its keyframe or its data is missing", message.skipped_count)
        origin = Origin(get_stamp_ns(message.header), message.header.frame_id, recorded_ns)
        stamp = corrector.correct_stamp(origin.stamp_ns / 1e9, recorded_ns / 1e9)
        yield TimedImage(frame, stamp, camera, origin, errors.record_success())
    errors.report_summary()


def _lowercase_fields(camera_info: Any) -> Any:
    """ROS 1 names the matrices of `CameraInfo` in upper case."""
    return SimpleNamespace(**{name.lower(): value for name, value in vars(camera_info).items()})
