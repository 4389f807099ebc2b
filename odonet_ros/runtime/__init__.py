"""Inference back ends, which run a model's graphs behind the `Backend` protocol."""

import os

# ONNX Runtime's Linux wheels send telemetry unless this is set before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
