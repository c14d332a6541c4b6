"""Switching off the telemetry of the libraries that foldviz uses. A variable that the user has set is left alone."""

import os
import sys


def disable_onnxruntime_telemetry() -> None:
    """Importing foldviz calls this, so it also runs in each worker, ahead of the import of ONNX Runtime.

    ONNX Runtime reads the variable once, as it starts. If it has started, its API still stops the events about models.
    """
    if os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1") == "1" and (runtime := sys.modules.get("onnxruntime")):
        runtime.disable_telemetry_events()


def disable_hub_telemetry() -> None:
    """Otherwise a download from Hugging Face also reports on the transfer, and on the environment that asked for it."""
    from huggingface_hub import constants

    if "HF_HUB_DISABLE_TELEMETRY" not in os.environ:
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # for hf_xet, the compiled downloader
        constants.HF_HUB_DISABLE_TELEMETRY = True  # the hub has read the variable by now


def disable_openvino_telemetry() -> None:
    """For the worker that runs OpenVINO, whose import sends an event if it can import this package."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
