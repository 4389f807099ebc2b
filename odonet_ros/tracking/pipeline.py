"""The per-frame pipeline for one target. Start reading at `TrackPipeline.process_frame`."""

from odonet_ros.geometry import Box
from odonet_ros.io import Frame
from odonet_ros.tracking.estimate import Drift, Estimate, State
from odonet_ros.tracking.localisation.correlation_tracker import CorrelationTracker
from odonet_ros.tracking.localisation.localiser import Localiser
from odonet_ros.tracking.model_update.target_model import TargetModel
from odonet_ros.tracking.model_update.update_policy import UpdatePolicy, apply_update
from odonet_ros.tracking.output.estimate_builder import EstimateBuilder
from odonet_ros.tracking.prediction.predictor import Prediction, Predictor
from odonet_ros.tracking.redetection.redetector import Redetector
from odonet_ros.tracking.state_machine import LOCALISING_MODES, Event, StateMachine
from odonet_ros.tracking.timing import measure_time
from odonet_ros.tracking.verification.calibration import Calibration
from odonet_ros.tracking.verification.care.features import Projection
from odonet_ros.tracking.verification.drift_monitor import LOST_DRIFT, PROBATION, DriftMonitor
from odonet_ros.tracking.verification.identity_monitor import IdentityMonitor
from odonet_ros.tracking.verification.verifier import Observation, Verifier


class TrackPipeline:
    """Holds all the state of one track, so that a new selection inherits nothing."""

    def __init__(
        self,
        localiser: Localiser,
        calibration: Calibration,
        projection: Projection | None,
        frame: Frame,
        box: Box,
        stamp: float | None,
    ) -> None:
        """Start a track on `box`, in pixels of `frame`. `stamp` is in seconds."""
        settings, crop = localiser.settings, localiser.encode_crop(frame, box)
        self._model = TargetModel(localiser, projection, frame, box, crop)
        region = localiser.create_initial_region(crop.region, box)
        self._predictor = Predictor(settings, frame, region, stamp)
        self._correlation_tracker = CorrelationTracker(settings.glide_frames)
        self._localiser = localiser
        self._verifier = Verifier(localiser, calibration, self._model)
        self._redetector = Redetector(self._verifier, self._predictor)
        self._drift_monitor = DriftMonitor(*calibration.get_drift_models(settings.care), settings)
        self._identity_monitor = IdentityMonitor()
        self._state_machine = StateMachine()
        self._update_policy = UpdatePolicy(settings, self._model)
        self.estimate_builder = EstimateBuilder(self._predictor)

    def process_frame(self, frame: Frame, stamp: float | None) -> Estimate:
        """Run the seven stages on the next frame. `stamp` is in seconds."""
        status = self._state_machine.status

        with measure_time("predict"):
            prediction = self._predictor.predict_target(frame, stamp, status.state is State.LOST)
            self._redetector.apply_prediction(prediction)
            if prediction.size_ratio:
                self._model.baselines.rescale_size(prediction.size_ratio)

        with measure_time("localise"):
            if box := self._correlation_tracker.track_box(frame, prediction):
                self._predictor.accept_box(box)  # the network is skipped on this frame
                return self.estimate_builder.refresh_estimate(frame)
            localisation = None
            if status.mode in LOCALISING_MODES:
                templates = self._model.templates.slots
                localisation = self._localiser.localise_target(frame, prediction.region, templates)

        with measure_time("verify"):
            observation = self._verifier.verify_target(frame, localisation, self._predictor, status)
            observation = self._verify_identity(observation, prediction.step_s)
            if observation.event is Event.WEAK:
                self._predictor.coast_towards(observation.measurements[0].box)

        with measure_time("redetect"):
            observation = self._redetector.redetect_target(frame, prediction, observation, status)

        with measure_time("transition"):
            drift = self._apply_transition(observation, prediction.step_s)

        with measure_time("update_model"):
            self._update_model(frame, prediction, observation, drift)

        with measure_time("output"):
            state = self._state_machine.status.state
            return self.estimate_builder.build_estimate(frame, observation, state, drift)

    def _verify_identity(self, observation: Observation, step_s: float) -> Observation:
        is_occluded = self._predictor.occlusion is not None
        observation = self._identity_monitor.verify_identity(observation, is_occluded, step_s)
        if self._identity_monitor.has_failed and self._model.roll_back():
            self._redetector.end_search()  # its templates include discarded ones
        return observation

    def _apply_transition(self, observation: Observation, step_s: float) -> Drift:
        event, drift = observation.event, LOST_DRIFT
        self._identity_monitor.apply_event(event)
        if accepted := observation.accepted:
            is_reliable, drift = self._drift_monitor.assess_measurement(
                *(accepted.features, accepted.confidence, accepted.distractor_box, step_s),
                identity_causes=self._identity_monitor.get_causes(accepted),
            )
            event = Event.RELIABLE if is_reliable else event
        self._state_machine.apply_event(event, step_s, in_probation=drift.causes == PROBATION)
        return drift

    def _update_model(
        self, frame: Frame, prediction: Prediction, observation: Observation, drift: Drift
    ) -> None:
        predictor, status, event = self._predictor, self._state_machine.status, observation.event
        interval_s = self._correlation_tracker.finish_interval()
        if not (accepted := observation.accepted):
            predictor.discard_online_offset()
            return
        online_offset = accepted.localisation.next_online_offset
        box = predictor.accept_measurement(accepted.box, accepted.visible_box, online_offset)
        if status.state is State.TRACKING:
            predictor.occlusion = None
            self._redetector.end_search()
        plan = self._update_policy.plan_update(accepted, event, status, drift, predictor)
        apply_update(plan, self._model, frame, box, accepted, prediction.time_s, interval_s)
        if plan.store_correlation_patch:
            self._correlation_tracker.store_patch(frame, box)
