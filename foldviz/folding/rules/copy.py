"""Fold a BatchNorm into a copy of its layer, and keep the layer for its other readers."""

from foldviz.folding.affine.absorbing import absorb
from foldviz.folding.affine.cancellation import require_no_cancelling
from foldviz.folding.affine.folds import finish, map_rule, may_be_map
from foldviz.folding.affine.integer_layers import require_safe_to_fuse
from foldviz.folding.affine.linear import LINEAR_OPS
from foldviz.folding.affine.maps import Map
from foldviz.folding.affine.worked_examples import map_formula
from foldviz.folding.step_draft import StepDraft
from foldviz.folding.steps import Kind, Stage, Step
from foldviz.graph import Layer


def _copy(draft: StepDraft, subject: Map) -> Step | None:
    editor, node = draft.editor, subject.nodes[0]
    layer = editor.producers.get(subject.source)
    if not (subject.is_batchnorm and layer and layer.is_op(*LINEAR_OPS)):
        return None
    if subject.source not in editor.exposed and len(editor.value_readers(subject.source)) < 2:
        return None
    name = f"{layer.label}_copy"
    own_layer = layer.layer and Layer(name, layer.kind, layer.layer.options)
    twin = layer.replaced(name=name, outputs=node.outputs, scope=node.scope, layer=own_layer)
    absorb(draft, draft.insert_after(node, twin), subject.affine, "output")
    require_no_cancelling(draft, subject, "output")
    require_safe_to_fuse(draft)
    return finish(draft, COPY, subject, targets=(layer,))


COPY = Kind(
    name="copy",
    stage=Stage.OPT_IN,
    starts_at=may_be_map,
    rule=map_rule(_copy),
    title=lambda step: f"Fold {step.subject_text} into a copy of {step.targets_text}",
    formula=map_formula(
        "Other readers need the layer's result as it is. They keep the layer, and this path gets a folded copy, "
        "at the cost of running the layer twice."
    ),
    meaning="fold into a copy of the layer",
    badge="copy",
    button="Fold a copy",
    colours={"light": "#a1408f", "dark": "#ec8fda"},
)
