"""ONNX Runtime's static quantiser, from one graph to another."""

import io
import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from foldviz import formats
from foldviz.drift.matching.opsets import at_opset
from foldviz.errors import FoldvizError
from foldviz.graph import Graph, Source
from foldviz.progress import checkpoint, track
from foldviz.runtime.data.feeds import Feeds
from foldviz.runtime.sessions.session import NEWEST_IR, OPSETS

OPSET = 13  # the first with a scale per channel
ALSO_QUANTISED = (
    "HardSwish",
    "HardSigmoid",
    "Sum",
    "GlobalMaxPool",
)  # ONNX Runtime would leave a run of these in float


class Quantizer:
    """Calibrates once, with the first call, and then quantises any number of times. Use it in a `with`."""

    def __init__(self, network: Graph, batches: Sequence[Feeds], method: str = "MinMax") -> None:
        self.network, self.batches, self.method = network, batches, method
        self._folder = TemporaryDirectory(prefix="foldviz-")

    def __enter__(self) -> "Quantizer":
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def __call__(self, per_channel: bool, exclude: Collection[str] = (), signed: bool = False) -> Graph:
        """Weights become int8, and activations uint8 unless `signed`."""
        from onnxruntime import quantization  # slow to import
        from onnxruntime.quantization.registry import QDQRegistry, QLinearOpsRegistry

        checkpoint("Quantising")
        source, target, ranges = (Path(self._folder.name, name) for name in ("float.onnx", "int8.onnx", "ranges.json"))
        if not source.exists():
            onnx.save(_exported(self.network), source)
        overrides = {name: [{"quant_type": quantization.QuantType.QInt8}] for name in _needing_one_scale(self.network)}
        try:
            with _without_warnings(), redirect_stdout(io.StringIO()) if self.method != "MinMax" else nullcontext():
                quantization.quantize_static(
                    source,
                    target,
                    _Reader(self.batches),
                    op_types_to_quantize=[*QDQRegistry, *QLinearOpsRegistry, *ALSO_QUANTISED],
                    per_channel=per_channel,
                    activation_type=quantization.QuantType.QInt8 if signed else quantization.QuantType.QUInt8,
                    nodes_to_exclude=list(exclude),
                    calibrate_method=quantization.CalibrationMethod[self.method],
                    calibration_cache_path=ranges,
                    extra_options={"TensorQuantOverrides": overrides},
                )
        except FoldvizError:
            raise
        except Exception as error:  # its errors have no common base
            raise FoldvizError(f"ONNX Runtime's quantiser failed on {self.network.name}: {error!r}") from error
        origin = self.network.source
        return replace(
            formats.load(onnx.load(target)),
            source=Source("onnx", origin.paths, example_shapes=origin.example_shapes),
            read_from=self.network.read_from,
            inexact=self.network.inexact,
        )


class _Reader:
    def __init__(self, batches: Sequence[Feeds]) -> None:
        self._rest = track(batches, "Calibrating", len(batches))

    def get_next(self) -> Feeds | None:
        return next(self._rest, None)


def _exported(network: Graph) -> onnx.ModelProto:
    opset = min(max(network.opset, OPSET), OPSETS[-1])
    model = (network if opset == network.opset else at_opset(network, opset)).to_onnx()
    del model.graph.value_info[:]
    if model.ir_version < 4:  # there, every weight is listed as an input
        del model.graph.input[len(network.inputs) :]
    model.ir_version = min(max(model.ir_version, 7), NEWEST_IR)
    return model


def _needing_one_scale(network: Graph) -> Iterator[str]:
    """The weights for which the quantiser cannot line up a scale per channel with the bias."""
    for node in network.nodes:
        if not (weight := network.weights.get(node.operand(1))):
            continue
        grouped = node.is_op("ConvTranspose") and node.attrs.get("group", 1) > 1
        bias = network.weights.get(node.operand(2)) if node.is_op("Gemm") else None
        if grouped or (bias and bias.shape != (weight.shape[not node.attrs.get("transB")],)):
            yield node.inputs[1]


@contextmanager
def _without_warnings() -> Iterator[None]:
    """The quantiser advises on its own preprocessing, through the root logger."""

    def keep(record: logging.LogRecord) -> bool:
        return "onnxruntime" not in record.pathname

    root, handler = logging.getLogger(), logging.NullHandler()  # with no handler, it would set one up for good
    root.addFilter(keep)
    root.addHandler(handler)
    try:
        with np.errstate(all="ignore"):  # it also works out a scale for a mask of -inf that stays in float
            yield
    finally:
        root.removeFilter(keep)
        root.removeHandler(handler)
