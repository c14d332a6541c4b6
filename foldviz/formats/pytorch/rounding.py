"""Running a module with larger rounding errors, to see how far rounding alone moves its results."""

import math
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from foldviz.runtime.sessions.torch_call import tensors_in

STEP = 2.0**-23  # of float32. It holds for float64 too, since ONNX's attributes are float32
STEPS = 16  # the least error, which covers a layer's sums in another order
# Runtimes or the export compute these to within a step of 1, however small the result.
_SATURATING = {
    *("sigmoid", "log_sigmoid_forward", "softplus", "_log_softmax", "log1p", "expm1"),
    *("elu", "celu", "gelu", "silu", "mish", "glu", "mkldnn_rnn_layer"),
}


class LargerRounding(TorchDispatchMode):  # type: ignore[misc]
    """Within it, every operator's result is moved at random by somewhat more than two runtimes differ."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def perturb(self, tensor: Any, steps: float = STEPS, absolute: float = 0) -> Any:
        """In place. Whole numbers stay, since they are exact and may become indices."""
        if tensor.is_floating_point() and (absolute or not tensor.equal(tensor.round())):
            relative = max(steps * STEP, torch.finfo(tensor.dtype).eps / 2)
            tensor.mul_(torch.normal(1, relative, tensor.shape, generator=self.generator))
            if absolute:
                tensor.add_(torch.randn(tensor.shape, generator=self.generator), alpha=absolute)
        return tensor

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = operator.overloadpacket.__name__.removesuffix("_")
        if name in ("sort", "topk"):  # equal values may come in any order
            args = (self.perturb(args[0].clone(), absolute=STEPS * STEP), *args[1:])
        result = operator(*args, **kwargs or {})
        if not operator.is_view and torch.Tag.inplace_view not in operator.tags:
            read = args[0].numel() if args and torch.is_tensor(args[0]) else 0
            for tensor in tensors_in(result):
                if tensor.numel():
                    steps = max(STEPS, math.sqrt(read / tensor.numel()))  # a longer sum is less precise
                    self.perturb(tensor, steps, _absolute_error(name, tensor))
        return result


def _absolute_error(operator: str, result: Any) -> float:
    """For the operators whose error does not shrink with the value."""
    if operator.startswith("upsample") and "nearest" not in operator:  # the positions are rounded
        return float(result.abs().max()) * int(max(result.shape[2:])) * STEP / 4
    if operator in ("_cdist_forward", "_euclidean_dist"):  # the root of a difference of squares
        return float(result.max()) * math.sqrt(STEP)
    return STEPS * STEP if operator in _SATURATING else 0
