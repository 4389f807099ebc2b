"""The build of one TensorRT engine. TensorRT-RTX builds without a GPU, so CI can test it."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from odonet_ros.errors import BackendError
from odonet_ros.runtime import graph_conversion

_WORKSPACE_BYTES = 1 << 30


class BuildOptions(NamedTuple):
    """In a strongly typed build, the graph's types fix the precision of each layer."""

    precision: str
    strongly_typed: bool = True


@cache
def get_logger(trt: Any) -> Any:
    """Return the single logger that TensorRT requires to outlive all its other objects."""
    return trt.Logger(trt.Logger.WARNING)


def list_build_options(trt: Any, precision: str) -> list[BuildOptions]:
    """Return the builds to try for `precision`, in order of preference; none if unsupported."""
    # Strong typing is guaranteed only from 10.12: before 10.6, the parser sets a compute precision
    # on each LayerNormalization, which it disallows. Weak typing was removed with the FP16 flag.
    typing_modes = (True, False) if hasattr(trt.BuilderFlag, "FP16") else (True,)
    precisions = [name for name in ("fp16", "fp32") if precision in ("auto", name)]
    return [BuildOptions(name, mode) for name in precisions for mode in typing_modes]


def build_engine(trt: Any, fp32_path: Path, options: BuildOptions) -> bytes:
    """Return the serialised engine. TensorRT returns False or None on failure, without raising."""
    path, builder = fp32_path, trt.Builder(get_logger(trt))
    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
    if options == BuildOptions("fp16"):
        path = fp32_path.with_suffix(".fp16.onnx")
        graph_conversion.write_fp16(fp32_path, path)
    elif options.precision == "fp16":
        config.set_flag(trt.BuilderFlag.FP16)
    else:
        config.clear_flag(trt.BuilderFlag.TF32)

    typing_flag = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = builder.create_network(typing_flag if options.strongly_typed else 0)
    parser = trt.OnnxParser(network, get_logger(trt))
    if not parser.parse_from_file(str(path)):
        errors = "; ".join(parser.get_error(index).desc() for index in range(parser.num_errors))
        raise BackendError(f"TensorRT cannot parse {path.name}: {errors}")
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise BackendError(f"TensorRT cannot build {path.name}; see its log")
    return bytes(engine)
