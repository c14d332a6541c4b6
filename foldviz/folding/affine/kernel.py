"""Where the input and output channels lie in a linear layer's weight, and the arithmetic that follows from it.

For y = W·x + bias:

    a*y + b     = (a*W)·x + (a*bias + b)      a scales each output channel's weights
    W·(a*x + b) = (W*a)·x + (bias + W·b)      a scales each input channel's weights
"""

import numpy as np
from msgspec import Struct

from foldviz.graph import Array


class Kernel(Struct, frozen=True, gc=False):
    """A weight is [out, in/groups, ...] if `out_first`, as in Conv, and [in, out/groups, ...] otherwise."""

    shape: tuple[int, ...]
    out_first: bool = True
    groups: int = 1

    @property
    def outputs(self) -> int:
        return self.shape[0] if self.out_first else self.shape[1] * self.groups

    @property
    def inputs(self) -> int:
        return self.shape[1] * self.groups if self.out_first else self.shape[0]

    def per_output(self, values: Array) -> Array:
        """One value per output channel, shaped to broadcast against the weight."""
        return self._spread(values, leading=self.out_first)

    def per_input(self, values: Array) -> Array:
        """One value per input channel, shaped to broadcast against the weight."""
        return self._spread(values, leading=not self.out_first)

    def filters(self, weight: Array) -> Array:
        """The weight as [out, in/groups, taps]."""
        if self.out_first:
            return weight.reshape(*self.shape[:2], -1)
        grouped = weight.reshape(self.groups, self.shape[0] // self.groups, self.shape[1], -1)
        return grouped.swapaxes(1, 2).reshape(self.outputs, self.shape[0] // self.groups, -1)

    def response(self, weight: Array, levels: Array) -> Array:
        """W·b: what each output channel gives when each input channel holds a constant level."""
        filters = self.filters(weight)
        grouped = filters.reshape(self.groups, self.outputs // self.groups, -1)
        return np.asarray(grouped @ levels.repeat(filters.shape[2]).reshape(self.groups, -1, 1)).reshape(-1)

    def _spread(self, values: Array, leading: bool) -> Array:
        table = values.reshape(-1, 1) if leading else values.reshape(self.groups, -1)
        if not leading and self.groups > 1:
            table = table.repeat(self.shape[0] // self.groups, axis=0)
        return table.reshape(table.shape + (1,) * (len(self.shape) - 2))
