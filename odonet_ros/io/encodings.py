"""Conversion of ROS image messages to frames, without copying where possible. Needs no ROS."""

from functools import partial
from math import prod
from typing import Any, NamedTuple

import cv2
import numpy as np

from odonet_ros.errors import InputError, summarise_error
from odonet_ros.io.bit_depth import create_8bit_scaler
from odonet_ros.io.frame import Frame, create_converter
from odonet_ros.io.image_files import decode_image, read_declared_size
from odonet_ros.io.jpeg_frame import JpegFrame
from odonet_ros.limits import check_image_size


class _Layout(NamedTuple):
    channel_count: int
    conversion_code: int | None
    block_shape: tuple[int, int] = (1, 1)
    bytes_per_channel: int = 1


# Encodings that exist at both 8 and 16 bits per channel.
_LAYOUT_TEMPLATES = {
    "bgr{}": _Layout(3, None),
    "{}uc3": _Layout(3, None),
    "rgb{}": _Layout(3, cv2.COLOR_RGB2BGR),
    "bgra{}": _Layout(4, cv2.COLOR_BGRA2BGR),
    "{}uc4": _Layout(4, cv2.COLOR_BGRA2BGR),
    "rgba{}": _Layout(4, cv2.COLOR_RGBA2BGR),
    "mono{}": _Layout(1, cv2.COLOR_GRAY2BGR),
    "{}uc1": _Layout(1, cv2.COLOR_GRAY2BGR),
    # OpenCV names a Bayer pattern by its second row.
    "bayer_rggb{}": _Layout(1, cv2.COLOR_BayerBG2BGR, (2, 2)),
    "bayer_bggr{}": _Layout(1, cv2.COLOR_BayerRG2BGR, (2, 2)),
    "bayer_gbrg{}": _Layout(1, cv2.COLOR_BayerGR2BGR, (2, 2)),
    "bayer_grbg{}": _Layout(1, cv2.COLOR_BayerGB2BGR, (2, 2)),
}
_PLANAR_CODES = {"nv12": cv2.COLOR_YUV2BGR_NV12, "nv21": cv2.COLOR_YUV2BGR_NV21}
_LAYOUTS = {
    **{
        template.format(8 * byte_count): layout._replace(bytes_per_channel=byte_count)
        for template, layout in _LAYOUT_TEMPLATES.items()
        for byte_count in (1, 2)
    },
    **dict.fromkeys(("yuv422", "uyvy"), _Layout(2, cv2.COLOR_YUV2BGR_UYVY, (1, 2))),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), _Layout(2, cv2.COLOR_YUV2BGR_YUY2, (1, 2))),
    **dict.fromkeys(_PLANAR_CODES, _Layout(1, None)),
}
_JPEG_SIGNATURE = b"\xff\xd8"
_MAX_FULL_SCALE_PIXELS = 1920 * 1200  # a smaller JPEG takes only a few milliseconds


class StreamConverter:
    """`to_frame` for the consecutive messages of a live camera, which is faster for large JPEGs.

    Each is decoded at half scale if that would have been enough for the previous one. Where that
    prediction fails, the image is decoded twice.
    """

    def __init__(self) -> None:
        self._previous: JpegFrame | None = None

    def convert_message(self, message: Any) -> Frame:
        """Return a frame in full-resolution coordinates, or raise `InputError`."""
        if not (size := _read_jpeg_size(message)) or prod(size) <= _MAX_FULL_SCALE_PIXELS:
            return to_frame(message)
        start_reduced = self._previous is not None and not self._previous.needs_full_scale
        data, name = np.frombuffer(message.data, np.uint8), f"a '{message.format}' message"
        self._previous = JpegFrame(data, name, size, start_reduced)
        return self._previous


def to_frame(message: Any) -> Frame:
    """Convert a `sensor_msgs/Image` or `CompressedImage`, from ROS or from a bag."""
    if hasattr(message, "format"):
        return decode_compressed(message)
    check_image_size(message.width, message.height)
    is_supported = message.encoding.lower() in _LAYOUTS
    return wrap_raw_image(message) if is_supported else _convert_with_cv_bridge(message)


def wrap_raw_image(message: Any) -> Frame:
    """Return a view of a `sensor_msgs/Image` with a natively supported encoding."""
    encoding, width, height, step = message.encoding, message.width, message.height, message.step
    layout, is_planar = _LAYOUTS[encoding.lower()], encoding.lower() in _PLANAR_CODES
    data = np.frombuffer(message.data, np.uint8)
    row_bytes = width * layout.channel_count * layout.bytes_per_channel
    row_count, block = (height * 3 // 2, (2, 2)) if is_planar else (height, layout.block_shape)
    if is_planar and data.size == step * height:  # some drivers include the chroma plane in `step`
        step = step * 2 // 3
    # Chroma subsampling requires complete blocks; a Bayer pattern may end at any row or column.
    is_subsampled = is_planar or layout.channel_count == 2
    has_partial_block = is_subsampled and (height % block[0] or width % block[1])
    is_truncated = step < row_bytes or data.size < step * row_count
    if height < block[0] or width < block[1] or has_partial_block or is_truncated:
        sizes = f"{width}x{height} {encoding} with step {message.step} and {data.size} bytes"
        raise InputError(f"malformed image: {sizes}")
    rows = data[: step * row_count].reshape(row_count, step)[:, :row_bytes]
    if is_planar:
        code = _PLANAR_CODES[encoding.lower()]
        chroma = rows[height:].reshape(height // 2, width // 2, 2)
        return Frame(rows[:height], partial(cv2.cvtColorTwoPlane, code=code), chroma=(chroma,))
    convert = create_converter(layout.conversion_code)
    if layout.bytes_per_channel == 1:
        return Frame(rows.reshape(height, width, -1), convert, block)
    words = np.ascontiguousarray(rows).view(">u2" if message.is_bigendian else "<u2")
    pixels = words.astype(np.uint16, copy=False).reshape(height, width, -1)
    scale_to_8bit = create_8bit_scaler(pixels[..., :3])
    return Frame(pixels, lambda region: scale_to_8bit(convert(region)), block)


def decode_compressed(message: Any) -> Frame:
    """Decode a `sensor_msgs/CompressedImage`, including a compressed Bayer mosaic."""
    if "compressedDepth" in message.format:
        raise InputError(f"unsupported format '{message.format}': expected a colour or grey image")
    pixels = decode_image(np.frombuffer(message.data, np.uint8), f"a '{message.format}' message")
    layout = _LAYOUTS.get(message.format.partition(";")[0].lower())
    is_bayer = layout and layout.block_shape == (2, 2) and min(pixels.shape[:2]) > 1
    if layout and is_bayer and not message.format.endswith(("bgr8", "rgb8")):
        return Frame(pixels[..., 0].copy(), create_converter(layout.conversion_code), (2, 2))
    is_rgb = message.format.endswith("compressed rgb8")
    return Frame(pixels, create_converter(cv2.COLOR_RGB2BGR if is_rgb else None))


def _read_jpeg_size(message: Any) -> tuple[int, int] | None:
    """Return (width, height) if `message` is a JPEG that needs no conversion after decoding."""
    format_text = getattr(message, "format", None)
    if format_text is None or "bayer" in format_text.lower() or format_text.endswith("rgb8"):
        return None
    data = np.frombuffer(message.data, np.uint8)
    return read_declared_size(data) if data[:2].tobytes() == _JPEG_SIGNATURE else None


def _convert_with_cv_bridge(message: Any) -> Frame:
    try:
        from cv_bridge import CvBridge  # imported lazily: some builds fail under NumPy 2

        return Frame.from_image(CvBridge().imgmsg_to_cv2(message, "bgr8"))
    except Exception as error:  # cv_bridge propagates any NumPy or OpenCV exception
        reason = (
            f"cannot convert encoding '{message.encoding}' with cv_bridge: {summarise_error(error)}"
        )
        raise InputError(reason) from None
