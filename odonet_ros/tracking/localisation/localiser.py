"""One inference of ODONet on one search region."""

from typing import NamedTuple

import numpy as np

from odonet_ros.geometry import Box, CropRegion
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.geometry.grid import (
    apply_delta,
    compute_offset_field,
    create_hann_window,
    decode_box,
    find_peaks,
)
from odonet_ros.io import Frame
from odonet_ros.network.artifacts import Architecture
from odonet_ros.runtime.backend import Backend, TensorMap
from odonet_ros.runtime.device_tensor import DEVICE_TENSOR_NAMES
from odonet_ros.tracking.localisation.appearance import (
    Appearance,
    CropAppearance,
    MaskAppearance,
    Template,
    get_template_region,
    run_network,
    to_batch,
)
from odonet_ros.tracking.settings import TrackingSettings
from odonet_ros.tracking.timing import measure_time

_RAW_PEAK_COUNT = 3
_SAME_OBJECT_IOU = 0.3


class SearchRegion(NamedTuple):
    """Where to localise the target: the square of side `side_px` around `box`, in pixels."""

    box: Box
    """It is also the network's prompt."""
    side_px: float
    online_offset: np.ndarray | None = None
    """ODOP's motion prior from the previous frame: (cells, cells, 2), as (dy, dx)."""


class Crop(NamedTuple):
    """A region of the image, its (crop_px, crop_px, 3) pixels, and the network's outputs."""

    region: CropRegion
    rgb: np.ndarray
    outputs: TensorMap


class Peak(NamedTuple):
    """A local maximum of the score map."""

    box: Box
    """In fractions of the crop."""
    score: float
    response: float
    """The score weighted by the Hann prior, which favours small motion."""


class Localisation(NamedTuple):
    """The output of the localise stage."""

    region: SearchRegion
    crop: Crop
    prompt: Box
    """In fractions of the crop."""
    peaks: list[Peak]
    """Distinct objects, the strongest response first."""
    fused_offset: np.ndarray
    """(cells, cells, 2): the blend of ODOP's online and offline offsets."""

    @property
    def next_online_offset(self) -> np.ndarray:
        destination = apply_delta(self.prompt, self.crop.outputs["delta"][0].tolist())
        return compute_offset_field(self.prompt, destination, len(self.fused_offset))

    @property
    def offset_px(self) -> tuple[float, float]:
        """ODONet's δ, from the prompt to the target, as (x, y)."""
        x, y = (self.crop.outputs["delta"][0, :2] * self.crop.region.side).tolist()
        return x, y


class Localiser:
    """Runs the network. It holds no state of the track."""

    def __init__(
        self, backend: Backend, architecture: Architecture, settings: TrackingSettings
    ) -> None:
        self._backend, self.architecture, self.settings = backend, architecture, settings
        self._prior = 1 + settings.centre_prior * (create_hann_window(architecture.cells) - 1)
        self.appearance: Appearance = (
            MaskAppearance(backend, settings)
            if architecture.uses_masks
            else CropAppearance(backend, architecture, settings.template_threshold < 1)
        )

    def encode_crop(self, frame: Frame, box: Box) -> Crop:
        """Run only the backbone, on the default search region around `box`, in pixels."""
        crop_region, rgb = self._crop_frame(frame, box, self.settings.compute_search_side(box))
        return Crop(crop_region, rgb, run_network(self._backend, "encode", {"crop": rgb[None]}))

    def localise_target(
        self, frame: Frame, region: SearchRegion, templates: list[Template]
    ) -> Localisation | None:
        """Return the peaks in `region`, or None if the back end gave a non-finite value."""
        box, side_px, online_offset = region
        crop_region, rgb = self._crop_frame(frame, box, side_px)
        prompt, weight = self._to_prompt(crop_region, box), self.settings.online_weight
        if online_offset is None:
            online_offset = np.zeros((*self._prior.shape, 2), np.float32)
        inputs = {
            "crop": rgb[None],
            "prompt_box": to_batch(prompt),
            "online_offset": online_offset[None],
            "online_weight": np.array([weight], np.float32),
        }
        outputs = self.appearance.match_templates(inputs, templates)
        if not all(
            np.isfinite(outputs[name]).all() for name in outputs.keys() - DEVICE_TENSOR_NAMES
        ):
            return None
        fused_offset = (1 - weight) * outputs["offline_offset"][0] + weight * online_offset
        crop = Crop(crop_region, rgb, outputs)
        return Localisation(region, crop, prompt, self._find_peaks(outputs), fused_offset)

    def to_image(self, box: Box, localisation: Localisation) -> Box:
        """Convert `box` from fractions of the localisation's crop to pixels of the image."""
        crop_region, (centre_x, centre_y) = localisation.crop.region, localisation.region.box.centre
        x, y, w, h = crop_region.to_image(box)
        if self.settings.centred_prompt:
            # The authors measure from the previous box, not from the crop's rounded corner.
            x += centre_x - crop_region.left - crop_region.side / 2
            y += centre_y - crop_region.top - crop_region.side / 2
        return Box(x, y, w, h)

    def create_initial_region(self, crop_region: CropRegion, box: Box) -> SearchRegion:
        """No motion is known yet. The authors' first offset is not exactly zero, by rounding."""
        prompt = source = self._to_prompt(crop_region, box)
        if self.settings.centred_prompt:
            template_px = self.architecture.crop_px // 2
            source = get_template_region(box).to_centred_crop(box, template_px).scale_size(0.5, 0.5)
        online_offset = compute_offset_field(source, prompt, self.architecture.cells)
        return SearchRegion(box, self.settings.compute_search_side(box), online_offset)

    @measure_time("crop")
    def _crop_frame(self, frame: Frame, box: Box, side_px: float) -> tuple[CropRegion, np.ndarray]:
        crop_region = CropRegion.from_box(box, side_px)
        return crop_region, frame.crop_rgb(
            crop_region, self.architecture.crop_px, self.architecture.fill
        )

    def _to_prompt(self, crop_region: CropRegion, box: Box) -> Box:
        if self.settings.centred_prompt:
            return crop_region.to_centred_crop(box, self.architecture.crop_px)
        return crop_region.to_crop(box)

    def _find_peaks(self, outputs: TensorMap) -> list[Peak]:
        scores, distinct_peaks = outputs["score_map"][0], list[Peak]()
        response = scores * self._prior
        # The prior suppresses peaks near the border, which still count as distractors.
        for cell in dict.fromkeys(
            [*find_peaks(response, 3, 1), *find_peaks(scores, 3, _RAW_PEAK_COUNT)]
        ):
            box = decode_box(*cell, outputs["size_map"][0], outputs["offset_map"][0])
            if all(compute_iou(box, peak.box) < _SAME_OBJECT_IOU for peak in distinct_peaks):
                distinct_peaks.append(Peak(box, float(scores[cell]), float(response[cell])))
        return distinct_peaks
