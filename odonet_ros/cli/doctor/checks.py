"""The checks of `odonet doctor`. Each imports its subject lazily, and none starts a ROS node."""

import os
import platform
import re
import shutil
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from odonet_ros.errors import InputError, summarise_error
from odonet_ros.ros import transport

_INSTALL_CORE = 'pip install -r requirements/core.txt; with ROS\'s OpenCV, add "numpy<2"'
_NVIDIA_MARKER_FILES = Path("/etc/nv_tegra_release"), Path("/dev/nvidiactl")
_MIN_FREE_CACHE_BYTES = 1 << 30
_SHARED_MEMORY, _SEGMENT_BYTES = Path("/dev/shm"), 64 << 20
_RECEIVE_BUFFER_LIMIT = Path("/proc/sys/net/core/rmem_max")
_CYCLONE_BUFFER_SIZE = re.compile(r"""(?:min|max)\s*=\s*["']([\d.]+)\s*([kmg]?)i?b["']""", re.I)
_CYCLONE_BUFFER_ELEMENT = re.compile(r"<SocketReceiveBufferSize\b[^>]*>", re.I)


class Finding(NamedTuple):
    """The result of one check. A `note` concerns a feature that only some users need."""

    severity: Literal["ok", "note", "problem"]
    message: str
    remedy: str = ""


def check_libraries(_: str) -> Finding:
    """Check that the required Python libraries import, and list missing optional ones."""
    for module in ("numpy", "cv2", "odonet_ros.tracking", "huggingface_hub"):
        if import_error := _get_import_error(module):
            opencv = "apt install python3-opencv, or pip install opencv-contrib-python-headless"
            remedy = opencv if module == "cv2" and not find_spec("cv2") else _INSTALL_CORE
            return Finding("problem", import_error, remedy)
    from odonet_ros.runtime.onnxruntime_loader import import_onnxruntime

    try:
        import_onnxruntime()
    except InputError as error:
        cause, _, remedy = str(error).partition("; ")
        # With a GPU, ONNX Runtime is needed only to build engines.
        return Finding("note" if _has_cuda() else "problem", cause, remedy)
    except Exception as error:  # a library built for another NumPy can raise any type
        message = f"cannot import onnxruntime: {summarise_error(error)}"
        return Finding("problem", message, _INSTALL_CORE)
    modules = {"NumPy": "numpy", "OpenCV": "cv2", "ONNX Runtime": "onnxruntime"}
    versions = (f"{name} {import_module(module).__version__}" for name, module in modules.items())
    message = ", ".join([f"Python {platform.python_version()}", *versions])
    if missing := [name for name in ("rosbags", "mcap", "matplotlib") if not find_spec(name)]:
        remedy = "for bags and evaluation: pip install -r requirements/eval.txt"
        return Finding("note", f"{message}; no {', '.join(missing)}", remedy)
    return Finding("ok", message)


def check_ros(_: str) -> Finding:
    """Check that rclpy and this package's generated messages import."""
    if not find_spec("rclpy"):
        return Finding("note", "not found; only nodes need it", "source /opt/ros/DISTRO/setup.bash")
    if import_error := _get_import_error("rclpy.node"):
        remedy = "source ROS's setup.bash, and use the Python that it was built for"
        return Finding("problem", import_error, remedy)
    if _get_import_error("odonet_ros.srv") or _get_import_error("odonet_ros.msg._tracked_target"):
        remedy = "colcon build && . install/setup.bash; or make setup && . .venv/bin/activate"
        return Finding("problem", "the messages of odonet_ros are not built or sourced", remedy)
    message = f"{os.environ.get('ROS_DISTRO', 'rclpy')}, with the messages of odonet_ros"
    if _get_import_error("vision_msgs.msg"):
        remedy = "for detections: rosdep install --from-paths src"
        return Finding("note", f"{message}; no vision_msgs", remedy)
    return Finding("ok", message)


def check_gpu(_: str) -> Finding:
    """Check that CUDA can access the NVIDIA GPU, if the machine has one."""
    if _has_cuda():
        return Finding("ok", "CUDA reports a device")
    if any(path.exists() for path in _NVIDIA_MARKER_FILES):
        remedy = "join the groups video and render; in Docker, pass --runtime nvidia"
        return Finding("problem", "this machine has an NVIDIA GPU, but CUDA reports none", remedy)
    return Finding("note", "no CUDA device, so the tracker runs on the CPU")


def check_tensorrt(_: str) -> Finding:
    """Check that TensorRT is a supported version, and that cuda-bindings can open the GPU."""
    if not _has_cuda():
        return Finding("note", "not used without a GPU")
    if import_error := _get_import_error("cuda.bindings.runtime"):
        remedy = 'pip install "cuda-bindings==12.*", or 13.* for CUDA 13'
        return Finding("problem", import_error, remedy)
    if import_error := _get_import_error("tensorrt"):
        jetson = "apt install nvidia-jetpack, and create a venv with --system-site-packages"
        remedy = f"on a Jetson, {jetson}; elsewhere, pip install tensorrt"
        if "libnvdla_compiler" in import_error:
            remedy = "on the Jetson's host: apt install nvidia-l4t-dla-compiler"
        return Finding("problem", import_error, remedy)
    from odonet_ros.runtime.cuda import Device
    from odonet_ros.runtime.tensorrt_backend import is_supported_version

    if not is_supported_version(version := import_module("tensorrt").__version__):
        remedy = "install 10.3 or later, as in JetPack 6.1"
        return Finding("problem", f"version {version} is not supported", remedy)
    try:
        return Finding("ok", f"{version} on {Device(import_module('cuda.bindings.runtime')).name}")
    except RuntimeError as error:
        remedy = "install the cuda-bindings of the driver's CUDA version"
        return Finding("problem", summarise_error(error), remedy)


def check_model(model_name: str) -> Finding:
    """Check that the model's files match their hashes, and that its base weights are local."""
    from odonet_ros.network.artifacts import resolve_model_directory
    from odonet_ros.runtime.factory import open_model
    from odonet_ros.runtime.model_selection import AUTO_MODEL

    if resolve_model_directory(model_name).is_file():
        remedy = f"odonet export {model_name}"
        return Finding("note", f"{model_name} is a file, not a model directory", remedy)
    try:
        model = open_model(model_name or AUTO_MODEL)
    except InputError as error:
        return Finding("problem", str(error), "check --model, or copy or install the model again")
    try:
        if base := model.manifest.base:
            base.fetch_file(model.directory)
    except InputError as error:
        message = str(error)
        if message.startswith("cannot download"):  # the checks run with HF_HUB_OFFLINE=1
            message = f"the base weights of {model.name} are not on this machine yet"
        remedy = "run 'odonet export' online, or copy the directory of 'odonet export --out'"
        return Finding("problem", message, remedy)
    return Finding("ok", f"{model.name} is complete, and works offline")


def check_engine_cache(model_name: str) -> Finding:
    """Check that the cache has intact engines for the model, or that they can be written to it."""
    from odonet_ros.network.artifacts import Model, get_cache_directory, resolve_model_directory
    from odonet_ros.runtime.engine_cache import find_corruption
    from odonet_ros.runtime.model_selection import AUTO_MODEL, select_model

    try:
        cache, remedy = get_cache_directory().absolute(), "set ODONET_CACHE to another directory"
    except InputError as error:
        return Finding("problem", *str(error).split("; "))
    ancestor = next(path for path in (cache, *cache.parents) if path.exists())
    backend = "tensorrt" if _has_cuda() and find_spec("tensorrt") else "cpu"
    try:
        model = Model.open(resolve_model_directory(select_model(model_name or AUTO_MODEL).name))
    except InputError:
        return Finding("note", "not checked without a model")
    export_command = f"odonet export {model_name}".strip()
    entries = list(filter(Path.is_dir, (cache / backend).glob(f"{model.name}-{'?' * 16}")))
    for entry in entries:
        if corruption := find_corruption(entry):
            message = f"{entry} will be rebuilt before its next use: {corruption}"
            return Finding("note", message, f"{export_command}, or delete it if it is unused")
    if entries:
        return Finding("ok", f"{cache} has {backend} engines; they are rebuilt after an update")
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
        return Finding("problem", f"{cache} is not writable", remedy)
    if (free_bytes := shutil.disk_usage(ancestor).free) < _MIN_FREE_CACHE_BYTES:
        message = f"{cache} has only {free_bytes >> 20} MiB free"
        return Finding("problem", message, f"free 1 GiB, or {remedy}")
    return Finding("note", f"the first start will build {backend} engines", export_command)


def check_transport(_: str) -> Finding:
    """Check that the ROS middleware is configured to deliver large images."""
    if not find_spec("rclpy"):
        return Finding("note", "not used without ROS")
    middleware = transport.get_middleware()
    if "fastrtps" in middleware:
        finding = _check_fast_dds()
    elif "cyclonedds" in middleware:
        finding = _check_cyclone_dds()
    else:
        remedy = "monitor input_rate_hz on /diagnostics"
        return Finding("note", f"{middleware} is not checked", remedy)
    return finding or Finding("ok", f"{middleware} is configured for large images")


def _check_fast_dds() -> Finding | None:
    if (free_bytes := shutil.disk_usage(_SHARED_MEMORY).free) < 3 * _SEGMENT_BYTES:
        message = f"{_SHARED_MEMORY} has {free_bytes >> 20} MiB free; each node requires 64 MiB"
        return Finding("problem", message, "free some; in Docker, pass --ipc host or --shm-size 1g")
    path = f"$(ros2 pkg prefix odonet_ros)/share/odonet_ros/config/{transport.get_profile_name()}"
    remedy = f"for the camera's driver: export {transport.get_profile_variable()}={path}"
    if not (profile := transport.get_configured_profile()):
        message = "no Fast DDS profile: a best-effort camera will lose large images"
        return Finding("note", message, remedy)
    if not Path(profile).is_file():
        return Finding("problem", f"the Fast DDS profile {profile} does not exist", remedy)
    if transport.profile_overrides_localhost_only():
        message = f"{profile} opens all interfaces despite ROS_LOCALHOST_ONLY=1"
        return Finding("problem", message, remedy)
    return _check_receive_buffer_limit(transport.FAST_DDS_RECEIVE_BUFFER_BYTES)


def _check_cyclone_dds() -> Finding | None:
    required_bytes = transport.CYCLONE_RECEIVE_BUFFER_BYTES
    try:
        requested_bytes = _parse_cyclone_buffer_size(_read_cyclone_configuration())
    except (OSError, ValueError) as error:
        return Finding("problem", f"cannot read CYCLONEDDS_URI: {error}", "correct or unset it")
    if requested_bytes < required_bytes:
        return Finding(
            "note",
            f"Cyclone DDS requests a receive buffer of {requested_bytes / 2**20:g} MiB: "
            "a best-effort camera will lose large images",
            f"sudo sysctl net.core.rmem_max={required_bytes}; "
            f"export CYCLONEDDS_URI='{transport.CYCLONE_CONFIGURATION}'",
        )
    return _check_receive_buffer_limit(required_bytes)


def _read_cyclone_configuration() -> str:
    """`CYCLONEDDS_URI` is a comma-separated list of file URIs, paths and XML fragments."""
    sources = [source.strip() for source in os.environ.get("CYCLONEDDS_URI", "").split(",")]
    return "".join(
        source if re.search("[<>]", source) else Path(source.removeprefix("file://")).read_text()
        for source in filter(None, sources)
    )


def _parse_cyclone_buffer_size(xml: str) -> float:
    """Return the requested size in bytes. Cyclone DDS's units are powers of 1024."""
    elements = _CYCLONE_BUFFER_ELEMENT.findall(re.sub(r"<!--.*?-->", "", xml, flags=re.S))
    sizes = [
        float(number) * 1024 ** ("", "k", "m", "g").index(prefix.lower())
        for number, prefix in _CYCLONE_BUFFER_SIZE.findall("".join(elements[-1:]))
    ]
    return max(sizes, default=1 << 20)


def _check_receive_buffer_limit(required_bytes: int) -> Finding | None:
    if _RECEIVE_BUFFER_LIMIT.exists() and int(_RECEIVE_BUFFER_LIMIT.read_text()) < required_bytes:
        remedy = f"sudo sysctl net.core.rmem_max={required_bytes}"
        return Finding("note", "the receive buffer is too small for raw images over UDP", remedy)
    return None


def _has_cuda() -> bool:
    from odonet_ros.runtime.cuda import machine_has_cuda

    return machine_has_cuda()


def _get_import_error(module: str) -> str | None:
    try:
        import_module(module)
    except Exception as error:  # a library built for another NumPy can raise any type
        return f"cannot import {module}: {summarise_error(error)}"
    return None


CHECKS: dict[str, Callable[[str], Finding]] = {
    "libraries": check_libraries,
    "ROS": check_ros,
    "GPU": check_gpu,
    "TensorRT": check_tensorrt,
    "model": check_model,
    "engine cache": check_engine_cache,
    "transport": check_transport,
}
"""Each takes the model's name or path, which is empty for the default model."""
