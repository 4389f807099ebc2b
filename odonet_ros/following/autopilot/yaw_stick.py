"""ArduCopter's yaw stick, which in Guided replaces the commanded yaw rate while deflected."""

from collections.abc import Mapping, Sequence

from odonet_ros.following.autopilot.rc_switch import VALID_PULSES_US

_IGNORE_PILOT_YAW = 1 << 2  # in GUID_OPTIONS


def list_yaw_stick_parameters(parameters: Mapping[str, float]) -> list[str]:
    """Return the names that `is_yaw_overridden` needs. Two depend on the value of RCMAP_YAW."""
    names = ["GUID_OPTIONS", "RCMAP_YAW"]
    if channel := int(parameters.get("RCMAP_YAW", 0)):
        names += [f"RC{channel}_TRIM", f"RC{channel}_DZ"]
    return names


def is_yaw_overridden(pulses_us: Sequence[int], parameters: Mapping[str, float]) -> bool:
    """`pulses_us` starts at channel 1. The result is False while a parameter is unknown."""
    names = list_yaw_stick_parameters(parameters)
    values = [int(parameters[name]) for name in names if name in parameters]
    if len(values) < 4:
        return False
    options, channel, trim_us, dead_zone_us = values
    if options & _IGNORE_PILOT_YAW or not 1 <= channel <= len(pulses_us):
        return False
    pulse_us = int(pulses_us[channel - 1])
    return pulse_us in VALID_PULSES_US and abs(pulse_us - trim_us) > dead_zone_us
