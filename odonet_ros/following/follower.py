"""The follower's control loop, shared by the node and the simulation."""

import math
from dataclasses import replace

import numpy as np

from odonet_ros.following import adjustment, guidance, safety_limits
from odonet_ros.following.engagement import Handover
from odonet_ros.following.pose_history import Pose
from odonet_ros.following.range_estimator import RangeEstimator
from odonet_ros.following.settings import FollowerSettings
from odonet_ros.following.state_estimator import StateEstimator
from odonet_ros.following.target_filter import TargetFilter
from odonet_ros.following.vehicle import Decision, Engagement, Telemetry
from odonet_ros.geometry.rotations import compute_norm, limit_norm
from odonet_ros.tracking import Estimate, State

_MAX_STEP_S = 0.2  # bounds the change of velocity in a delayed control cycle
_STOP_DURATION_S = 0.3  # zero commands after disabling, because autopilots keep the last velocity
_MAX_TELEMETRY_DELAY_S = 0.15  # a braking vehicle is already slower than it reports
_MAX_STALE_ESTIMATE_COUNT = 1  # of the previous target, in transit when a selection returns
_ZERO = np.zeros(3)


class Follower:
    """Receives estimates and telemetry as they arrive, and computes decisions at a fixed rate.

    `now` is a monotonic clock in seconds, for the watchdogs. The stamps of estimates and telemetry
    share another clock, which may stall. Use it from one thread at a time.
    """

    def __init__(self, settings: FollowerSettings) -> None:
        self._requested_settings = self.settings = settings
        """The settings in effect. A lowered speed limit reaches its requested value gradually."""
        self._state, self._handover = StateEstimator(settings), Handover()
        self._autopilot_constraint = ""
        self._target_id = 0
        """The target at the time of enabling, or else the first one selected since."""
        self._estimate_count = 0
        """Of the estimates of that target since enabling."""
        self._station: guidance.Station | None = None
        self._committed = False
        """Whether a command has been computed for this target since enabling."""
        self._velocity_m_s: np.ndarray | None = None
        """The last commanded velocity, or None after a hold."""
        self._decided_at = self._active_at = self._enabled_at = -math.inf

    @property
    def telemetry(self) -> Telemetry | None:
        """The newest valid sample."""
        return self._state.telemetry

    def set_enabled(self, enabled: bool) -> None:
        """Enable following of the current target, or disable it. Enabling twice has no effect."""
        if not enabled:
            self._handover.set_disabled()
        elif not self._handover.engaged:
            self._handover.set_ready()
            self._state.reset_frozen_frame_detector()
            self._set_target(self._state.estimate.target_id)
            self._estimate_count, self._enabled_at = 0, self._decided_at

    def release_control(self, cause: str) -> None:
        """Stop and release the vehicle if engaged. Unlike disabling, it keeps PX4 in Offboard."""
        self._handover.release_control(cause)

    def check_settings(self, settings: FollowerSettings) -> None:
        """Raise `InputError` if the new geometry would move the target out of a fixed camera."""
        pose, target, estimator = self._state.poses.newest, self._state.target, self._state.range
        names = adjustment.GEOMETRY_SETTINGS
        is_unchanged = all(getattr(settings, n) == getattr(self.settings, n) for n in names)
        if is_unchanged or settings.gimbal or settings.mode == "look":
            return
        if pose and target and estimator and target.last.ranged and target.last.half_view_rad:
            to_target_m = target.predict_relative_state(pose, pose.stamp)[0]
            station = self._station or guidance.Station.from_pose(pose, to_target_m, estimator)
            adjustment.check_target_stays_in_view(
                settings,
                station.get_standoff_m(settings, estimator),
                station.compute_height_error_m(settings, pose, estimator) - to_target_m[2],
                target.last.half_view_rad,
            )

    def set_settings(self, settings: FollowerSettings) -> None:
        """Apply settings that differ only in `adjustment.ADJUSTABLE_SETTINGS`, in any state."""
        self._requested_settings = settings

    def add_estimate(
        self, estimate: Estimate, now: float, focal_lengths: tuple[float, float] | None = None
    ) -> None:
        """Process a tracker estimate that arrived at `now`. A new target releases control.

        `focal_lengths` are its image's calibrated fx in image widths and fy in image heights.
        """
        if estimate.target_id not in (0, self._state.estimate.target_id):
            # A selection made just before enabling first appears in the estimates after it.
            # After a longer gap, the tracker may have restarted on another object.
            is_first = self._estimate_count <= _MAX_STALE_ESTIMATE_COUNT
            is_prompt = now - self._enabled_at < 2 * self.settings.timeout_s
            if not self._target_id or (is_first and is_prompt):
                self._set_target(estimate.target_id)
                self._estimate_count = _MAX_STALE_ESTIMATE_COUNT
            else:
                self._handover.release_control("another target was chosen")
        self._estimate_count += 1
        if focal_lengths:
            self._state.set_focal_lengths(*focal_lengths)
        self._state.add_estimate(estimate, now, self._committed and self._handover.engaged)

    def add_telemetry(self, telemetry: Telemetry, now: float) -> None:
        """Process a telemetry sample that arrived at `now`."""
        self._state.add_telemetry(telemetry, now)
        self._autopilot_constraint = telemetry.autopilot_constraint
        self._handover.update_mode(telemetry.in_external_mode, telemetry.mode_exit_cause)

    def compute_decision(self, now: float) -> Decision:
        """Run one control cycle. The command is always finite and within the limits."""
        elapsed_s, self._decided_at = now - self._decided_at, now
        step_s = min(elapsed_s, _MAX_STEP_S) if elapsed_s > 0 else 0
        speed_m_s = 0 if self._velocity_m_s is None else compute_norm(self._velocity_m_s)
        self.settings = adjustment.ramp_speed_limits(
            self.settings, self._requested_settings, speed_m_s, step_s
        )
        decision, estimator = self._compute_command(now, step_s), self._state.range
        if not (estimator and (target := self._state.compute_target_state(now))):
            return decision
        min_range_m = compute_norm(target.offset_m) * estimator.lower_bound_fraction
        warning = estimator.disagreement
        return replace(decision, target=target, min_range_m=min_range_m, warning=warning)

    def _compute_command(self, now: float, step_s: float) -> Decision:
        state, handover, settings = self._state, self._handover, self.settings
        last_m_s, self._velocity_m_s = self._velocity_m_s, None
        input_fault, loss_reason = state.get_input_fault(now), state.get_loss_reason(now)
        age_s = state.get_measurement_age_s(now)
        if self._committed and age_s > settings.resume_within_s:
            cause = input_fault or loss_reason
            handover.release_control(f"gave up after {settings.resume_within_s:g} s: {cause}")
        if not handover.engaged:
            stopping = 0 <= now - self._active_at < _STOP_DURATION_S
            return self._build_hold(handover.reason, Engagement.RELEASED if stopping else None)
        if handover.state is Engagement.ACTIVE:
            self._active_at = now

        pose, target, estimator = state.poses.newest, state.target, state.range
        if input_fault or not pose or not target or not estimator:
            return self._build_hold(input_fault or loss_reason)
        precondition = self._find_unmet_precondition(pose, target, estimator)
        if handover.state is Engagement.READY:
            return self._build_hold(loss_reason or precondition or handover.reason)
        coasting = self._committed and age_s < settings.coast_s and state.occluded
        if precondition or (loss_reason and not coasting):
            return self._build_hold(loss_reason or precondition)

        self._committed = True
        stamp, velocity_m_s, holding = state.to_stamp(now), _ZERO, loss_reason
        is_moving = last_m_s is not None and last_m_s.any()  # a change to `look` decelerates
        if not loss_reason and (settings.mode != "look" or is_moving):
            velocity_m_s, holding = self._compute_velocity(
                pose, target, estimator, stamp, last_m_s, step_s
            )
            self._velocity_m_s = velocity_m_s
        rates = self._compute_rates(pose, target, stamp + settings.turn_lag_s)
        command = safety_limits.limit_command(settings, velocity_m_s, rates)
        return Decision(Engagement.ACTIVE, command, holding or self._autopilot_constraint)

    def _set_target(self, target_id: int) -> None:
        self._target_id, self._station, self._committed = target_id, None, False

    def _build_hold(self, reason: str, engagement: Engagement | None = None) -> Decision:
        """Return a zero command. `engagement` defaults to the hand-over state."""
        command = safety_limits.limit_command(self.settings, _ZERO, _ZERO)
        return Decision(engagement or self._handover.state, command, reason)

    def _find_unmet_precondition(
        self, pose: Pose, target: TargetFilter, estimator: RangeEstimator
    ) -> str:
        """Return why the vehicle must not move although the target is visible, if anything."""
        if self.settings.mode == "look":
            return ""
        if pose.measured_height_m is None:
            return "no height"
        if safety_limits.get_height_interval(pose, estimator)[0] < self.settings.min_height_m:
            return "below min_height_m"  # climbing from here could be a take-off
        if not target.last.ranged:
            return "no range: look further down, or set target_size_m or start_range_m"
        return ""

    def _compute_rates(self, pose: Pose, target: TargetFilter, response_stamp: float) -> np.ndarray:
        """Return the desired rates for `response_stamp`, when the camera will respond to them."""
        to_target_m, target_m_s = target.predict_relative_state(pose, response_stamp)
        future_pose = self._state.poses.extrapolate_camera(pose, self.settings.turn_lag_s)
        relative_m_s = target_m_s - pose.velocity_m_s
        if not self.settings.gimbal:  # tilting the vehicle rotates the line of sight
            relative_m_s -= np.cross(self._state.poses.compute_tilt_rate(pose), to_target_m)
        return guidance.compute_desired_rates(self.settings, future_pose, to_target_m, relative_m_s)

    def _compute_velocity(
        self,
        pose: Pose,
        target: TargetFilter,
        estimator: RangeEstimator,
        stamp: float,
        last_m_s: np.ndarray | None,
        step_s: float,
    ) -> tuple[np.ndarray, str]:
        """Return the velocity to command and, if a limit makes it zero, the reason."""
        settings, estimate = self.settings, self._state.estimate
        to_target_m, target_m_s = target.predict_relative_state(pose, stamp)
        station = self._station or guidance.Station.from_pose(pose, to_target_m, estimator)
        self._station = station
        future_m_s = target.predict_state(pose.stamp + guidance.LOOK_AHEAD_S)[1]
        desired_m_s = guidance.compute_desired_velocity(
            settings, station, pose, to_target_m, future_m_s, estimator
        )
        if estimate.state is not State.TRACKING or estimate.drift.warning:
            desired_m_s = limit_norm(desired_m_s, settings.max_speed_m_s) * settings.warning_share
        if not settings.gimbal and target.last.half_view_rad:
            acceleration_m_s2 = self._state.poses.compute_acceleration(pose)
            desired_m_s = guidance.limit_to_field_of_view(
                desired_m_s, pose, acceleration_m_s2, to_target_m, target.last.half_view_rad
            )
        from_home_m = pose.position_m - station.home_m
        bounds = safety_limits.compute_fence_bounds(settings, from_home_m, desired_m_s)
        bounds += safety_limits.compute_bounds(settings, pose, estimator, to_target_m, target_m_s)
        if settings.mode == "orbit":  # in a steady turn, the reported heading lags behind
            heading_rad = self._state.poses.extrapolate_heading(pose, _MAX_TELEMETRY_DELAY_S)
            bounds.append(safety_limits.compute_backward_bound(settings, heading_rad))
        if setting := safety_limits.find_stopping_limit(desired_m_s, bounds):
            return _ZERO, f"stopped by {setting}"
        if last_m_s is None:  # after a hold, continue from the vehicle's velocity
            braking_m_s = self._state.poses.compute_acceleration(pose) * _MAX_TELEMETRY_DELAY_S
            speed_m_s = min(compute_norm(pose.velocity_m_s + braking_m_s), settings.max_speed_m_s)
            last_m_s = limit_norm(pose.velocity_m_s, speed_m_s)
        return safety_limits.limit_velocity(settings, desired_m_s, last_m_s, step_s, bounds), ""
