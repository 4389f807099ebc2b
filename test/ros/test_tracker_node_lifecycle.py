"""Lifecycle transitions and restarts of the tracker node."""

import signal
from contextlib import closing

import pytest

pytest.importorskip("rclpy", reason="needs ROS 2; `make test` sets it up")

from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from odonet_ros.msg import FollowerStatus
from std_srvs.srv import SetBool
from tracker_client import TrackerClient, run_tracker, to_image_message

from odonet_ros.ros.target_ids import TargetIdCounter

pytestmark = pytest.mark.usefixtures("tracker")  # builds the cache that each node then loads


def test_unavailable_transition_ids_are_rejected_in_each_state(flight):
    def request_transition_id(transition_id):
        transition = Transition(id=transition_id)
        return client.call_tracker(ChangeState, "change_state", transition=transition).success

    with run_tracker(autostart=False) as client:
        for state, invalid_ids, next_transition in [
            ("unconfigured", (0, 2, 3, 4, 7, 10, 255), "CONFIGURE"),
            ("inactive", (1, 4, 5), "ACTIVATE"),
            ("active", (1, 2, 3, 6), None),
        ]:
            assert not any(map(request_transition_id, invalid_ids))
            assert client.call_tracker(GetState, "get_state").current_state.label == state
            assert next_transition is None or client.request_transition(next_transition)
        client.track_image(client.connect_publisher(), to_image_message(flight[0][0]))
        assert client.select_box(flight[1][0]).success


@pytest.mark.parametrize("interruption", ["reconfigure", "restart"])
def test_follower_releases_control_for_target_selected_after_interruption(interruption, flight):
    image, box = flight[0][0], flight[1][0]
    with closing(TrackerClient()) as client:
        statuses = client.collect_messages(FollowerStatus, "follower/status")
        tracker_process = client.start_node("tracker", box=str(box))
        client.start_node("follower", field_of_view_deg=70)
        camera = client.connect_publisher()
        client.periodic_tasks.append(lambda: client.publish_image(camera, to_image_message(image)))

        def wait_for_status(condition):
            statuses.clear()
            return client.wait_until(lambda: next(filter(condition, statuses), None))

        assert client.wait_until(lambda: client.targets)[0].id == 1
        client.wait_until(lambda: client.node.count_subscribers("tracker/target") == 2)
        client.wait_until(lambda: len(client.targets) > 10)
        client.call_service(SetBool, "follower/enable", data=True)
        wait_for_status(lambda status: status.state == FollowerStatus.READY)

        if interruption == "restart":
            tracker_process.send_signal(signal.SIGKILL)
            tracker_process.wait()
            client.start_node("tracker", box="10,10,40,40")
        else:
            for transition in ("DEACTIVATE", "CLEANUP", "CONFIGURE", "ACTIVATE"):
                assert client.request_transition(transition)
        released = wait_for_status(lambda status: status.state == FollowerStatus.RELEASED)
        assert "another target" in released.holding
        client.wait_until(lambda: client.targets[-1].id == 2)


def test_target_ids_continue_for_each_node_name_and_skip_zero(tmp_path, monkeypatch):
    monkeypatch.setenv("ODONET_CACHE", str(tmp_path))
    names = "/uav/tracker", "/uav/tracker", "/tracker", "/uav/tracker"
    assert [TargetIdCounter(name).allocate_id() for name in names] == [1, 2, 1, 3]
    (tmp_path / "target-ids/%2Ftracker").write_text(str(2**32 - 1))
    assert TargetIdCounter("/tracker").allocate_id() == 1


@pytest.mark.parametrize("empty_file", ["target-ids", "target-ids/%2Ftracker"])
def test_unusable_counter_file_gives_random_target_ids(tmp_path, monkeypatch, empty_file):
    monkeypatch.setenv("ODONET_CACHE", str(tmp_path))
    monkeypatch.setattr("secrets.randbelow", lambda _: 5000)
    (tmp_path / empty_file).parent.mkdir(exist_ok=True)
    (tmp_path / empty_file).touch()
    counter = TargetIdCounter("/tracker")
    assert [counter.allocate_id(), counter.allocate_id()] == [5001, 5002]
