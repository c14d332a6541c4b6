"""A Caffe2 operator as a lowering sees it."""

from collections.abc import Callable, Sequence
from typing import Self

from foldviz.formats.caffe2.netdef import Caffe2Op
from foldviz.formats.lowering import Context, LayoutBuilder, Lowering, LoweringTable, Value
from foldviz.formats.lowering.errors import require_known

StandIn = Callable[[str, tuple[int, ...]], Value]
# These choose among kernels that compute the same.
TUNING = frozenset(
    {
        *("use_cudnn", "exhaustive_search", "cudnn_exhaustive_search", "ws_nbytes_limit", "shared_buffer", "algo"),
        *("convolution_transform_strategy", "deterministic", "cudnn_state", "enable_tensor_core", "engine"),
        *("force_algo", "force_algo_fwd", "force_algo_dgrad", "force_algo_wgrad", "use_gpu_engine", "training_mode"),
    }
)
_ENGINES = {"", "DEFAULT", "CUDNN", "MIOPEN", "NNPACK", "EIGEN", "MKLDNN", "DEPTHWISE_3x3", "BLOCK", "NATIVE"}


class Caffe2Context(Context):
    """Without an init net, a weight among the `operands` is None until `weight` gives it a stand-in."""

    def __init__(
        self, builder: LayoutBuilder, op: Caffe2Op, operands: Sequence[Value | None], stand_in: StandIn | None
    ) -> None:
        super().__init__(builder, op.kind, list(filter(None, operands)), op.args)
        self.op, self.operands, self.stand_in = op, operands, stand_in

    def prepare(self, lowering: Lowering[Self]) -> None:
        """brew puts `order` and `is_test` on any type. An engine such as DNNLOWP computes in 8 bits."""
        require_known("argument", self.attrs.keys() - TUNING - {"order", "is_test"}, lowering.options)
        require_known("engine", self.op.engine.split(","), _ENGINES)

    @property
    def values(self) -> list[Value]:
        return [self.weight(slot, ()) for slot in range(len(self.operands))]

    @property
    def input(self) -> Value:
        return self.weight(0, ())

    @property
    def channels_last(self) -> bool:
        return bool(self.attr("order", "NCHW").upper() == "NHWC")

    def weight(self, slot: int, guess: Sequence[int | None]) -> Value:
        """A predict net states no channel counts, so a stand-in has 1 wherever `guess` is open."""
        if (value := self.operands[slot]) is not None:
            return value
        assert self.stand_in is not None
        return self.stand_in(self.op.inputs[slot], tuple(size or 1 for size in guess))

    def vectors(self) -> list[Value]:
        """All operands but the first, each with one number per channel."""
        return [self.weight(i, [self.channels]) for i in range(1, len(self.operands))]


LOWERINGS = LoweringTable[Caffe2Context]()
lowers = LOWERINGS.register
