"""The report's explanations of metrics and drift causes."""

METRICS = {
    "auc": ("AUC", "Area under the success curve, about the mean IoU. Higher is better."),
    "precision": ("precision", "Fraction of frames with a centre error of at most 20 px."),
    "normalised_precision": (
        "norm. precision",
        "Fraction of frames with a centre error of at most 0.2 of the target's size.",
    ),
    "ao": ("AO", "Average overlap: the mean IoU over all frames that show the target."),
    "sr50": ("SR 0.5", "Success rate: the fraction of those frames with an IoU above 0.5."),
    "gm": (
        "presence",
        "Geometric mean of the rates of finding a visible target and of reporting an absent one.",
    ),
    "wrong_box_rate": (
        "wrong box",
        "Fraction of frames with a box that is off the target. Lower is better.",
    ),
    "unwarned_wrong_box_rate": ("unwarned", "The same, while tracking with no drift warning."),
    "f_score": ("F-score", "Long-term precision and recall, at the best confidence threshold."),
    "refind_s": (
        "re-detection (s)",
        "Median time from the target's reappearance to a box on it. Lower is better.",
    ),
    "failures": (
        "failures",
        "Times that the box left the target, or a visible target was lost, for 0.5 s or more.",
    ),
    "warned": (
        "warning recall",
        "Fraction of failures with a warning or a reported loss at their start or 0.5 s before.",
    ),
    "false_alarms": (
        "false alarms",
        "Fraction of on-target frames that have a drift warning. Lower is better.",
    ),
    "uncertain_share": ("uncertain", "Fraction of frames whose box is reported as unreliable."),
    "lost_share": ("lost", "Fraction of frames on which the target is reported as lost."),
    "update_ms": ("mean ms", "Mean latency per frame."),
    "update_p99_ms": ("p99 ms", "The latency that 99% of frames do not exceed."),
}
"""The column title and the definition for each key of `results.json` that the report shows."""

DRIFT_CAUSES = {
    "identity": "the box may be on another object: it differs from the verified views",
    "care_disagrees": "the box does not resemble the target's earlier appearance",
    "weak_match": "the network's score for the box is low",
    "rival": "a similar object is nearby",
    "size_change": "the box changed shape or shrank, as in a partial occlusion",
    "odd_motion": "the box is far from its predicted position",
    "offset_spike": "the network's offset field grew abruptly",
    "offset_pull": "the network's offset field points to a similar object",
    "image_edge": "the box touches the image border",
    "just_found": "the target was re-detected moments ago",
    "lost": "no candidate passed verification",
}

HOLD_REASONS = {
    "not enabled": "A disabled follower sends no setpoints.",
    "waiting for the pilot": "The vehicle was not in Offboard or Guided.",
    "gave up after": "The follower releases control after resume_within_s with no measurement.",
    "another target was chosen": "A new selection releases the follower.",
    "a release was requested": "The request came from the console, MAVLink or ~/release.",
    "the RC switch is off": "The pilot moved the switch on enable_channel.",
    "the pilot took over": "The flight mode changed with no failsafe.",
    "autopilot failsafe": "The autopilot changed the flight mode itself; see its own log.",
    "the vehicle landed": "Landing ends the hand-over.",
    "the vehicle disarmed": "Disarming ends the hand-over.",
    "has shut down": "The node was stopped, and sent zero setpoints first.",
    "no telemetry from": "Images must be stamped on the follower's clock; check camera_delay_s.",
    "no telemetry": "The link had received no usable position and attitude.",
    "telemetry is stale": "No position arrived for timeout_s; check the link and its stream rates.",
    "telemetry is not valid": "The autopilot sent a non-finite position or an invalid attitude.",
    "no gimbal attitude": "gimbal is true, but the gimbal reported no attitude.",
    "nothing comes from the tracker": "No estimate arrived for timeout_s; check the camera.",
    "stamps stand still": "The camera repeated one timestamp for timeout_s.",
    "images are stale": "The latest measurement was older than timeout_s; check the latency.",
    "the picture is frozen": "The image stayed the same while the camera moved.",
    "no target is chosen": "The tracker was idle.",
    "the target is lost": "The tracker had no box on the target.",
    "partly covered": "The box shrank as in a partial occlusion, so it gave no reliable range.",
    "not where it was expected": "The box was beyond resume_radius_m of the predicted position.",
    "no height": "The link gave no height above the ground or the take-off point.",
    "below min_height_m": "The follower does not move this low, as a climb could be a take-off.",
    "no range": "The line of sight did not meet the ground, and the target's size is unknown.",
    "stopped by": "That safety limit blocked the motion. The camera kept pointing at the target.",
    "fence or obstacle avoidance": "The autopilot reduced the commanded velocity.",
    "yaw stick": "The autopilot applied the pilot's yaw instead of the commanded rate.",
    "no status was recorded": "The follower or the recorder was stopped, or had no CPU time.",
}
"""By a part of `FollowerStatus.holding`. One reason may contain several parts."""


def explain_hold(reason: str) -> str:
    """Return the explanation of each known part of `reason`, unless a longer part contains it."""
    parts = [part for part in HOLD_REASONS if part in reason]
    return " ".join(
        HOLD_REASONS[part] for part in parts if sum(part in each for each in parts) == 1
    )
