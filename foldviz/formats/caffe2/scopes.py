"""Inlining the workspaces that brew wraps each subnet in, so that every blob has one name throughout."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count

from foldviz.errors import BadGraph
from foldviz.formats.caffe2.netdef import Caffe2Op, walk
from foldviz.formats.interface import EXPORT_AGAIN
from foldviz.formats.lowering.errors import MALFORMED


def inline_scopes(ops: Sequence[Caffe2Op]) -> list[list[Caffe2Op]]:
    """What stands for each of these operators once Do and CreateScope are gone."""
    workspaces = {name for op in walk(ops) if op.kind == "CreateScope" for name in op.outputs}
    numbers = count()

    def inline(op: Caffe2Op, outer: Callable[[str], str]) -> Iterator[Caffe2Op]:
        if op.kind == "Do":
            bound, suffix = _bindings(op, outer), f"#{next(numbers)}"  # an unbound blob is local
            for inner in op.subnets().get("net", ()):
                yield from inline(inner, lambda name: bound.get(name, name + suffix))
        elif op.kind != "CreateScope":
            inputs, outputs = (tuple(outer(x) for x in ends if x not in workspaces) for ends in (op.inputs, op.outputs))
            subnets = {k: tuple(x for each in net for x in inline(each, outer)) for k, net in op.subnets().items()}
            name = op.name if op.name not in workspaces else op.kind
            yield replace(op, name=name, inputs=inputs, outputs=outputs, args=op.args | subnets)

    return [list(inline(op, str)) for op in ops]


def _bindings(op: Caffe2Op, outer: Callable[[str], str]) -> dict[str, str]:
    """The last input and the last output are the workspace itself."""
    blobs = (*op.inputs[:-1], *op.outputs[:-1])
    try:
        pairs = zip(op.args.get("inner_blobs", ()), op.args.get("outer_blobs_idx", ()), strict=True)
        return {inner: outer(blobs[index]) for inner, index in pairs}
    except MALFORMED as error:
        raise BadGraph(f"Do '{op.name}' binds blobs that it does not have. {EXPORT_AGAIN}") from error
