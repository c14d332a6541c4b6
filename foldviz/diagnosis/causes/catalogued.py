"""A mistake of the catalogue that reproduces a block's results, or the factors in its weights."""

import math
from typing import Self, cast

from foldviz.diagnosis.faults import Errors, Fault, Observation, Words, error_change, joined
from foldviz.diagnosis.hypotheses import Hypothesis
from foldviz.drift import Block
from foldviz.mistakes import CATALOGUE
from foldviz.mistakes.patch import Patch
from foldviz.text import counted


class Catalogued(Observation):
    @classmethod
    def of(cls, hypothesis: Hypothesis, block: Block, errors: Errors | None) -> Self:
        mistake, site, _ = hypothesis
        return cls(mistake.cause, block, mistake.nodes(block.models.original.block_index, site), errors, hypothesis)

    @property
    def is_measured(self) -> bool:
        return self.errors is not None

    def describe(self, fault: Fault) -> Words:
        mistake, alike = CATALOGUE[self.cause], [seen for seen in fault.observations if isinstance(seen, Catalogued)]
        worst = cast(Catalogued, fault.worst)
        small = sum(not seen.is_measured for seen in alike)
        unmeasured = f"In {counted(small, 'block')} it is too faint to measure." if small else ""
        explanation = fault.located(mistake.explanation, worst.values())
        return Words(explanation, joined(worst.evidence(), unmeasured), mistake.fix)

    def values(self) -> str:
        """The values that were fitted or measured, beside the original's own."""
        if self.hypothesis is None:
            return ""
        mistake, site, parameters = self.hypothesis
        return mistake.sentence(Patch(self.block.models.original.block_index), site, parameters)

    def evidence(self) -> str:
        before, _ = self.errors or (0, 0)
        made = f"Making this mistake in the original's '{self.block.name}' reproduces the converted block"
        own = self.block.own_error
        apart = f"With any clipping and other faults, the block's own error is {own:.1e}."
        same = f"{own:.1e}" == f"{before:.1e}" or not math.isfinite(own)
        subject = "its own error" if same else "their difference"
        return joined(f"{made}: {subject} {error_change(self.errors)}.", "" if same else apart)


class InWeights(Catalogued):
    def evidence(self) -> str:
        before, after = self.errors or (0, 0)
        return (
            f"The weights of {self.name} are up to {before:.1e} from the exact fold, and within {after:.1e} of a fold "
            "with this mistake."
        )
