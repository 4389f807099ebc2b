"""An ArduCopter SITL process with a ground station, stepped on the firmware's own clock.

The process is suspended while the test computes. On a loaded machine it can overrun a control
cycle, until the ground truth fills its socket buffer.
"""

import math
import signal
import socket
import subprocess
from collections import deque
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pymavlink.dialects.v20 import common as mav

HOME_LATITUDE_DEG, HOME_LONGITUDE_DEG, HOME_ALTITUDE_M = -35.363261, 149.165230, 584
METRES_PER_DEGREE = 111_318.845
GUIDED, LOITER = 4, 5
WALL_TIMEOUT_S = 60

# A calibrated quadcopter. Control gains and failsafes keep the firmware's defaults, except for the
# yaw gains and thrust curve, which are those of ArduPilot's own SITL configuration.
VEHICLE_PARAMETERS = {
    "FRAME_CLASS": 1,
    "FRAME_TYPE": 0,
    "ATC_RAT_YAW_P": 0.3,
    "ATC_RAT_YAW_I": 0.02,
    "MOT_THST_EXPO": 0.65,
    "MOT_THST_HOVER": 0.39,
    "FLTMODE_CH": 0,
    "RC_OVERRIDE_TIME": -1,
    "SERIAL0_BAUD": 921,
    "SERIAL1_BAUD": 921,
    "LOG_BACKEND_TYPE": 0,
    **{f"INS_ACC{imu}OFFS_{axis}": 0.001 for imu in ("", 2) for axis in "XYZ"},
    **{f"INS_ACC{imu}SCAL_{axis}": 1.001 for imu in ("", 2) for axis in "XYZ"},
    **{
        f"COMPASS_OFS{compass}_{axis}": offset
        for compass in ("", 2, 3)
        for axis, offset in zip("XYZ", (5, 13, -18), strict=True)
    },
}
GIMBAL_LIMITS_DEG = {"ROLL": (-30, 30), "PITCH": (-90, 20), "YAW": (-90, 90)}


def build_gimbal_parameters(mount_type):
    """A three-axis PWM gimbal on outputs 9 to 11: type 1 has servos, type 7 stabilises itself."""
    parameters = {"MNT1_TYPE": mount_type}
    for output, function, axis in [(9, 8, "ROLL"), (10, 7, "PITCH"), (11, 6, "YAW")]:
        parameters |= {f"SERVO{output}_FUNCTION": function}
        parameters |= {f"SERVO{output}_MIN": 1000, f"SERVO{output}_MAX": 2000}
        minimum_deg, maximum_deg = GIMBAL_LIMITS_DEG[axis]
        parameters |= {f"MNT1_{axis}_MIN": minimum_deg, f"MNT1_{axis}_MAX": maximum_deg}
    return parameters


class GroundTruth(NamedTuple):
    """The simulator's state, independent of the autopilot's estimate."""

    time_s: float
    position_m: np.ndarray
    """East, north and up from the take-off point."""
    body: np.ndarray
    """Rotation from forward, left, up to world axes."""
    camera_mount: np.ndarray


def build_rotation(roll_rad, pitch_rad, yaw_rad):
    """From aircraft Euler angles (right wing down, nose up, clockwise) to a rotation in FLU."""
    sr, sp, sy = np.sin([roll_rad, -pitch_rad, -yaw_rad])
    cr, cp, cy = np.cos([roll_rad, pitch_rad, yaw_rad])
    return np.array(
        [
            [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr],
            [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr],
            [-sp, cp * sr, cp * cr],
        ]
    )


def convert_to_local(latitude_deg, longitude_deg, altitude_m):
    """Return east, north and up from the take-off point, in SITL's spherical model of the earth."""
    east_deg = (longitude_deg - HOME_LONGITUDE_DEG) * math.cos(math.radians(HOME_LATITUDE_DEG))
    east_m, north_m = np.array([east_deg, latitude_deg - HOME_LATITUDE_DEG]) * METRES_PER_DEGREE
    return np.array([east_m, north_m, altitude_m - HOME_ALTITUDE_M])


def find_free_udp_port():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class ArduCopter:
    """SERIAL0 leads to this ground station, SERIAL1 to `link_address`, and SERIAL2 to
    `camera_address`. The autopilot routes messages between them.
    """

    def __init__(self, binary: str, directory: Path, parameters: dict[str, float]):
        link_port, camera_port = find_free_udp_port(), find_free_udp_port()
        self.camera_address = f"udpin:127.0.0.1:{camera_port}"
        self.camera_messages, self.camera_texts, self._partial_text = {}, [], ""
        self.link_address = f"udpin:127.0.0.1:{link_port}"
        self.time_s, self.messages, self.status_texts = 0.0, {}, []
        self._samples = deque(maxlen=100)
        self._mount_type = parameters.get("MNT1_TYPE")
        lines = (f"{name} {value}\n" for name, value in (VEHICLE_PARAMETERS | parameters).items())
        (directory / "defaults.parm").write_text("".join(lines))
        with socket.socket() as server, (directory / "sitl.log").open("w") as log:
            # SITL pauses while SERIAL0 is congested, so a small buffer bounds its lead.
            server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
            server.bind(("127.0.0.1", 0))
            server.listen()
            server.settimeout(WALL_TIMEOUT_S)
            arguments = [
                *("--model", "+", "--speedup", "10", "--defaults", "defaults.parm"),
                *("--home", f"{HOME_LATITUDE_DEG},{HOME_LONGITUDE_DEG},{HOME_ALTITUDE_M},0"),
                *("--rc-in-port", str(find_free_udp_port())),
                f"--serial0=tcpclient:127.0.0.1:{server.getsockname()[1]}",
                f"--serial1=udpclient:127.0.0.1:{link_port}",
                f"--serial2=udpclient:127.0.0.1:{camera_port}",
                *(f"--serial{index}=none" for index in (5, 6, 7, 8)),
            ]
            self._process = subprocess.Popen(
                [Path(binary).resolve(), *arguments], cwd=directory, stdout=log, stderr=log
            )
            try:
                self._socket = server.accept()[0]
            except OSError:
                self._process.kill()
                raise
        self._socket.settimeout(WALL_TIMEOUT_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.mav = mav.MAVLink(self, 255, 190)
        self.mav.robust_parsing = True

    def start_streams(self):
        while "SIM_STATE" not in self.messages or not self._samples:
            self.messages.pop("HEARTBEAT", None)
            while "HEARTBEAT" not in self.messages:
                self._receive()
            for message_id in (mav.MAVLINK_MSG_ID_SIM_STATE, mav.MAVLINK_MSG_ID_SERVO_OUTPUT_RAW):
                self.send_command(mav.MAV_CMD_SET_MESSAGE_INTERVAL, message_id, 10_000)
        self.send_command(mav.MAV_CMD_SET_MESSAGE_INTERVAL, mav.MAVLINK_MSG_ID_SYS_STATUS, 500_000)

    def close(self):
        self._process.kill()
        self._process.wait()
        self._socket.close()

    def write(self, packet):
        self._socket.sendall(packet)

    def advance_to(self, time_s):
        """Run the firmware until its clock reaches `time_s`, then suspend it."""
        self._process.send_signal(signal.SIGCONT)
        while self.time_s < time_s:
            self._receive()
        self._process.send_signal(signal.SIGSTOP)
        self.receive_pending()

    def boot_into_real_time(self):
        """Run fast until the position is known. Then call `receive_pending` periodically."""
        while not any("using GPS" in text for text in self.status_texts):
            assert self.time_s < 90, self.status_texts[-5:]
            self.advance_to(self.time_s + 1)
        self.set_parameter("SIM_SPEEDUP", 1)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**18)
        self._process.send_signal(signal.SIGCONT)

    def receive_pending(self):
        self._socket.settimeout(0)
        try:
            while True:
                self._receive()
        except BlockingIOError:
            self._socket.settimeout(WALL_TIMEOUT_S)

    @property
    def is_armed(self):
        return bool(self.messages["HEARTBEAT"].base_mode & mav.MAV_MODE_FLAG_SAFETY_ARMED)

    def get_ground_truth(self, time_s=math.inf):
        """Return the last sample at or before `time_s`."""
        earlier = (sample for sample in reversed(self._samples) if sample[0] <= time_s)
        sample_time_s, state, outputs = next(earlier, self._samples[0])
        position_m = convert_to_local(state.lat_int / 1e7, state.lon_int / 1e7, state.alt)
        heading_rad = state.yaw - math.pi / 2  # clockwise from east
        camera_mount = body = build_rotation(state.roll, state.pitch, heading_rad)
        if self._mount_type:
            pulses_us = outputs.servo9_raw, outputs.servo10_raw, outputs.servo11_raw
            angles_deg = [
                np.interp(pulse_us, (1000, 2000), limits)
                for pulse_us, limits in zip(pulses_us, GIMBAL_LIMITS_DEG.values(), strict=True)
            ]
            base = body if self._mount_type == 1 else build_rotation(0, 0, heading_rad)
            camera_mount = base @ build_rotation(*np.radians(angles_deg))
        return GroundTruth(sample_time_s, position_m, body, camera_mount)

    def send_command(self, command, *parameters, component=1):
        self.mav.command_long_send(1, component, command, 0, *(*parameters, *[0] * 7)[:7])

    def set_mode(self, mode):
        self.send_command(mav.MAV_CMD_DO_SET_MODE, mav.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED, mode)

    def set_parameter(self, name, value):
        self.mav.param_set_send(1, 1, name.encode(), value, mav.MAV_PARAM_TYPE_REAL32)

    def set_sticks(self, throttle_us=1500, yaw_us=1500, channel_7_us=0):
        pulses_us = 1500, 1500, throttle_us, yaw_us, 0, 0, channel_7_us, 0
        self.mav.rc_channels_override_send(1, 1, *pulses_us)

    def _receive(self):
        data = self._socket.recv(65536)
        assert data, "SITL has exited; see sitl.log in the test's directory"
        for message in self.mav.parse_buffer(data) or []:
            message_type = message.get_type()
            if message.get_srcComponent() == mav.MAV_COMP_ID_CAMERA:
                self._on_camera_message(message)
            if message.get_srcComponent() != 1:
                continue
            self.messages[message_type] = message
            if message_type == "STATUSTEXT":
                self.status_texts.append(message.text)
            elif message_type == "TERRAIN_REQUEST":
                self._send_flat_terrain(message)
            # SIM_STATE has no timestamp. It follows SERVO_OUTPUT_RAW in the same scheduler cycle.
            elif message_type == "SIM_STATE" and (outputs := self.messages.get("SERVO_OUTPUT_RAW")):
                self.time_s = outputs.time_usec / 1e6
                self._samples.append((self.time_s, message, outputs))

    def _on_camera_message(self, message):
        self.camera_messages[message.get_type()] = message
        if message.get_type() == "STATUSTEXT":
            self._partial_text = self._partial_text * bool(message.chunk_seq) + message.text
            if not message.id or len(message.text) < 50:
                self.camera_texts.append(self._partial_text)

    def _send_flat_terrain(self, request):
        for bit in range(56):
            if request.mask >> bit & 1:
                heights_m = [HOME_ALTITUDE_M] * 16
                self.mav.terrain_data_send(
                    request.lat, request.lon, request.grid_spacing, bit, heights_m
                )
