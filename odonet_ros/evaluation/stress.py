"""Stress tests of loss detection, re-detection, identity, motion compensation and warnings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from odonet_ros.evaluation import calibration_fit, metrics
from odonet_ros.evaluation.failures import (
    compute_mean,
    compute_median,
    evaluate_alarms,
    evaluate_feature_alarm,
    pool_frames,
)
from odonet_ros.evaluation.identity_scenarios import IDENTITY_SCENARIOS
from odonet_ros.evaluation.runner import Job
from odonet_ros.evaluation.runs import Run, select_labelled
from odonet_ros.evaluation.scenarios import (
    REDETECTION_TIMEOUT_S,
    CameraRotation,
    Phase,
    Playback,
    Scenario,
    SceneChange,
    SyntheticOcclusion,
)
from odonet_ros.evaluation.sequences import Sequence
from odonet_ros.evaluation.tracker_config import TrackerConfig
from odonet_ros.tracking import TrackingSettings
from odonet_ros.tracking.verification.calibration import Calibration
from odonet_ros.tracking.verification.confidence_features import FEATURE_SPECS, ConfidenceFeatures
from odonet_ros.tracking.verification.drift_monitor import DriftMonitor

# At 10 Hz, a stride above 5 would leave no frame in the 0.5 s warning horizon.
_SUBSAMPLED = Playback(stride=3), Playback(stride=5)
_SETTLING_TIME_S = 0.5
_DEFAULT_FALSE_ALARM_RATE = 0.05


@dataclass(frozen=True)
class StressSuite:
    """Plans the jobs of `odonet stress` and `odonet calibrate`, and analyses their runs."""

    tracker: TrackerConfig
    sequences: list[Sequence]

    @property
    def baseline(self) -> TrackerConfig:
        """The same tracker without CARE."""
        arguments = (*self.tracker.arguments, ("care", False))
        return replace(self.tracker, name="no-care", arguments=arguments)

    def plan_calibration(self) -> Iterator[Job]:
        """Yield jobs that are shorter than the test jobs, with other seeds and scene pairs."""
        occlusions = SyntheticOcclusion(100, True, 2), SyntheticOcclusion(101, False, 2)
        for sequence, scene_changes in self._pair_scenes(offset=1, max_duration_s=1.5):
            scenarios: list[Scenario] = [Playback(), *_SUBSAMPLED, *occlusions, *scene_changes]
            yield from (Job(self.tracker, sequence, scenario) for scenario in scenarios)
            yield from (Job(self.baseline, sequence, scenario) for scenario in _SUBSAMPLED)

    def plan_tests(self, occlusion_count: int, peers: list[TrackerConfig]) -> Iterator[Job]:
        """Yield the test jobs. `peers` run only on sequences in which the target is ever absent."""
        occlusions = [SyntheticOcclusion(seed, displaced=True) for seed in range(occlusion_count)]
        scenarios: list[Scenario] = [Playback(), *_SUBSAMPLED, CameraRotation(), *occlusions]
        scenarios += IDENTITY_SCENARIOS.values()
        for sequence, scene_changes in self._pair_scenes(offset=0, max_duration_s=5.0):
            yield Job(self.baseline, sequence)  # adjacent to the CARE run, for comparable latency
            yield from (Job(self.tracker, sequence, each) for each in [*scenarios, *scene_changes])
            if np.isnan(sequence.load_labels().boxes).any():
                yield from (Job(peer, sequence) for peer in peers)

    def fit_calibration(
        self, runs: Mapping[Job, Run], warning_rate: float = calibration_fit.DEFAULT_WARNING_RATE
    ) -> Calibration:
        """Fit a calibration to the runs of `plan_calibration`."""
        with_care, without_care = (_select_runs(runs, x) for x in (self.tracker, self.baseline))
        return calibration_fit.fit_calibration(with_care, without_care, warning_rate)

    def summarise_runs(self, runs: Mapping[Job, Run], settings: TrackingSettings) -> dict[str, Any]:
        """Return the content of `stress.json` for the runs of `plan_tests`."""
        unmodified = {job: run for job, run in runs.items() if job.scenario == Playback()}
        by_tracker = {job.tracker: _select_runs(unmodified, job.tracker) for job in unmodified}
        compared = by_tracker[self.tracker], by_tracker[self.baseline]
        auc, baseline_auc = (metrics.compute_metrics(group)["auc"] for group in compared)
        occlusions = _select_runs(runs, self.tracker, SyntheticOcclusion)
        scene_changes = _select_runs(runs, self.tracker, SceneChange)
        redetection_s = np.array([metrics.compute_redetection_times(run)[-1] for run in occlusions])
        return {
            "auc": {"care": auc, "no_care": baseline_auc, "gain": auc - baseline_auc},
            "presence": {
                tracker.name: metrics.compute_presence_metrics(group)
                for tracker, group in by_tracker.items()
                if group
            },
            "cuts": {
                "count": len(occlusions),
                "found_within_1_s": compute_mean(redetection_s <= REDETECTION_TIMEOUT_S),
                "boxed_while_hidden": _compute_fpr(occlusions),
            },
            "other_scene": {"count": len(scene_changes), "boxed": _compute_fpr(scene_changes)},
            "identity": {
                "unmodified": _summarise_identity(by_tracker[self.tracker]),
                **{
                    name: _summarise_identity(_select_runs(runs, self.tracker, type(scenario)))
                    for name, scenario in IDENTITY_SCENARIOS.items()
                },
            },
            "still_target": _summarise_motion(_select_runs(runs, self.tracker, CameraRotation)),
            "time": _summarise_latency(*compared, [*occlusions, *scene_changes]),
            **self._summarise_warnings(runs, settings),
        }

    def _summarise_warnings(
        self, all_runs: Mapping[Job, Run], settings: TrackingSettings
    ) -> dict[str, Any]:
        playback_jobs = (job for job in all_runs if isinstance(job.scenario, Playback))
        jobs = [job for job in playback_jobs if job.tracker == self.tracker]
        runs = [all_runs[job] for job in jobs]
        warnings = {"as_run": evaluate_alarms(runs, [run.frames["warning"] for run in runs])}
        errors = {"as_run": metrics.compute_calibration_error(runs)}
        try:
            alarms, confidences = zip(*_cross_validate(jobs, all_runs, settings), strict=True)
        except ValueError:  # too few sequences or failures for a fit
            rate = _DEFAULT_FALSE_ALARM_RATE
        else:
            warnings["held_out"] = evaluate_alarms(runs, alarms)
            errors["held_out"] = metrics.compute_calibration_error(runs, confidences)
            rate = warnings["held_out"].false_alarms
        return {
            "warning": {name: values._asdict() for name, values in warnings.items()},
            "calibration_error": errors,
            "signs_alone": {
                legacy_name or feature: evaluate_feature_alarm(
                    runs, feature, -direction, rate
                )._asdict()
                for feature, (cause, direction, legacy_name) in FEATURE_SPECS.items()
                if cause != "just_found"
            },
        }

    def _pair_scenes(
        self, offset: int, max_duration_s: float
    ) -> Iterator[tuple[Sequence, list[SceneChange]]]:
        """Pair each sequence with a distant one, because adjacent ones often show one flight."""
        count = len(self.sequences)
        for index, sequence in enumerate(self.sequences):
            other = self.sequences[(index + count // 2 + offset * (count // 4)) % count]
            yield sequence, [SceneChange(other, max_duration_s)] if other is not sequence else []


def _select_runs(
    runs: Mapping[Job, Run], tracker: TrackerConfig, scenario_type: type = object
) -> list[Run]:
    """Return the non-empty runs of `tracker` in scenarios of `scenario_type`."""
    return [
        run
        for job, run in runs.items()
        if job.tracker == tracker and isinstance(job.scenario, scenario_type) and len(run.frames)
    ]


def _cross_validate(
    jobs: list[Job], runs: Mapping[Job, Run], settings: TrackingSettings
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each job's per-frame alarms and confidences, leaving its sequence out of the fit."""
    models = {}
    for job in jobs:
        if job.sequence not in models:
            training_runs = [runs[other] for other in jobs if other.sequence != job.sequence]
            uncertainty = calibration_fit.fit_uncertainty(training_runs)
            risk = calibration_fit.fit_risk(training_runs, uncertainty)
            models[job.sequence] = risk, uncertainty, calibration_fit.fit_confidence(training_runs)
        (risk, uncertainty, predict_confidence), run = models[job.sequence], runs[job]
        monitor = DriftMonitor(risk, uncertainty, settings)
        alarms, confidences = ~run.reported, run.frames["confidence"].copy()
        for index, _, _, *values in run.evidence.compress(run.evidence["accepted"]).tolist():
            features = ConfidenceFeatures(*values)
            confidences[index] = predict_confidence(features)
            step_s = run.frames["stamp"][index] - run.frames["stamp"][index - 1]
            _, drift = monitor.assess_measurement(features, confidences[index], None, step_s)
            alarms[index] = drift.warning
        yield alarms, confidences


def _compute_fpr(runs: list[Run]) -> float:
    """Return the false-positive rate: the fraction of `Phase.ABSENT` frames with a reported box."""
    reported = (run.reported.compress(run.frames["phase"] == Phase.ABSENT) for run in runs)
    return compute_mean(pool_frames(reported))


def _summarise_identity(runs: list[Run]) -> dict[str, float]:
    return {"count": len(runs), **metrics.compute_identity_metrics(select_labelled(runs))}


def _summarise_motion(runs: list[Run]) -> dict[str, float]:
    """Summarise a static target's own speed over the camera-induced speed; ideally it is 0."""
    ratios = []
    for run in runs:
        is_settled = run.frames["stamp"] > _SETTLING_TIME_S
        has_speed = np.isfinite(run.frames["own_speed_px_s"])
        if len(valid := run.frames.compress(is_settled & has_speed)):
            ratios.append(valid["own_speed_px_s"].mean() / valid["camera_speed_px_s"].mean())
    return {
        "median": compute_median(ratios),
        "worst": float(np.max(ratios or np.nan)),
        "under_10_percent": sum(ratio < 0.1 for ratio in ratios) / max(len(runs), 1),
    }


def _summarise_latency(runs: list[Run], baseline: list[Run], losses: list[Run]) -> dict[str, float]:
    """Compare tracking latency with the baseline's, and search latency with tracking latency."""

    def pool_latencies(group: list[Run], reported: bool) -> np.ndarray:
        ms = pool_frames(run.frames["update_ms"][1:][run.reported[1:] == reported] for run in group)
        return ms if len(ms) else np.full(1, np.nan)

    tracking_ms, searching_ms = pool_latencies(runs, True), pool_latencies(runs + losses, False)
    median_ms = np.median(tracking_ms)
    return {
        "tracking_over_no_care": float(tracking_ms.mean() / pool_latencies(baseline, True).mean()),
        "searching_p99_over_median": float(np.percentile(searching_ms, 99) / median_ms),
        "searching_over_3_medians": compute_mean(searching_ms > 3 * median_ms),
    }
