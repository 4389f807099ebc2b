"""The transition table, the mode's timers, and what the update policy allows in each mode."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from odonet_ros.tracking import Drift, State, TrackingSettings
from odonet_ros.tracking.model_update.update_policy import UpdatePolicy
from odonet_ros.tracking.state_machine import TRANSITIONS, Event, Mode, StateMachine, TrackStatus


@pytest.mark.parametrize(
    ("events", "modes"),
    [
        ("ACCEPTED ACCEPTED RELIABLE", "UNCERTAIN UNCERTAIN TRACKING"),
        ("WEAK NO_MEASUREMENT RELIABLE", "COASTING COASTING TRACKING"),
        ("WEAK ACCEPTED ACCEPTED", "COASTING RECOVERING RECOVERING"),
        ("WEAK REJECTED NO_MEASUREMENT", "COASTING SEARCHING SEARCHING"),
        ("REJECTED REDETECTED RELIABLE", "SEARCHING RECOVERING TRACKING"),
        ("ACCEPTED REDETECTED ACCEPTED", "UNCERTAIN RECOVERING RECOVERING"),
        ("ACCEPTED PARTIAL_OCCLUSION FULL_OCCLUSION", "UNCERTAIN RECOVERING OCCLUDED"),
        ("FULL_OCCLUSION FULL_OCCLUSION NO_MEASUREMENT", "OCCLUDED OCCLUDED SEARCHING"),
    ],
)
def test_events_lead_to_the_expected_modes(events, modes):
    machine = StateMachine()
    actual = [machine.apply_event(Event[name], 0.1).mode.name for name in events.split()]
    assert actual == modes.split()


def test_only_a_redetection_ends_a_search():
    exits = {
        event
        for (source, event), destination in TRANSITIONS.items()
        if source in (Mode.OCCLUDED, Mode.SEARCHING)
        if TrackStatus(destination).state is not State.LOST
    }
    assert exits == {Event.REDETECTED}


def test_loss_pauses_the_uncertainty_timer_and_probation_resets_it():
    machine = StateMachine()
    machine.apply_event(Event.ACCEPTED, 1)
    assert machine.apply_event(Event.ACCEPTED, 1) == (Mode.UNCERTAIN, 0, 2)
    machine.apply_event(Event.WEAK, 1)
    assert machine.apply_event(Event.WEAK, 2) == (Mode.COASTING, 3, 2)
    assert machine.apply_event(Event.ACCEPTED, 1) == (Mode.RECOVERING, 0, 3)
    assert machine.apply_event(Event.REDETECTED, 1, in_probation=True) == (Mode.RECOVERING, 0, 0)


def test_architecture_page_lists_the_transition_table():
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    documented = {
        (Mode[source], Event[event]): Mode[destination]
        for sources, event, destination in re.findall(
            r"^\| (.+) \| (\w+) \| ([A-Z]+) \|$", page, re.M
        )
        for source in sources.split(", ")
    }
    assert documented == TRANSITIONS


@pytest.mark.parametrize(
    ("mode", "event", "expected"),
    [
        (
            Mode.TRACKING,
            Event.ACCEPTED,
            {"store_edge_contact", "store_template", "store_keyframe", "store_snapshot"},
        ),
        (Mode.UNCERTAIN, Event.ACCEPTED, {"store_edge_contact", "store_template"}),
        (Mode.RECOVERING, Event.PARTIAL_OCCLUSION, {"store_edge_contact"}),
        (Mode.RECOVERING, Event.ACCEPTED, set()),
        (Mode.RECOVERING, Event.REDETECTED, {"reset_templates"}),
    ],
)
def test_update_policy_learns_according_to_the_mode(mode, event, expected):
    history = [SimpleNamespace(time_s=0.0)]
    model = SimpleNamespace(care=SimpleNamespace(keyframes=history), snapshots=history)
    measurement = SimpleNamespace(
        create_template=object(),
        peak=SimpleNamespace(response=0.9),
    )
    predictor = SimpleNamespace(
        clock=SimpleNamespace(time_s=1.0, frame_index=30),
        trajectory=SimpleNamespace(is_unoccluded=lambda: False),
    )
    policy = UpdatePolicy(TrackingSettings(), model)
    plan = policy.plan_update(measurement, event, TrackStatus(mode), Drift(), predictor)
    actions = {name for name, value in plan._asdict().items() if value is True}
    assert actions == {"refill_slots", *expected}
