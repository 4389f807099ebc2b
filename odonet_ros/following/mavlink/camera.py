"""A MAVLink camera component, through which a ground station selects and displays the target."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from odonet_ros.following.autopilot.timing import PeriodicTimer
from odonet_ros.following.mavlink.port import Port, mav
from odonet_ros.geometry import Box

_STATUS_PERIOD_S = 0.2
_MIN_POINT_RADIUS = 0.02
"""Fraction of the image width. A click may have a radius of one pixel, too small to track."""
_CAPABILITIES = (
    mav.CAMERA_CAP_FLAGS_HAS_TRACKING_POINT
    | mav.CAMERA_CAP_FLAGS_HAS_TRACKING_RECTANGLE
    # QGroundControl 5.0 shows its tracking button only for a camera that declares a capture mode.
    | mav.CAMERA_CAP_FLAGS_CAPTURE_IMAGE
)
_CAPTURE_STATUS_ID = mav.MAVLINK_MSG_ID_CAMERA_CAPTURE_STATUS
_INFORMATION_ID = mav.MAVLINK_MSG_ID_CAMERA_INFORMATION
_TRACKING_STATUS_ID = mav.MAVLINK_MSG_ID_CAMERA_TRACKING_IMAGE_STATUS


class TrackingRequest(NamedTuple):
    """A ground station's request to start or stop tracking."""

    box: Box | None
    """In pixels. None to stop tracking."""
    command: Any
    """The COMMAND_LONG or COMMAND_INT to acknowledge."""

    @property
    def is_click(self) -> bool:
        """Whether only the centre is valid. QGroundControl's radius depends on its window size."""
        return bool(self.command.command == mav.MAV_CMD_CAMERA_TRACK_POINT)


class CameraEndpoint:
    """Serves the MAVLink camera protocol. The caller keeps `image_size` and `box` up to date."""

    def __init__(self, address: str, system: int, component: int) -> None:
        self.port = Port(address, system, component, mav.MAV_TYPE_CAMERA)
        self.image_size = 0, 0
        self.box: Box | None = None
        """The tracked box to report to the ground station, in pixels."""
        self._status_timer = PeriodicTimer(_STATUS_PERIOD_S)
        self._senders = {
            _INFORMATION_ID: self._send_information,
            _CAPTURE_STATUS_ID: self._send_capture_status,
            _TRACKING_STATUS_ID: self._send_tracking_status,
        }

    def handle_messages(self, messages: Iterable[Any]) -> list[TrackingRequest]:
        """Call it periodically. Return the commands that need `acknowledge_request`."""
        requests = [
            request
            for message in messages
            if self.port.is_command_for_component(message, accepts_broadcast=True)
            and (request := self._handle_command(message))
        ]
        if self._status_timer.consume_tick():
            self._send_tracking_status()
        return requests

    def acknowledge_request(self, request: TrackingRequest, success: bool) -> None:
        """Send the COMMAND_ACK for a request that `handle_messages` returned."""
        result = mav.MAV_RESULT_ACCEPTED if success else mav.MAV_RESULT_FAILED
        self.port.send_ack(request.command, result)

    def _handle_command(self, command: Any) -> TrackingRequest | None:
        match command.command:
            case mav.MAV_CMD_CAMERA_STOP_TRACKING:
                return TrackingRequest(None, command)
            case mav.MAV_CMD_CAMERA_TRACK_POINT | mav.MAV_CMD_CAMERA_TRACK_RECTANGLE:
                if box := _parse_box(command, *self.image_size):
                    return TrackingRequest(box, command)
                self.port.send_ack(command, mav.MAV_RESULT_DENIED)
            case mav.MAV_CMD_REQUEST_MESSAGE if command.param1 in self._senders:
                self.port.send_ack(command)
                self._senders[command.param1]()
            case mav.MAV_CMD_REQUEST_CAMERA_INFORMATION:
                self.port.send_ack(command)
                self._send_information()
            case mav.MAV_CMD_IMAGE_START_CAPTURE if command.target_component:
                self.port.send_ack(command, mav.MAV_RESULT_DENIED)
                self._send_capture_status()  # else QGroundControl shows a capture in progress
            case mav.MAV_CMD_REQUEST_CAMERA_CAPTURE_STATUS:
                self.port.send_ack(command)
                self._send_capture_status()
            case mav.MAV_CMD_SET_MESSAGE_INTERVAL if command.param1 == _TRACKING_STATUS_ID:
                self.port.send_ack(command)
                period_s = command.param2 / 1e6 or _STATUS_PERIOD_S
                self._status_timer.period_s = period_s if period_s > 0 else math.inf
            case _ if command.target_component:  # other components may support a broadcast command
                self.port.send_ack(command, mav.MAV_RESULT_UNSUPPORTED)
        return None

    def _send_information(self) -> None:
        self.port.mavlink.camera_information_send(
            time_boot_ms=self.port.uptime_ms,
            vendor_name=b"odonet_ros".ljust(32, b"\0"),
            model_name=b"ODONet tracker".ljust(32, b"\0"),
            firmware_version=0,
            focal_length=math.nan,
            sensor_size_h=math.nan,
            sensor_size_v=math.nan,
            resolution_h=self.image_size[0],
            resolution_v=self.image_size[1],
            lens_id=0,
            flags=_CAPABILITIES,
            cam_definition_version=0,
            cam_definition_uri=b"",
        )

    def _send_capture_status(self) -> None:
        """Report idle, with no images and no storage."""
        self.port.mavlink.camera_capture_status_send(self.port.uptime_ms, 0, 0, 0.0, 0, 0.0)

    def _send_tracking_status(self) -> None:
        # QGroundControl draws a box for any status but idle, so a lost target is idle too.
        state = mav.CAMERA_TRACKING_STATUS_FLAGS_IDLE, mav.CAMERA_TRACKING_MODE_NONE, 0
        no_point, corners = (math.nan,) * 3, (math.nan,) * 4
        width, height = self.image_size
        if box := self.box and self.box.clip_to_image(width, height):
            corners = box.scale_coordinates(1 / width, 1 / height).corners
            state = (
                mav.CAMERA_TRACKING_STATUS_FLAGS_ACTIVE,
                mav.CAMERA_TRACKING_MODE_RECTANGLE,
                mav.CAMERA_TRACKING_TARGET_DATA_IN_STATUS,
            )
        self.port.mavlink.camera_tracking_image_status_send(*state, *no_point, *corners)


def _parse_box(command: Any, width: int, height: int) -> Box | None:
    """Return the box in pixels, or None if it is non-finite or has no area inside the image.

    The command's coordinates are fractions of the image size, from the top left corner.
    """
    if command.command == mav.MAV_CMD_CAMERA_TRACK_POINT:
        side = 2 * max(_MIN_POINT_RADIUS, command.param3) * width
        box = Box.from_centre(command.param1 * width, command.param2 * height, side, side)
    else:  # the rectangle may start at any corner
        left, right = sorted((command.param1 * width, command.param3 * width))
        top, bottom = sorted((command.param2 * height, command.param4 * height))
        box = Box.from_corners(left, top, right, bottom)
    return box.clip_to_image(width, height) if all(map(math.isfinite, box)) else None
