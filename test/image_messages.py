"""Stand-ins for `sensor_msgs/Image` in each camera encoding."""

from types import SimpleNamespace

import cv2
import numpy as np


def build_image_message(pixels, encoding, padding=0):
    rows = np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=255)
    height, width = pixels.shape[:2]
    return SimpleNamespace(
        encoding=encoding,
        width=width,
        height=height * 2 // 3 if encoding.startswith("nv") else height,
        step=rows.shape[1],
        is_bigendian=pixels.dtype.byteorder == ">",
        data=rows.tobytes(),
    )


def encode_pixels(bgr, encoding):
    """Convert a BGR image to `encoding`. `mono16>` is big-endian."""
    luma, u, v = cv2.split(cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV))
    rows, columns = np.indices(luma.shape) % 2
    chroma = np.where(columns, v, u)
    return {
        "bgr8": lambda: bgr,
        "rgb8": lambda: bgr[..., ::-1],
        "bgra8": lambda: bgr[..., [0, 1, 2, 0]],
        "yuv422_yuy2": lambda: np.dstack([luma, chroma]),
        "yuv422": lambda: np.dstack([chroma, luma]),
        "nv12": lambda: np.vstack([luma, chroma[::2]]),
        "bayer_rggb8": lambda: np.take_along_axis(bgr, 2 - (rows + columns)[..., None], 2),
        "mono8": lambda: luma,
        "8UC1": lambda: luma,
        "mono16": lambda: luma.astype("<u2") * 256,
        "mono16>": lambda: (luma.astype("<u2") * 256).astype(">u2"),
        "16UC1": lambda: luma.astype("<u2") + 29_000,  # a thermal camera's narrow range
        "32FC1": lambda: luma.astype("f4"),
    }[encoding]()
