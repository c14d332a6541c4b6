"""A module that does something in a block which its export, and so the converted network, does not."""

from foldviz.diagnosis.faults import Fault, Observation, Words
from foldviz.drift import Block, error_statistics
from foldviz.errors import CannotRun
from foldviz.graph import Draft


class LostInExport(Observation):
    def describe(self, fault: Fault) -> Words:
        assert self.errors
        return Words(
            fault.located("the module computes something that PyTorch's exporter does not record."),
            f"The converted block is {self.errors[0]:.1e} from the module, and {self.errors[1]:.1e} from its trace.",
            "Look in `forward`, at this layer or just ahead of it, for work on Tensor.data, a Python number taken from "
            "a tensor, or a branch that only exporting takes. Write it with tensor operations, and export again.",
        )

    def repair(self, draft: Draft) -> bool:
        return True  # no graph computes the lost part, so the block is left as it is


def lost_in_export(block: Block) -> Observation | None:
    """If the original's own graph misses its activations, no edit of that graph can explain the block."""
    if block.models.originals.backend.runs_its_graph or not block.models.twin.can_run:
        return None
    try:
        traced = block.run(block.original, block.original_feeds())
        residual = error_statistics(traced, block.run_converted()).overall
    except CannotRun:
        return None
    if block.is_rounding(block.error_of(traced)) or not block.is_rounding(residual):
        return None
    return LostInExport("lost-in-export", block, block.nodes, (block.own_error, residual))
