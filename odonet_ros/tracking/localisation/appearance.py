"""The two forms of template: a small crop of the target, or a search crop with a mask."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from odonet_ros.geometry import Box, CropRegion
from odonet_ros.geometry.boxes import compute_iou
from odonet_ros.io import Frame
from odonet_ros.network.artifacts import Architecture
from odonet_ros.runtime.backend import Backend, TensorMap
from odonet_ros.tracking.localisation.masks import clip_mask, create_initial_mask, select_blobs
from odonet_ros.tracking.settings import TrackingSettings
from odonet_ros.tracking.timing import measure_time

_MAX_MASK_EXTENT = 1.5  # times the head's box; beyond it, a mask has leaked into another object
_MIN_MASK_IOU = 0.2

Template = Any
"""The back end's encoding of the target: an array, or a tensor that is still on the GPU."""
TemplateFactory = Callable[[Frame, Box], Template | None]
"""Takes the frame and the final box in pixels. It returns None for a non-finite result."""


class Refinement(NamedTuple):
    """The head's box after it is combined with the mask. Boxes are in fractions of the crop."""

    box: Box
    """Around the complete target, as far as the head can infer it."""
    visible_box: Box
    """Around the unoccluded part."""
    create_template: TemplateFactory | None
    """None if the mask disagrees with the head, so that a template would be wrong."""
    presence: float = 0.5
    mask_quality: float = 0.0


class Appearance(Protocol):
    """Hides the form of a model's templates from the pipeline."""

    def create_initial_template(
        self, frame: Frame, box: Box, crop_region: CropRegion, encoded: TensorMap
    ) -> Template | None:
        """`box` is in pixels, and `encoded` holds the backbone's outputs for `crop_region`."""

    def match_templates(self, inputs: TensorMap, templates: list[Template]) -> TensorMap:
        """Run the network on a search crop, with one template for each slot."""

    def refine_box(self, outputs: TensorMap, box: Box) -> Refinement:
        """Refine one of the head's boxes, which is in fractions of the crop."""


class CropAppearance:
    """The templates of the published ODONet models."""

    def __init__(self, backend: Backend, architecture: Architecture, has_updates: bool) -> None:
        """`has_updates` is whether the templates can ever differ from the first."""
        self._backend, self._architecture = backend, architecture
        backend.prepare_step("encode+locate_merged")
        if has_updates:
            backend.prepare_step("encode+locate")

    def create_initial_template(
        self, frame: Frame, box: Box, crop_region: CropRegion, encoded: TensorMap
    ) -> Template | None:
        return self._create_template(frame, box)

    def match_templates(self, inputs: TensorMap, templates: list[Template]) -> TensorMap:
        if all(template is templates[0] for template in templates):
            inputs = inputs | {"template": templates[0]}
            return run_network(self._backend, "encode+locate_merged", inputs)
        return run_network(self._backend, "encode+locate", inputs | {"templates": templates})

    def refine_box(self, outputs: TensorMap, box: Box) -> Refinement:
        return Refinement(box, box, self._create_template)

    def _create_template(self, frame: Frame, box: Box) -> Template | None:
        crop_region, template_px = get_template_region(box), self._architecture.crop_px // 2
        inputs = {
            "template_crop": frame.crop_rgb(crop_region, template_px, self._architecture.fill)[
                None
            ],
            "template_box": to_batch(crop_region.to_centred_crop(box, template_px)),
        }
        return _get_finite_template(run_network(self._backend, "embed", inputs))


class MaskAppearance:
    """The templates of the models that are built on SAM's memory attention."""

    def __init__(self, backend: Backend, settings: TrackingSettings) -> None:
        self._backend, self._settings = backend, settings
        backend.prepare_step("encode+locate")

    def create_initial_template(
        self, frame: Frame, box: Box, crop_region: CropRegion, encoded: TensorMap
    ) -> Template | None:
        prompt = crop_region.to_crop(box)
        outputs = run_network(self._backend, "segment", encoded | {"prompt_box": to_batch(prompt)})
        mask = create_initial_mask(outputs["mask"][0], prompt, self._settings.box_shade)
        return self._create_template(encoded | outputs, mask)

    def match_templates(self, inputs: TensorMap, templates: list[Template]) -> TensorMap:
        return run_network(self._backend, "encode+locate", inputs | {"templates": templates})

    def refine_box(self, outputs: TensorMap, box: Box) -> Refinement:
        scores = float(outputs["presence"][0]), float(outputs["quality"][0])
        extent = box.scale_size(_MAX_MASK_EXTENT, _MAX_MASK_EXTENT)
        blobs = select_blobs(clip_mask(outputs["mask"][0], extent), box)
        if blobs is None or compute_iou(blobs[0], box) < _MIN_MASK_IOU:
            return Refinement(box, box, None, *scores)
        (bounds, mask), weight = blobs, self._settings.mask_share
        blended = Box(*(weight * a + (1 - weight) * b for a, b in zip(bounds, box, strict=True)))
        return Refinement(blended, bounds, lambda *_: self._create_template(outputs, mask), *scores)

    def _create_template(self, outputs: TensorMap, mask: np.ndarray) -> Template | None:
        inputs = outputs | {"mask": mask[None]}
        return _get_finite_template(run_network(self._backend, "remember", inputs))


@measure_time("network")
def run_network(backend: Backend, step: str, inputs: TensorMap) -> TensorMap:
    """Run a step of the back end under the `network` timer."""
    return backend.run_step(step, inputs)


def to_batch(box: Box) -> np.ndarray:
    """Return `box` as a (1, 4) network input."""
    return np.array([box], np.float32)


def get_template_region(box: Box) -> CropRegion:
    """Return the region, in pixels, from which the published models crop a template."""
    return CropRegion.from_box(box, 2 * box.size)


def _get_finite_template(outputs: TensorMap) -> Template | None:
    """One NaN in a template would propagate to every later frame."""
    return outputs["template"] if np.isfinite(outputs["template_sum"]).all() else None
