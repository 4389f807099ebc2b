"""Conversion of 16-bit and floating-point images to the network's 8-bit input range."""

import math
from collections.abc import Callable

import cv2
import numpy as np

_SAMPLES_PER_ROW = 64
_MAX_TELEMETRY_ROWS = 4
_MIN_SCENE_FRACTION = 0.2  # of the samples; below it, the image is uniform or rendered
_MAX_EDGE_SPANS = 8  # in ranges of the scene; a steeper edge is that of drawn text
_BORDER_MARGIN_SPANS = 0.1  # for the scene's values on the outermost rows and columns
_MAX_STRETCHED_RANGE = 1 << 14
_MIN_INTEGER_RANGE = 32  # limits the gain, so that noise in a uniform image is not amplified


def convert_to_8bit(image: np.ndarray) -> np.ndarray:
    """Return `image` as uint8. NaN, a dead pixel in radiometric files, becomes the median."""
    if image.dtype.kind == "f":
        is_finite = np.isfinite(image)
        image = np.where(is_finite, image, np.median(image[is_finite]) if is_finite.any() else 0)
    return image if image.dtype == np.uint8 else create_8bit_scaler(image)(image)


def create_8bit_scaler(pixels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that maps any region of `pixels` to uint8, with one gain and offset.

    Thermal and 10- to 14-bit cameras use a small fraction of the 16-bit range, so their contrast
    is stretched, by the scene's values alone. A wider range is scaled as in cv_bridge.
    """
    low, high = _get_quantiles(_sample_scene(pixels), 0.001)
    if pixels.dtype == np.uint16 and high - low > _MAX_STRETCHED_RANGE:
        low, high = 0, 65535
    gain = 255 / max(high - low, 1e-6 if pixels.dtype.kind == "f" else _MIN_INTEGER_RANGE)
    return lambda region: cv2.addWeighted(region, gain, region, 0, -gain * low, dtype=cv2.CV_8U)


def _sample_scene(pixels: np.ndarray) -> np.ndarray:
    """Return a sorted sample of the values, without those that are not from the scene.

    Telemetry rows, dead pixels and text are thin; bars, masks and no-data areas are constant.
    """
    stride = max(pixels.shape[1] // _SAMPLES_PER_ROW, 1) | 1  # odd, to sample each Bayer colour
    samples = pixels[::stride, ::stride].astype(np.float64)
    values, radius = np.sort(samples, axis=None), math.ceil(_MAX_TELEMETRY_ROWS / 2 / stride)
    kernel, interior = np.ones((2 * radius + 1,) * 2, np.uint8), (slice(radius, -radius),) * 2
    minima, maxima = (operation(samples, kernel)[interior] for operation in (cv2.erode, cv2.dilate))
    is_varying = minima < maxima
    if np.count_nonzero(is_varying) <= _MIN_SCENE_FRACTION * is_varying.size:
        return values
    # The bulk of the values, with every Bayer colour, and then all wide and smooth structures.
    centres, ranges = samples[interior].reshape(minima.shape), maxima - minima
    low, high = _get_quantiles(np.sort(centres[is_varying]), 0.2)
    is_smooth = is_varying & (ranges <= np.maximum(minima - low, high - maxima))
    low, high = maxima[is_smooth].min(initial=low), minima[is_smooth].max(initial=high)
    # A small target can be hotter than all of them, but blur then fills the values in between.
    span = high - low
    is_near_text = cv2.dilate(ranges, kernel) > _MAX_EDGE_SPANS * span
    candidates = np.sort(centres[is_varying & ~is_near_text])
    low, high = -_extend_bound(-low, -candidates[::-1], span), _extend_bound(high, candidates, span)
    scene = values[(low <= values) & (values <= high)]
    constants = np.unique(np.append(minima[~is_varying], 0))  # 0 is the usual dead pixel
    scene = scene[~np.isin(scene, constants)]
    return scene if len(scene) > _MIN_SCENE_FRACTION * len(values) else values


def _extend_bound(bound: float, sorted_values: np.ndarray, span: float) -> float:
    """Raise `bound` through the values above it, just into the first gap wider than `span`."""
    tail = np.r_[bound, sorted_values[sorted_values > bound], np.inf]
    return float(tail[(np.diff(tail) > span).argmax()] + _BORDER_MARGIN_SPANS * span)


def _get_quantiles(sorted_values: np.ndarray, fraction: float) -> tuple[float, float]:
    """Return the values that cut off `fraction` at each end."""
    index = round(fraction * (len(sorted_values) - 1))
    return sorted_values[index].item(), sorted_values[-1 - index].item()
