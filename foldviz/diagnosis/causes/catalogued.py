"""A mistake of the catalogue that reproduces a block's results, or the factors in its weights."""

import math
from dataclasses import dataclass

from foldviz.diagnosis.faults import Fault, Observation, Words, joined
from foldviz.mistakes.mistake import CATALOGUE
from foldviz.mistakes.patch import Patch
from foldviz.text import counted


@dataclass(frozen=True, eq=False)
class Catalogued(Observation):
    @property
    def is_measured(self) -> bool:
        return self.errors is not None

    def describe(self, fault: Fault) -> Words:
        mistake, alike = CATALOGUE[self.cause], [seen for seen in fault.observations if isinstance(seen, Catalogued)]
        worst = next(seen for seen in alike if seen is fault.worst)
        small = sum(not seen.is_measured for seen in alike)
        unmeasured = f"In {counted(small, 'block')} it is too faint to measure." if small else ""
        return Words(
            fault.located(mistake.explanation, worst.values()), joined(worst.evidence(), unmeasured), mistake.fix
        )

    def values(self) -> str:
        """The values that were fitted or measured, beside the original's own."""
        if self.hypothesis is None:
            return ""
        mistake, site, parameters = self.hypothesis
        return mistake.sentence(Patch(self.block.models.original.block_index), site, parameters)

    def evidence(self) -> str:
        before, after = self.errors or (0, 0)
        change = f"falls from {before:.1e} to" if math.isfinite(before) else "is then"
        made = f"Making this mistake in the original's '{self.block.name}' reproduces the converted block"
        return f"{made}: their difference {change} {f'{after:.1e}' if after else 0}."


class InWeights(Catalogued):
    def evidence(self) -> str:
        before, after = self.errors or (0, 0)
        return (
            f"The weights of {self.name} are up to {before:.1e} from the exact fold, and within {after:.1e} of a fold "
            "with this mistake."
        )
