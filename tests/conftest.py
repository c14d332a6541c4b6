import foldviz  # noqa: F401  (switches telemetry off before any test module imports ONNX Runtime)
