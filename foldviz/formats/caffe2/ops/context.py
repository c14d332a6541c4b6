"""A Caffe2 operator as a lowering sees it."""

from collections.abc import Mapping, Sequence
from typing import Self

from foldviz.formats.caffe2.netdef import Caffe2Op
from foldviz.formats.lowering import Context, LayoutBuilder, Lowering, LoweringTable, Value
from foldviz.formats.lowering.errors import require_known, unwritten
from foldviz.formats.lowering.values import placeholder

StandIns = Mapping[str, dict[tuple[int, ...], Value]]  # for each missing weight, its stand-ins by shape
# These choose among kernels that compute the same.
TUNING = {
    *("use_cudnn", "exhaustive_search", "cudnn_exhaustive_search", "ws_nbytes_limit", "shared_buffer", "algo"),
    *("convolution_transform_strategy", "deterministic", "cudnn_state", "enable_tensor_core", "engine"),
    *("force_algo", "force_algo_fwd", "force_algo_dgrad", "force_algo_wgrad", "use_gpu_engine", "training_mode"),
}
_ENGINES = {"", "DEFAULT", "CUDNN", "MIOPEN", "NNPACK", "EIGEN", "MKLDNN", "DEPTHWISE_3x3", "BLOCK", "NATIVE"}


class Caffe2Context(Context):
    """Without an init net, a weight among the `operands` is None, and `weight` gives a stand-in for it."""

    def __init__(self, builder: LayoutBuilder, op: Caffe2Op, blobs: Mapping[str, Value], stand_ins: StandIns) -> None:
        self.op, self.operands, self.stand_ins = op, [blobs.get(name) for name in op.inputs], stand_ins
        super().__init__(builder, op.kind, list(filter(None, self.operands)), op.args)

    def prepare(self, lowering: Lowering[Self]) -> None:
        """brew puts `order` and `is_test` on any type. An engine such as DNNLOWP computes in 8 bits."""
        require_known("argument", self.attrs.keys() - TUNING - {"order", "is_test"}, lowering.options)
        require_known("engine", self.op.engine.split(","), _ENGINES)
        for name, value in zip(self.op.inputs, self.operands, strict=True):
            if value is None and name not in self.stand_ins:
                raise unwritten(self.builder.title, name)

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
        name, shape = self.op.inputs[slot], tuple(size or 1 for size in guess)
        return self.stand_ins[name].setdefault(shape, Value(name, placeholder(shape)))

    def vectors(self) -> list[Value]:
        """All operands but the first, each with one number per channel."""
        return [self.weight(i, [self.channels]) for i in range(1, len(self.operands))]


LOWERINGS = LoweringTable[Caffe2Context]()
lowers = LOWERINGS.register
