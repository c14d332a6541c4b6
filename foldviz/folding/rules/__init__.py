"""The kinds of step, one per file. To add one, write its file and list it here."""

from foldviz.folding.rules.activation import ACTIVATION
from foldviz.folding.rules.backward import BACKWARD
from foldviz.folding.rules.branches import BRANCHES
from foldviz.folding.rules.copy import COPY
from foldviz.folding.rules.equalize import EQUALIZE
from foldviz.folding.rules.forced import FORCED
from foldviz.folding.rules.forward import FORWARD
from foldviz.folding.rules.merge import MERGE
from foldviz.folding.rules.norm import NORM
from foldviz.folding.rules.pad import PAD
from foldviz.folding.rules.saturate import SATURATE
from foldviz.folding.rules.scale import SCALE
from foldviz.folding.rules.what_if import WHAT_IF
from foldviz.folding.steps import Stage

# At each node, the rules are tried in this order.
KINDS = {
    kind.name: kind
    for kind in (
        *(BACKWARD, FORWARD, MERGE, BRANCHES, PAD, ACTIVATION),
        *(COPY, SCALE, NORM),
        *(EQUALIZE, SATURATE),
        *(FORCED, WHAT_IF),
    )
}
DEFAULT_KINDS = tuple(name for name, kind in KINDS.items() if kind.stage < Stage.OPT_IN)
EXACT_KINDS = tuple(name for name, kind in KINDS.items() if kind.stage < Stage.INEXACT and kind.rule)
