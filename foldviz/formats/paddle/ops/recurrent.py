"""The LSTM of text recognisers."""

import numpy as np

from foldviz.formats.lowering import LayoutBuilder, Unsupported, Value, integers, shaping
from foldviz.formats.paddle.ops.context import PaddleContext, lowers
from foldviz.graph import Placeholder, Tensor

_GATES = [0, 3, 1, 2]  # Paddle has input, forget, cell, output; ONNX has input, output, forget, cell


@lowers(
    "rnn",
    "mode is_bidirec input_size hidden_size num_layers dropout_prob seed",
    operands="Input PreState WeightList SequenceLength DropoutState",
)
def lstm(builder: LayoutBuilder, ctx: PaddleContext) -> Value:
    """WeightList has the input and hidden weights of every layer and direction, and then their biases."""
    if ctx.attr("mode") != "LSTM" or "SequenceLength" in ctx.slots:
        raise Unsupported("foldviz implements only its LSTM mode, with no sequence lengths")
    if ctx.attr("dropout_prob", 0) and not ctx.attr("is_test", False):
        raise Unsupported("it is in training mode, where its result is random. Export the model in eval mode")
    directions, hidden = 2 if ctx.attr("is_bidirec", False) else 1, ctx.attr("hidden_size")
    stored = [value.constant for value in ctx.slots["WeightList"] if value.constant]
    if len(stored) != 4 * directions * ctx.attr("num_layers"):
        raise Unsupported("its weights are not all parameters")
    x, half = builder.tensor(ctx["Input"]), len(stored) // 2
    for first in range(0, half, 2 * directions):
        weights, biases = stored[first : first + 2 * directions], stored[half + first : half + first + 2 * directions]
        stacks = {"W": _stack(weights[::2]), "R": _stack(weights[1::2]), "B": _stack(biases, (directions, -1))}
        parameters = [builder.weight(f"{ctx.op.name}.{role}", stack) for role, stack in stacks.items()]
        rows = integers([first // 2]), integers([first // 2 + directions]), integers([0])
        states = [builder.apply("Slice", state, *rows).name for state in ctx.slots["PreState"]]
        direction = "bidirectional" if directions == 2 else "forward"
        x = builder.add("LSTM", x, *parameters, "", *states, hidden_size=hidden, direction=direction)
        x = shaping.reshape(builder, builder.add("Transpose", x, perm=[0, 2, 1, 3]), [0, 0, directions * hidden])
    return Value(x)


def _stack(tensors: list[Tensor], shape: tuple[int, ...] | None = None) -> Tensor:
    if isinstance(tensors[0], Placeholder):
        stand_in = np.broadcast_to(0, (len(tensors), *tensors[0].shape))
        return Placeholder(stand_in.reshape(shape or stand_in.shape).shape, tensors[0].dtype)
    stack = np.stack([tensor.array().reshape(4, -1)[_GATES].reshape(tensor.shape) for tensor in tensors])
    return Tensor(stack.reshape(shape or stack.shape))
