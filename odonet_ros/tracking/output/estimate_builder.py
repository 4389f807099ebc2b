"""Assembles each frame's `Estimate` from the results of the earlier stages."""

from dataclasses import replace

from odonet_ros.io import Frame
from odonet_ros.tracking.estimate import Drift, Estimate, Evidence, State, Vector
from odonet_ros.tracking.output.static_image import StaticImageDetector
from odonet_ros.tracking.prediction.predictor import Predictor
from odonet_ros.tracking.verification.verifier import Observation


class EstimateBuilder:
    """The box and the motion come from the predictor, after it has been corrected."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._static_image_detector = predictor, StaticImageDetector()
        self._last = Estimate(state=State.TRACKING, confidence=1.0)  # without box and motion

    def build_estimate(
        self, frame: Frame, observation: Observation, state: State, drift: Drift
    ) -> Estimate:
        """Return the estimate for a frame on which the network ran."""
        _, accepted, measurements = observation
        evidence = tuple(Evidence(one.box, one.features, one is accepted) for one in measurements)
        if not accepted:
            box = self._predictor.kalman_filter.box
            return Estimate(state=state, expected_box=box, drift=drift, evidence=evidence)
        self._last = Estimate(state=state, confidence=accepted.confidence, drift=drift)
        return self.refresh_estimate(frame, accepted.localisation.offset_px, evidence)

    def refresh_estimate(
        self, frame: Frame, offset_px: Vector = (0.0, 0.0), evidence: tuple[Evidence, ...] = ()
    ) -> Estimate:
        """Return the last verified state, confidence and drift, with the current box and motion."""
        kalman_filter = self._predictor.kalman_filter
        box, motion = kalman_filter.box, kalman_filter.get_motion(offset_px)
        estimate = replace(self._last, box=box, expected_box=box, motion=motion, evidence=evidence)
        return self._static_image_detector.correct_camera_motion(estimate, frame)
