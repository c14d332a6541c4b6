"""What the readers of TFLite, ncnn, OpenVINO and MNN share, on top of the lowering kit.

`program` lowers a list of operators and notes which tensors the runtime can give, `builder` stores float16 and
quantised values, and `layers` has the layers that these formats have in common.
"""

from foldviz.formats.deployed.builder import DeployedBuilder, Grid
from foldviz.formats.deployed.program import Declared, Operator, OperatorContext, ProgramReader

__all__ = ["Declared", "DeployedBuilder", "Grid", "Operator", "OperatorContext", "ProgramReader"]
