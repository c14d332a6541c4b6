"""The table of lowerings, and an operator as a lowering sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from foldviz.formats import layers
from foldviz.formats.caffe2.netdef import Op
from foldviz.formats.dataflow import Flow, Value
from foldviz.formats.lowering import Unsupported
from foldviz.text import listed


@dataclass(frozen=True, slots=True)
class Call:
    """An operator with its operands. Without an init net, a weight is None until `weight` gives it a stand-in."""

    op: Op
    operands: Sequence[Value | None]
    stand_in: Callable[[str, tuple[int, ...]], Value] | None

    @property
    def values(self) -> list[Value]:
        return [self.weight(slot, ()) for slot in range(len(self.operands))]

    @property
    def x(self) -> Value:
        return self.weight(0, ())

    @property
    def last(self) -> bool:
        return bool(self.arg("order", "NCHW").upper() == "NHWC")

    def arg(self, name: str, default: Any = None) -> Any:
        if (value := self.op.args.get(name, default)) is None:
            raise ValueError(f"it lacks the argument {name}")
        return value

    def weight(self, slot: int, guess: Sequence[int | None]) -> Value:
        """A predict net states no channel counts, so a stand-in has 1 wherever `guess` is open."""
        if (value := self.operands[slot]) is not None:
            return value
        assert self.stand_in is not None
        return self.stand_in(self.op.inputs[slot], tuple(size or 1 for size in guess))

    def vectors(self, flow: Flow) -> list[Value]:
        """All operands but the first, each with one number per channel."""
        return [self.weight(i, [layers.channels(flow, self.x, self.last)]) for i in range(1, len(self.operands))]


Lowering = Callable[[Flow, Call], Value | Sequence[Value]]
LOWERINGS: dict[str, Lowering] = {}
_ARGUMENTS: dict[str, frozenset[str]] = {}
# These choose among kernels that compute the same.
TUNING = frozenset(
    {
        *("use_cudnn", "exhaustive_search", "cudnn_exhaustive_search", "ws_nbytes_limit", "shared_buffer", "algo"),
        *("convolution_transform_strategy", "deterministic", "cudnn_state", "enable_tensor_core", "engine"),
        *("force_algo", "force_algo_fwd", "force_algo_dgrad", "force_algo_wgrad", "use_gpu_engine", "training_mode"),
    }
)
_ENGINES = {"", "DEFAULT", "CUDNN", "MIOPEN", "NNPACK", "EIGEN", "MKLDNN", "DEPTHWISE_3x3", "BLOCK", "NATIVE"}


def lowers(kinds: str, arguments: str = "") -> Callable[[Lowering], Lowering]:
    """`arguments` are those that it computes, or that do not matter. brew puts `order` and `is_test` on any type."""

    def register(function: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(kinds.split(), function))
        _ARGUMENTS.update(dict.fromkeys(kinds.split(), TUNING | {"order", "is_test", *arguments.split()}))
        return function

    return register


def require_understood(op: Op) -> None:
    """An engine such as DNNLOWP computes in 8 bits, and each engine reads arguments of its own."""
    if op.kind not in LOWERINGS:
        raise Unsupported("")
    if unknown := op.args.keys() - _ARGUMENTS[op.kind]:
        raise Unsupported(f"foldviz does not know its argument {listed(sorted(unknown))}, which may change its result")
    if not _ENGINES.issuperset(op.engine.split(",")):
        raise Unsupported(f"foldviz does not know its engine {op.engine}, which may change its result")
