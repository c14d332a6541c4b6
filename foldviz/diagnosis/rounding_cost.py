"""What a float16 or int8 twin's rounding costs, tensor by tensor, and what would lower it."""

from collections.abc import Sequence
from typing import Any

from foldviz.drift import ModelPair
from foldviz.drift.measuring.statistics import error_statistics
from foldviz.folding import fold
from foldviz.graph import Editor, Tensor
from foldviz.progress import one_bar
from foldviz.quantizing.calibration import draw_batches, held_out, leading
from foldviz.quantizing.remedies import Remedies, try_remedies
from foldviz.quantizing.sensitivity import COLUMNS, Sensitivity, sensitivities
from foldviz.quantizing.staged_run import affordable
from foldviz.runtime.data.feeds import Feeds, rows_in
from foldviz.runtime.tolerances import INT8
from foldviz.saving import SourceFile
from foldviz.table import Table
from foldviz.text import counted, percent

SENSITIVITY_SAMPLES, REMEDY_SAMPLES = 4, 128


def sensitivity(models: ModelPair) -> Table[Sensitivity]:
    if not models.number_type.is_coarse:
        return Table([], COLUMNS, f"Nothing is rounded more coarsely than {models.number_type.name}.")
    twin, original = models.converted.network, models.original.network
    editors = Editor(fold(original, target="onnx")), Editor(original)
    exact: dict[str, list[Tensor]] = {}
    for pair in models.linear.values():
        layers = ((editor, editor.nodes.get(pair.original.node.name)) for editor in editors)
        weights = (editor.constant(node.operand(1)) for editor, node in layers if node)
        exact[pair.converted.node.name] = [weight for weight in weights if weight]
    batches = affordable(twin, leading(models.twins.feeds, SENSITIVITY_SAMPLES))
    data = counted(sum(map(rows_in, batches)), "sample")
    return Table(sensitivities(twin, batches, exact), COLUMNS, f"The output error with only this rounded, on {data}:")


def in_original(rows: Sequence[Sensitivity], models: ModelPair) -> list[Sensitivity]:
    """Each row with the original's name for its layer. One whose layer has no partner is left out."""
    found = []
    for row in rows:
        node = models.converted.network.by_label.get(row.layer)
        stage = models.converted.stage_of.get(node.outputs[0]) if node else None
        if stage and (partner := models.matching.partner.get(stage)) and partner.head:
            own = models.original.network.by_label.get(row.layer)  # an activation has no partner, but may keep its name
            same = own and models.original.stage_of.get(own.outputs[0]) is partner
            found.append(row if same else row._replace(layer=partner.head.label))
    return found


def best_advice(tried: Remedies) -> str:
    if not tried:
        return tried.caption
    return f"{tried[0].advice} That was tried, and leaves an output error of {percent(tried[0].error)}."


@one_bar()
def remedies(models: ModelPair, inputs: Any, kept: Sequence[Feeds], files: frozenset[SourceFile]) -> Remedies:
    """`inputs` are those of the comparison, or None if they cannot be read again; the `kept` batches then serve."""
    if models.number_type is not INT8 or not models.twin.can_run:
        return Remedies()
    if models.generated:
        return Remedies(caption="Remedies need real inputs to calibrate on.")
    original, batching = models.original.source, models.batching
    batches = kept if inputs is None else draw_batches(models.originals.backend.graph, inputs, batching.rows)
    fitted, tried = held_out(leading(batches, REMEDY_SAMPLES))
    pair = models.on(tried)
    pair.originals.compute(end.original for end in models.outputs)
    pair.twins.compute(end.converted for end in models.outputs)
    sides = ((pair.originals[end.original], map(end.to_original, pair.twins[end.converted])) for end in models.outputs)
    error = max(error_statistics(right, list(results)).overall for right, results in sides)
    return try_remedies(original, models.converted.network, error, fitted, tried).protecting(files)
