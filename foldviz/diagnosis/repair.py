"""Repair: putting converted blocks right, with as little change as does it."""

from collections.abc import Iterable, Iterator

import onnx

from foldviz.diagnosis.block_replacement import replace_block
from foldviz.diagnosis.edits.form import CARRIERS
from foldviz.diagnosis.faults import Fault
from foldviz.diagnosis.hypotheses import patch_of
from foldviz.diagnosis.reproduction import mends_group
from foldviz.drift import Block, ModelPair, error_statistics
from foldviz.drift.matching.canonical_graph import FUSED, WEIGHT_FOLDS, CanonicalGraph
from foldviz.errors import CannotRun
from foldviz.folding import fold
from foldviz.graph import Attributes, Draft, Editor, Graph, Node, Source, Tensor
from foldviz.graph.tensor import is_float
from foldviz.mistakes.block_index import BlockIndex

Pairs = list[tuple[Node, Node]]  # a converted node, and a right one
_UNPAIRED = CARRIERS | {"Dropout"}


def repaired(models: ModelPair, faults: Iterable[Fault], others: Iterable[Fault] = ()) -> Graph:
    """The mistakes of the `others` stay as they are, even in a block that is put right."""
    twin = models.converted.network
    draft, source = Draft(Editor(twin)), twin.source
    blocks: dict[Block, None] = {}
    replaced = set()
    for fault in faults:
        replaced |= {seen.block for seen in fault.observations if seen.replaces_block}
        mended = {seen.block for seen in fault.observations if seen.repair(draft)}
        blocks |= dict.fromkeys(block for block in fault.blocks if block not in mended)
    mistakes = (seen.reproduction for fault in others for seen in fault.observations)
    kept = patch_of(models.original.block_index, filter(None, mistakes))
    for block in blocks:
        right = kept.graph(block.original)
        folded = fold(right, WEIGHT_FOLDS, target="onnx")
        alignments = _alignments(block, right, folded)
        if block in replaced or not any(_copy_values(draft, block, right, *each) for each in alignments):
            replace_block(draft, block, folded)
    if any(name not in twin.by_name or twin.by_name[name].op != node.op for name, node in draft.nodes.items()):
        # The writers of other formats edit their own layers, and cannot take new ones.
        source = Source("onnx", source.paths, source.notes, source.has_weights, source.example_shapes)
    header = onnx.ModelProto()
    header.CopyFrom(twin.header)
    del header.graph.value_info[:]  # a repaired pool changes the sizes after it
    return draft.graph(source=source, header=header).piece()


def _alignments(block: Block, unfolded: Graph, folded: Graph) -> Iterator[tuple[Graph, Pairs]]:
    """Ways to pair the converted nodes with those of a right block: one by one, or the linear layers alone."""
    side, own = block.models.converted, set(block.converted_nodes)
    if any(node.bodies for node in (*block.nodes, *own)):
        return  # a subgraph is replaced whole
    inner = (name for node in own for name in node.outputs if name != block.output.converted)
    readers = (node for name in inner for node in side.network.readers.get(name, ()) if side.on_data_path(node))
    if any(node not in own and node.outputs[0] not in side.first_copy for node in readers):
        return  # another block needs these nodes as they are
    wrong = [node for node in block.converted_nodes if node.op not in _UNPAIRED]
    for model in (folded, unfolded):
        right = [node for node in BlockIndex(model).nodes if node.op not in _UNPAIRED]
        if [node.op for node in right] == [node.op for node in wrong]:
            yield model, list(zip(wrong, right, strict=True))
    layers = ((pair.converted.node, folded.by_name[pair.original.node.name]) for pair in block.linear)
    yield folded, [(old, new) for old, new in layers if FUSED.get(old.op, old.op) == new.op]


def _copy_values(draft: Draft, block: Block, right: Graph, model: Graph, pairs: Pairs) -> bool:
    """Give converted nodes the weights and attributes of their partners, if they then compute `right`."""
    editor, attempt = Editor(model), Draft(draft.editor)
    for old, new in pairs:
        attempt.put(_with_values(attempt, old, block.models.converted, new, editor))
    try:
        wanted = block.reference() if right is block.original else block.run(right, block.original_feeds())
        results = block.run_converted(attempt.graph(block.converted))
        enough = bool(pairs) and error_statistics(wanted, results).overall <= block.limit
        if enough and (group := block.wrong_group):
            enough = mends_group(block, group, results)
    except CannotRun:
        return False
    for old, new in pairs if enough else ():
        draft.put(_with_values(draft, old, block.models.converted, new, editor))
    return enough


def _with_values(draft: Draft, old: Node, side: CanonicalGraph, new: Node, editor: Editor) -> Node:
    fused = [proto for proto in old.attrs.protos if proto.name.startswith("activation")]
    node = old.replaced(attrs=Attributes([*new.attrs.protos, *fused]))
    if not any(map(editor.constant, new.inputs)):
        return node
    data = iter(side.data_operands(old))
    dtypes = [tensor.dtype for name in old.inputs if (tensor := side.constant(name)) and is_float(tensor.dtype)]
    inputs: list[str] = []
    for slot, name in enumerate(new.inputs):
        if tensor := editor.constant(name):
            dtype = dtypes[0] if dtypes and is_float(tensor.dtype) else tensor.dtype
            inputs.append(draft.new_weight(f"{old.name}.{slot}", Tensor(tensor.stored, dtype, tensor.factors)))
        elif name in editor.overridable:
            inputs.append(old.operand(slot))
        else:
            inputs.append(name and next(data, ""))
    return node.replaced(inputs=tuple(inputs))
