"""ONNX's reference implementation, with the two operators that it gets wrong replaced."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops.op_conv_transpose import ConvTranspose as UngroupedConvTranspose

from foldviz.errors import CannotRun
from foldviz.graph import Array


class BatchNormalization(OpRun):
    """The reference mixes the batch's own statistics in at opsets 9 to 13."""

    op_domain = ""

    def _run(self, x: Array, *parameters: Array, epsilon: float = 1e-5, **attrs: Any) -> tuple[Array, ...]:
        if attrs.get("training_mode") or len(self.onnx_node.output) > 1:
            raise NotImplementedError("a BatchNorm in training mode")
        gamma, beta, mean, variance = (p.reshape(p.shape + (1,) * (x.ndim - 1 - p.ndim)) for p in parameters)
        return (((x - mean) / np.sqrt(variance.astype(np.float64) + epsilon) * gamma + beta).astype(x.dtype),)


class ConvTranspose(UngroupedConvTranspose):
    """The reference fails on groups, so run each group alone."""

    op_domain = ""

    def _run(self, x: Array, weight: Array, bias: Array | None = None, **attrs: Any) -> tuple[Array]:  # type: ignore[override]
        groups = attrs["group"] or 1
        biases = [None] * groups if bias is None else np.split(bias, groups)
        run: Callable[..., tuple[Array]] = super()._run
        parts = zip(np.split(x, groups, axis=1), np.split(weight, groups), biases, strict=True)
        return (np.concatenate([run(*part, **attrs | {"group": 1})[0] for part in parts], axis=1),)


def reference_runner(model: onnx.ModelProto, name: str, refusal: str) -> Callable[[dict[str, Array]], Sequence[Any]]:
    """`refusal` is why ONNX Runtime would not run the model."""
    try:
        evaluator = ReferenceEvaluator(model, new_ops=[BatchNormalization, ConvTranspose])
    except Exception as error:  # the reference reports a missing operator with any type of error
        raise CannotRun(f"Neither ONNX Runtime nor onnx.reference can run {name}: {refusal}") from error

    def run(feeds: dict[str, Array]) -> Sequence[Any]:
        with np.errstate(all="ignore"):
            return list(evaluator.run(None, feeds))

    return run
