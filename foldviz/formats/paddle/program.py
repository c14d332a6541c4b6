"""A Paddle program, in the one form that both generations of file are read into."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

# Attributes for Paddle's own bookkeeping and choice of kernel.
BOOKKEEPING = re.compile(
    r"op_|use_(cudnn|mkldnn|onednn|quantizer|addto)|mkldnn_|Scale_|exhaustive_search|workspace_size|with_quant_attr"
    r"|force_(fp32_output|cpu)|struct_name|place$|stop_gradient|infer_flags"
)


@dataclass(frozen=True, slots=True)
class Variable:
    """What a program declares of a tensor. An open size is None."""

    dtype: np.dtype[Any] | None
    shape: tuple[int | None, ...]

    @classmethod
    def of(cls, dtype: str | None, sizes: list[int]) -> "Variable":
        return cls(np.dtype(dtype) if dtype else None, tuple(size if size >= 0 else None for size in sizes))


@dataclass(frozen=True, slots=True)
class PaddleOp:
    """Each slot holds a list of variables. ProgramDesc names its slots, and PIR numbers them."""

    kind: str
    name: str
    inputs: dict[str | int, list[str]]
    outputs: list[str]  # the main results come first
    attrs: dict[str, Any]
    group: tuple[str, ...] = ()

    def reads(self) -> list[str]:
        return [name for slot in self.inputs.values() for name in slot]


@dataclass(frozen=True)
class Program:
    is_pir: bool
    ops: list[PaddleOp] = field(default_factory=list)
    variables: dict[str, Variable] = field(default_factory=dict)
    parameters: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    outputs: dict[str, str] = field(default_factory=dict)  # an output's name -> its variable
