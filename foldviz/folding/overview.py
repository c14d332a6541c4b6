"""What there is to fold in a network, as a table and in a sentence."""

from foldviz.folding.stepper import Stepper
from foldviz.folding.steps import Refusal, Step
from foldviz.graph import Graph
from foldviz.table import Table
from foldviz.text import counted

ALREADY_FOLDED = (
    "It has no BatchNorm, so its exporter has probably folded them already. PyTorch does that by default: "
    "pass the module itself to fv.load(module, inputs=example), or export again with "
    "torch.onnx.export(..., dynamo=False, do_constant_folding=False)."
)


def patterns(network: Graph, target: str | None = None) -> Table[Step | Refusal]:
    """What can fold, and what cannot and why."""
    return pattern_table(Stepper(network, target=target))


def pattern_table(stepper: Stepper) -> Table[Step | Refusal]:
    rows: list[Step | Refusal] = [*stepper.steps, *stepper.refusals_now]
    table = Table(rows, ("status", "kind", "pattern", "layers", "detail"), summary(stepper))
    return table.protecting(stepper.original.read_from)


def summary(stepper: Stepper) -> str:
    """One or two sentences on what there is to fold."""
    counts = f"{counted(len(stepper.steps), 'step')} to take, {len(stepper.refusals)} blocked."
    return f"{stepper.original.name}: {counts} {already_folded(stepper)}".strip()


def already_folded(stepper: Stepper) -> str:
    """Advice for a file whose exporter left nothing to fold, and nothing for any other."""
    network = stepper.original
    if network.batchnorms or network.removed or network.source.format != "onnx":
        return ""
    convolutional = any(node.is_op("Conv") for node in network.nodes)
    return ALREADY_FOLDED if convolutional and all(step.kind == "activation" for step in stepper.steps) else ""
