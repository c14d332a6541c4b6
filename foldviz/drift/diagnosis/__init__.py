"""Naming the cause of each suspect block's error, and putting it right.

trial, search        planting the catalogue's mistakes in the original's block until one reproduces the converted block
rivals               plain changes of scale, which a cause has to beat
shared_quantisers    one scale for values of very different sizes
ranges, grids        what number types do: clipping, overflow, and rounding that nothing declares
inquiry              from blocks to faults, one for each cause
narrowing            where in its block a fault of unknown cause lies
differences, wording what to tell the user
mending              the converted network with its faults put right
"""

from foldviz.drift.diagnosis.finding import Finding, Findings
from foldviz.drift.diagnosis.findings import diagnose, repair

__all__ = ["Finding", "Findings", "diagnose", "repair"]
