"""A sequential probability ratio test of whether the track is still on the selected object."""

from odonet_ros.tracking.state_machine import Event
from odonet_ros.tracking.verification.confidence_features import compute_logit
from odonet_ros.tracking.verification.drift_monitor import PROBATION
from odonet_ros.tracking.verification.verifier import Measurement, Observation

# Evidence is the log odds of `Measurement.reference_match`, integrated over seconds.
_INITIAL_EVIDENCE, _FAILING_EVIDENCE = -0.4, -0.8
_MAX_LOG_ODDS = 3.0  # so that no single frame decides the test
_MAX_STEP_S = 0.1  # a measurement from a slow camera is no more informative than another
_SUSPECT_MATCH = 0.25


class IdentityMonitor:
    """The test runs only after a loss, a re-detection, or a poor match of a partly hidden target.

    Otherwise a change of appearance is far more likely than a change of object, and a test, which
    stops all learning, would turn that change into a permanent loss.
    """

    def __init__(self) -> None:
        self._evidence = 0.0

    @property
    def has_failed(self) -> bool:
        return self._evidence < _FAILING_EVIDENCE

    def verify_identity(
        self, observation: Observation, is_occluded: bool, step_s: float
    ) -> Observation:
        """Add the accepted measurement to the test. If the test fails, reject the measurement."""
        if not (accepted := observation.accepted):
            return observation
        if self._evidence < 0:
            log_odds = compute_logit(accepted.reference_match)
            bounded = min(max(log_odds, -_MAX_LOG_ODDS), _MAX_LOG_ODDS)
            self._evidence += bounded * min(step_s, _MAX_STEP_S)
            if self.has_failed:
                return Observation(Event.REJECTED, None, observation.measurements)
        elif accepted.reference_match < _SUSPECT_MATCH and (
            is_occluded or accepted.features.at_edge
        ):
            self._evidence = _INITIAL_EVIDENCE
            return observation._replace(event=Event.PARTIAL_OCCLUSION)
        return observation

    def apply_event(self, event: Event) -> None:
        """Restart the test if the frame's final event interrupts the track."""
        if event not in (Event.ACCEPTED, Event.PARTIAL_OCCLUSION):
            self._evidence = _INITIAL_EVIDENCE

    def get_causes(self, measurement: Measurement) -> tuple[str, ...]:
        """Return the drift causes while the test is undecided, and otherwise none."""
        if self._evidence >= 0:
            return ()
        return PROBATION if measurement.reference_match > 0.5 else ("identity",)
