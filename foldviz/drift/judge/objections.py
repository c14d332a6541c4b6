"""What is wrong or unknown about a converted graph, beyond its blocks."""

from collections.abc import Iterator

from foldviz.drift.judge.outcomes import Objection, Outcome
from foldviz.drift.judge.outputs import collapsed_outputs
from foldviz.drift.measuring.model_pair import ModelPair
from foldviz.text import listed


def graph_objections(models: ModelPair) -> Iterator[Objection]:
    (missing, extra), producers = models.matching.unpaired_outputs(), models.original.network.producers
    for name in missing:
        remedy = "Export it with all its outputs, or pin the pair with pairs=."
        nodes = (producers[name],) if name in producers else ()
        yield Objection(Outcome.DIFFERENT, f"the converted network lacks the output {name!r}", remedy, nodes)
    if failure := models.batching.failure:
        reason = f"the converted network fails on a batch that the original takes ({failure.rstrip('.')})"
        remedy = "Look for a Reshape with a fixed batch size, and export with an open one or declare the fixed one."
        yield Objection(Outcome.DIFFERENT, reason, remedy)
    collapsed = models.delivered and any(collapsed_outputs(models))
    if collapsed and (error := models.output_error()) <= models.number_type.collapse_limit:
        reason = (
            "ONNX Runtime's integer kernels ruin the outputs on this processor, where the operators as ONNX "
            f"defines them give an error of {error:.1e}"
        )
        remedy = "On x86 without VNNI, sums of uint8 times int8 saturate. Quantise the activations to int8."
        yield Objection(Outcome.DIFFERENT, reason, remedy)
    if extra:
        reason = f"the converted network's output {listed(map(repr, extra))} has no partner in the original"
        remedy = "Remove it, or pin it to the original's tensor with pairs= (--pair)."
        yield Objection(Outcome.CANNOT_TELL, reason, remedy)
