"""foldviz and its peers, side by side. Run `python -m benchmarks --help`."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the peers, which import ONNX Runtime without foldviz
