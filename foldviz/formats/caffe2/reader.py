"""Reading a predict net and an init net into a `Graph`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from foldviz.errors import BadFile, BadGraph
from foldviz.formats.caffe2 import binary, fills, text
from foldviz.formats.caffe2 import inputs as net_inputs
from foldviz.formats.caffe2.netdef import Net, inline_scopes, walk
from foldviz.formats.caffe2.workspace import Workspace
from foldviz.formats.interface import EXPORT_AGAIN, Inputs, Role, head_of
from foldviz.formats.lowering import LayoutBuilder, Value
from foldviz.graph import Graph, Placeholder, Source, Tensor
from foldviz.text import counted, listed

_COPIES = ("Copy", "Alias", "CopyCPUToGPU", "CopyFromCPUInput")
_INITIALISERS = (*_COPIES, "FloatToHalf", "HalfToFloat", "Cast")


def role(path: Path, head: bytes) -> Role | None:
    """Both files are NetDefs. An init net fills blobs, and does little else."""
    if not (is_binary := binary.recognises(head)) and not text.recognises(head):
        return None
    has_fills = False
    for kind, has_inputs in binary.kinds(path) if is_binary else text.kinds(path):
        has_fills |= kind.endswith("Fill")
        if has_inputs and not kind.endswith("Fill") and kind not in _INITIALISERS:
            return "definition"
    return "weights" if has_fills else "definition"


def read(definition: Path, weights: Path | None, inputs: Inputs) -> Graph:
    net = _parse(definition)
    steps = inline_scopes(net.ops)
    ops = [op for step in steps for op in step]
    written = {name for op in walk(ops) for name in op.outputs}
    filled = _initialised(weights) if weights else None
    readers = net_inputs.first_readers(ops, {*inputs, *(net.inputs if weights else ())})
    given = {name: port for name, port in inputs.items() if name in readers or name not in net.inputs}
    ports = net_inputs.find(ops, readers, filled, given)
    needed = readers.keys() - {port.name for port, _ in ports}
    lacking = [x for x in readers if x in needed and net_inputs.is_weight(readers[x]) and not (filled or {}).get(x)]
    if weights and lacking:
        problem = f"it does not fill {counted(len(lacking), 'weight')} of {definition.name}: {listed(lacking)}."
        raise BadFile(weights, f"{problem} Give the init net that was exported with this predict net.")

    builder = LayoutBuilder(net.name or definition.stem)
    workspace = Workspace(builder, ops, net.outputs, () if weights else needed)
    workspace.blobs.update((name, Value(name, tensor)) for name, tensor in (filled or {}).items() if tensor)
    for port, _ in ports:
        workspace.blobs[port.name] = Value(builder.input(port.name, port.shape, port.dtype or "float32"))
    for index, step in enumerate(steps):
        with _errors_located(definition, index):
            for op in step:
                workspace.run(op)

    if unshaped := [port.name for port, known in ports if not known]:
        builder.note(
            f"Caffe2 does not record the shape of {listed(map(repr, unshaped))}, so its sizes are left open. "
            f"Pass it as inputs={{{unshaped[0]!r}: shape}} to see them, and to run on generated data."
        )
    random = [name for name, tensor in builder.weights.items() if isinstance(tensor, Placeholder)]
    if needed and not weights:
        builder.note("Only the init net says how many channels a layer has. Without it, each is shown with 1.")
    elif random:
        builder.note(f"The init net fills {listed(random)} at random, so this is a definition with no trained weights.")
    if unused := [name for name in filled or () if name not in readers and name not in written]:
        builder.note(f"The predict net does not read {counted(len(unused), 'blob')} of the init net: {listed(unused)}.")
    paths = (definition, weights) if weights else (definition,)
    source = Source("caffe2", paths, has_weights=not random and bool(weights or not needed))
    return builder.finish(workspace.blobs, _outputs(net, workspace, written), source)


def _outputs(net: Net, workspace: Workspace, written: set[str]) -> dict[str, Value]:
    """Those declared, or else whatever nothing reads. Exporters also declare results such as Dropout's mask."""
    if unwritten := [name for name in net.outputs if name not in written and name not in workspace.blobs]:
        raise BadGraph(f"nothing writes the output {unwritten[0]!r}. {EXPORT_AGAIN}")
    names = [name for name in net.outputs if name in written and name in workspace.blobs] or workspace.unread
    return {name: workspace.blobs[name] for name in names}


def _initialised(path: Path) -> dict[str, Tensor | None]:
    """What the init net leaves in each blob. None stands for what is no plain tensor, such as a database reader."""
    blobs: dict[str, Tensor | None] = {}
    for index, op in enumerate(_parse(path).ops):
        with _errors_located(path, index):
            if twice := [name for name in op.outputs if name in blobs and name not in op.inputs]:
                raise BadGraph(
                    f"the parameter {twice[0]!r} is initialised twice, so which value is meant is unclear. "
                    "Give the two layers different names, or build the second with init_params=False to share it."
                )
            copied = blobs.get(op.inputs[0]) if op.kind in _COPIES and op.inputs else None
            blobs.update(dict.fromkeys(op.outputs, fills.filled(op) if fills.is_fill(op) else copied))
    return blobs


def _is_text(path: Path) -> bool:
    return not binary.recognises(head := head_of(path)) and text.recognises(head)


def _parse(path: Path) -> Net:
    try:
        return text.parse(path) if _is_text(path) else binary.parse(path)
    except BadGraph as error:
        raise BadFile(path, str(error)) from error


@contextmanager
def _errors_located(path: Path, index: int) -> Iterator[None]:
    """Name this file in an error and, for a text file, the line of this operator."""
    try:
        yield
    except BadGraph as error:
        raise BadFile(path, str(error), text.line_of(path, index) if _is_text(path) else None) from error
