"""The pipeline's settings, and the presets that reproduce the ODONet authors' tracker."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from odonet_ros.errors import InputError
from odonet_ros.geometry import Box
from odonet_ros.network.artifacts import Model
from odonet_ros.settings import Settings

_Fraction = Annotated[float, Field(ge=0, le=1)]


class TrackingSettings(Settings):
    """The defaults are those of `odonet-s`."""

    care: bool = Field(
        default=True,
        description="Verify and re-detect with CARE. Without it, the best box is always reported.",
    )
    lost_below: _Fraction = Field(default=0.3, description="Match below which the target is lost.")
    uncertain_below: _Fraction = Field(
        default=0.2, description="Confidence below which a box is always uncertain."
    )
    doubt_above: _Fraction = Field(
        default=0.5, description="Uncertainty score above which a box is uncertain."
    )
    warn_above: _Fraction = Field(
        default=0.5, description="Drift risk above which a warning is raised."
    )
    settle_s: float = Field(
        default=0.05, ge=0, le=10, description="Minimum seconds for which a box stays uncertain."
    )
    follow_from: float = Field(
        default=0.15, ge=0.01, le=1, description="Minimum match of a re-detection candidate."
    )
    found_from: _Fraction = Field(
        default=0.5, description="Match from which a lost target is re-detected."
    )
    confirm_s: float = Field(
        default=0.1,
        ge=0,
        le=10,
        description="Seconds for which a re-detection must persist, unless the loss was brief.",
    )
    redetect_below: _Fraction = Field(
        default=0.3, description="CARE's τ1: ODONet's score below which CARE searches the crop."
    )
    care_agrees_from: _Fraction = Field(
        default=0.2, description="CARE's τ2: its score from which it verifies a box."
    )
    care_weight: _Fraction = Field(
        default=0.5, description="CARE's weight in the ranking of ODONet's peaks."
    )
    care_penalty: float = Field(
        default=0.1, ge=0.001, le=100, description="The ridge regression's λ."
    )
    care_adaptive: bool = Field(
        default=True, description="Weight samples by their residuals in the last fit."
    )
    care_views: int = Field(
        default=16, ge=3, le=200, description="Maximum keyframes in CARE's sample memory."
    )
    care_interval_s: float = Field(
        default=0.2, ge=0.01, le=60, description="Seconds between CARE's keyframes."
    )
    glide_frames: int = Field(
        default=0,
        ge=0,
        le=30,
        description="Frames after a reliable one on which correlation may replace the network.",
    )
    predict_motion: bool = Field(
        default=True, description="Centre the search region on the predicted position."
    )
    fps: float = Field(
        default=30,
        ge=0.5,
        le=1000,
        description="Frame rate assumed for images without usable stamps.",
    )
    search_factor: float = Field(
        default=4.0, ge=2, le=8, description="Side of the search region, in target sizes."
    )
    search_cover: float = Field(
        default=1.5,
        ge=0,
        le=4,
        description="Minimum side of the search region, in the target's longer sides.",
    )
    search_min_px: float = Field(
        default=32, ge=1, le=4096, description="Minimum side of the search region, pixels."
    )
    zoom_rate: float = Field(
        default=0.2,
        ge=0.01,
        le=1,
        description="Fraction of a change in size that the search region follows per frame.",
    )
    centre_prior: _Fraction = Field(
        default=0.3, description="Weight of the Hann window, which favours small motion."
    )
    online_weight: _Fraction = Field(
        default=0.5, description="ODOP's w_on: the online offset's weight in the fused one."
    )
    centred_prompt: bool = Field(
        default=False, description="Treat the previous box as exactly centred, as the authors do."
    )
    min_box_px: float = Field(default=2, ge=1, le=100, description="Minimum side of a box, pixels.")
    blur_px: float = Field(
        default=6,
        ge=0,
        le=20,
        description="Blur width, added in quadrature to each side of a box, pixels.",
    )
    mask_share: _Fraction = Field(
        default=0.3, description="Weight of the mask's bounds in the box; the head has the rest."
    )
    box_shade: _Fraction = Field(
        default=0.2,
        description="Mask probability of the first box's background. It must match the training.",
    )
    template_threshold: _Fraction = Field(
        default=0.0, description="Hann-weighted score above which a frame is stored as a template."
    )
    template_interval: int = Field(
        default=1, ge=1, le=1_000_000, description="Frames between refills of the template slots."
    )
    template_capacity: int = Field(
        default=5, ge=5, le=1000, description="Stored templates, over which the slots are spread."
    )

    def compute_search_side(self, box: Box) -> float:
        """Return the side of the search region around `box`. Both are in pixels."""
        min_side_px = max(self.search_cover * max(box.w, box.h), self.search_min_px)
        return max(self.search_factor * box.size, min_side_px)


# How the published checkpoints were trained and tested. By default they never update templates.
_PUBLISHED = {
    "search_cover": 0,
    "search_min_px": 1,
    "blur_px": 0,
    "zoom_rate": 1,
    "centre_prior": 1,
    "centred_prompt": True,
    "lost_below": 0.2,
    "uncertain_below": 0.4,
    "found_from": 0.4,
    "template_threshold": 1,
    "template_interval": 999_999,
    "template_capacity": 500,
}
_REFERENCE = {
    **_PUBLISHED,
    "min_box_px": 10,
    "care": False,
    "predict_motion": False,
    "uncertain_below": 0,
    "doubt_above": 1,
}
# The authors' template thresholds for B224 and B384, then interval and capacity.
_BENCHMARKS = {
    "lasot": (0.8, 0.8, 70, 500),
    "lasot-ext": (0.85, 0.65, 50, 500),
    "trackingnet": (0.5, 0.0, 20, 200),
    "tnl2k": (0.75, 0.75, 20, 500),
    "nfs": (0.8, 0.8, 90, 500),
    "uav123": (0.2, 0.1, 1, 400),
    "vot2020": (0.4, 0.4, 1, 500),
    "got10k": (0.2, 0.2, 1, 500),
}
PRESETS = ("default", "fast", "reference", *(f"reference-{name}" for name in _BENCHMARKS))


def resolve_settings(model: Model, preset: str, overrides: Mapping[str, Any]) -> TrackingSettings:
    """Merge the model's defaults, the preset and `overrides`, in rising order of priority."""
    if preset not in PRESETS:
        raise InputError(f"unknown preset '{preset}'; expected one of {', '.join(PRESETS)}")
    architecture = model.architecture
    values: dict[str, Any] = (
        {} if architecture.uses_masks else _PUBLISHED
    ) | model.manifest.settings
    if preset == "fast":
        values.update(glide_frames=5)
    elif preset != "default":
        values.update(_REFERENCE)
    if benchmark := _BENCHMARKS.get(preset.removeprefix("reference-")):
        threshold_224, threshold_384, interval, capacity = benchmark
        values.update(
            template_threshold=threshold_384 if architecture.crop_px == 384 else threshold_224,
            template_interval=interval,
            template_capacity=capacity,
        )
    return TrackingSettings.from_values({**values, **overrides})
