"""The one policy for what may be learnt from a frame, and the code that carries out its plan."""

from typing import NamedTuple

from odonet_ros.geometry import Box, CropRegion
from odonet_ros.io import Frame
from odonet_ros.tracking.estimate import Drift
from odonet_ros.tracking.model_update.target_model import Snapshot, TargetModel
from odonet_ros.tracking.prediction.predictor import Predictor
from odonet_ros.tracking.settings import TrackingSettings
from odonet_ros.tracking.state_machine import CONTINUOUS_MODES, Event, Mode, TrackStatus
from odonet_ros.tracking.verification.care.sample_memory import Keyframe
from odonet_ros.tracking.verification.colour import describe_colour
from odonet_ros.tracking.verification.verifier import Measurement

_SNAPSHOT_INTERVAL_S = 0.5
_MAX_CORRELATION_RISK = 0.4
_TIME_TOLERANCE_S = 1e-3


class UpdatePlan(NamedTuple):
    """What to learn from one accepted measurement. Nothing is learnt from a frame without one."""

    store_edge_contact: bool
    reset_templates: bool
    store_template: bool
    refill_slots: bool
    store_keyframe: bool
    store_snapshot: bool
    store_unoccluded_snapshot: bool
    store_correlation_patch: bool


class UpdatePolicy:
    """Decides, and changes nothing."""

    def __init__(self, settings: TrackingSettings, model: TargetModel) -> None:
        self._settings, self._model = settings, model

    def plan_update(
        self,
        measurement: Measurement,
        event: Event,
        status: TrackStatus,
        drift: Drift,
        predictor: Predictor,
    ) -> UpdatePlan:
        """`status` and `predictor` already include `measurement`."""
        settings, model, clock = self._settings, self._model, predictor.clock
        is_reliable, has_template = status.mode is Mode.TRACKING, bool(measurement.create_template)
        store_keyframe = store_snapshot = False
        if is_reliable and has_template and model.care:  # re-detection depends on both
            now_s, interval_s = clock.time_s, settings.care_interval_s
            store_keyframe = _has_elapsed(interval_s, model.care.keyframes[-1].time_s, now_s)
            store_snapshot = _has_elapsed(_SNAPSHOT_INTERVAL_S, model.snapshots[-1].time_s, now_s)
        is_strong = measurement.peak.response > settings.template_threshold
        is_stable = is_reliable and drift.risk < _MAX_CORRELATION_RISK
        return UpdatePlan(
            store_edge_contact=status.mode in CONTINUOUS_MODES or event is Event.PARTIAL_OCCLUSION,
            reset_templates=event is Event.REDETECTED,
            # Also on uncertain frames, to adapt to a rapid change of appearance.
            store_template=status.mode in CONTINUOUS_MODES and has_template and is_strong,
            refill_slots=clock.frame_index % settings.template_interval == 0,
            store_keyframe=store_keyframe,
            store_snapshot=store_snapshot,
            store_unoccluded_snapshot=store_snapshot and predictor.trajectory.is_unoccluded(),
            store_correlation_patch=is_stable and settings.glide_frames > 0,
        )


def apply_update(
    plan: UpdatePlan,
    model: TargetModel,
    frame: Frame,
    box: Box,
    measurement: Measurement,
    time_s: float,
    interval_s: float,
) -> None:
    """Update `model`. `box` is the reported box, and `interval_s` is since the last inference."""
    model.baselines.add_sample(measurement.statistics, interval_s)
    if plan.store_edge_contact:
        model.was_at_edge = bool(measurement.features.at_edge)
    if plan.reset_templates:
        model.templates.reset_to(model.select_reliable_templates())
    if plan.store_template and measurement.create_template:
        model.templates.add_template(measurement.create_template(frame, box))
    if plan.refill_slots:
        model.templates.refill_slots()
    if plan.store_keyframe and model.care:
        crop, peaks = measurement.localisation.crop, measurement.localisation.peaks
        keyframe = Keyframe(time_s, box, crop.rgb, crop.region.to_crop(box), model.templates.newest)
        model.care.add_keyframe(keyframe, measurement.embedding, [peak.box for peak in peaks])
        model.reference.add_view(measurement.view)
        for neighbour in _list_neighbours(crop.region, box, measurement.distractor_box):
            model.reference.add_distractor(describe_colour(crop.rgb, neighbour))
    if plan.store_snapshot:
        model.snapshots.append(Snapshot(frame.copy(), box, time_s))
    if plan.store_unoccluded_snapshot:
        model.unoccluded_snapshot = model.snapshots[-1]


def _list_neighbours(region: CropRegion, box: Box, distractor_box: Box | None) -> list[Box]:
    """What a drift would reach first, in fractions of the crop. The arguments are in pixels."""
    shifts = (-1, 0), (1, 0), (0, -0.7), (0, 0.7)
    adjacent = (box._replace(x=box.x + x * box.w, y=box.y + y * box.h) for x, y in shifts)
    neighbours = map(region.to_crop, filter(None, [*adjacent, distractor_box]))
    return [each for each in neighbours if min(each.centre) > 0 and max(each.centre) < 1]


def _has_elapsed(interval_s: float, since_s: float, now_s: float) -> bool:
    return now_s - since_s + _TIME_TOLERANCE_S >= interval_s
