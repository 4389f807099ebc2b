"""The choice of a model for this machine, when the user names none.

It depends only on the hardware. A timing would vary with the load, and so would the choice.
"""

import logging
from typing import NamedTuple

from odonet_ros.runtime.cuda import machine_has_cuda
from odonet_ros.runtime.processor import count_usable_cores, has_vnni, is_x86

AUTO_MODEL, ACCURATE_MODEL = "auto", "odonet-s"
# The throughput of one core, in x86 cores without VNNI. That of other processors is an estimate.
_VNNI_THROUGHPUT, _NON_X86_THROUGHPUT = 2, 0.5
_log = logging.getLogger(__name__)


class Selection(NamedTuple):
    """A model's name or path, and whether it uses correlation as the preset `fast` does."""

    name: str
    is_fast: bool = False
    hardware: str = ""
    """What it was selected for. It is empty if the user named the model."""


# The most accurate first, each with the throughput from which it averages 30 frames a second.
_CANDIDATES = (
    (8, Selection(ACCURATE_MODEL)),
    (2, Selection(ACCURATE_MODEL, is_fast=True)),
    (0, Selection("odonet-n", is_fast=True)),
)


def select_model(name: str, backend_name: str = "auto") -> Selection:
    """Return `name` or, for `auto`, the most accurate model that keeps camera rate here."""
    if name != AUTO_MODEL:
        return Selection(name)
    if backend_name == "tensorrt" or (backend_name != "cpu" and machine_has_cuda()):
        return Selection(ACCURATE_MODEL, hardware="a GPU")
    core_count, supports_vnni = count_usable_cores(), has_vnni()
    throughput = _VNNI_THROUGHPUT if supports_vnni else 1 if is_x86() else _NON_X86_THROUGHPUT
    selection = next(each for minimum, each in _CANDIDATES if core_count * throughput >= minimum)
    hardware = f"{core_count} CPU cores {'with' if supports_vnni else 'without'} VNNI"
    return selection._replace(hardware=hardware)


def log_selection(selection: Selection) -> None:
    """Log an automatic choice and its reason."""
    if selection.hardware:
        name = selection.name + " with the preset fast" * selection.is_fast
        _log.info("selected %s, the most accurate for camera rate on %s", name, selection.hardware)
