"""Reading a PIR program: the .json file of Paddle 3."""

import json
import math
from collections import Counter
from pathlib import Path
from typing import Any

from foldviz.errors import BadFile
from foldviz.formats.interface import EXPORT_AGAIN
from foldviz.formats.lowering.errors import MALFORMED
from foldviz.formats.paddle.program import BOOKKEEPING, PaddleOp, Program, Variable
from foldviz.graph.names import Names
from foldviz.limits import MAX_NODES, MAX_TEXT_BYTES, require_within

_DTYPES = {"bool": "bool", "ui8": "uint8", "i8": "int8", "i16": "int16", "i32": "int32", "i64": "int64"}
_DTYPES |= {"f16": "float16", "f32": "float32", "f64": "float64"}
_NOT_FINITE = {"NaN": math.nan, "INF": math.inf, "-INF": -math.inf}  # JSON has no such numbers


def parse(path: Path) -> Program:
    require_within("The size of the program in bytes", path.stat().st_size, MAX_TEXT_BYTES)
    try:
        document = json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        problem = f"this Paddle program is cut short or damaged at column {error.colno:,} ({error.msg}). {EXPORT_AGAIN}"
        raise BadFile(path, problem, error.lineno) from error
    except (ValueError, RecursionError) as error:
        raise BadFile(path, f"this Paddle program is damaged or nested too deeply ({error}). {EXPORT_AGAIN}") from error
    reader, where = _Parser(), "its list of operators"
    try:
        ops = document["program"]["regions"][0]["blocks"][0]["ops"]
        require_within("The number of operators", len(ops), MAX_NODES)
        for index, op in enumerate(ops):
            where = f"operator {index + 1:,}"
            reader.take(op)
    except (*MALFORMED, RecursionError) as error:
        raise BadFile(path, f"{where} is not as Paddle writes it ({error}). {EXPORT_AGAIN}") from error
    reader.program.parameters.sort()
    return reader.program


class _Parser:
    """PIR numbers its values. They are named here as ProgramDesc would: `conv2d_3.tmp_0`."""

    def __init__(self) -> None:
        self.program = Program(is_pir=True)
        self.values: dict[int, list[str]] = {0: []}  # one number can stand for a list, and 0 for nothing
        self.names = Names()
        self.counts: Counter[str] = Counter()

    def take(self, op: dict[str, Any]) -> None:
        if op["#"] == "p":
            self._parameter(op["A"][3], op["O"], is_saved=bool(op.get("OA", [1])[0]))
            return
        dialect, _, kind = op["#"].partition(".")
        attrs = {attr["N"]: _value(attr["AT"]) for attr in op.get("A", ())}
        if unset := [operand["%"] for operand in op["I"] if operand["%"] not in self.values]:
            raise ValueError(f"it reads the value {unset[0]}, which nothing ahead of it writes")
        operands = [self.values[operand["%"]] for operand in op["I"]]
        if kind == "parameter":
            self._parameter(attrs["parameter_name"], op["O"][0], is_saved=True)
        elif kind in ("data", "feed"):
            self.program.inputs.append(self._source(attrs["name"], op["O"][0]))
        elif kind in ("fetch", "shadow_output"):
            self.program.outputs[_name(attrs.get("name") or attrs["output_name"])] = operands[0][0]
            self.values.update((result["%"], operands[0]) for result in op["O"])
        elif dialect == "0" and kind == "combine":
            self.values[op["O"][0]["%"]] = [name for operand in operands for name in operand[:1]]
        elif dialect == "0" and kind in ("split", "slice"):
            parts = operands[0] if kind == "split" else [operands[0][attrs["index"]]]
            self.values.update((result["%"], [part]) for result, part in zip(op["O"], parts, strict=True))
        else:
            self._operator(op, _name(kind.removesuffix("_")), [*operands, *self._captured(op)], attrs)

    def _parameter(self, name: str, result: dict[str, Any], is_saved: bool) -> None:
        if not is_saved and "dropout_state" in name:  # an rnn's scratch space
            self.values[result["%"]] = []
        elif name in self.program.variables and name not in self.program.inputs:  # a shared one can stand twice
            self.values[result["%"]] = [name]
        elif is_saved:
            self.program.parameters.append(self._source(name, result))
        else:
            self.program.ops.append(PaddleOp("unsaved parameter", name, {}, [self._source(name, result)], {}))

    def _source(self, name: str, result: dict[str, Any]) -> str:
        if _name(name) in self.names.taken:
            raise ValueError(f"the name {name!r} stands twice")
        self.values[result["%"]] = [self._declare(name, result["TT"])]
        return name

    def _declare(self, name: str, kind: dict[str, Any]) -> str:
        name = self.names.claim(name)
        if kind["#"] == "0.t_dtensor":
            dtype, sizes = kind["D"][:2]
            self.program.variables[name] = Variable.of(_DTYPES.get(dtype["#"][4:]), list(map(int, sizes)))
        return name

    def _operator(self, op: dict[str, Any], kind: str, operands: list[list[str]], attrs: dict[str, Any]) -> None:
        stem, outputs = f"{kind}_{self.counts[kind]}", list[str]()
        self.counts[kind] += 1
        for result in op["O"]:
            kinds = result["TT"]["D"] if result["TT"]["#"] == "0.t_vec" else [result["TT"]]
            names = [self._declare(f"{stem}.tmp_{len(outputs) + i}", each) for i, each in enumerate(kinds)]
            self.values[result["%"] or -1] = names
            outputs += names
        path = tuple(filter(None, attrs.get("struct_name", "").split("/")))
        options = {name: value for name, value in attrs.items() if value is not None and not BOOKKEEPING.match(name)}
        inputs: dict[str | int, list[str]] = {slot: names for slot, names in enumerate(operands) if names}
        self.program.ops.append(PaddleOp(kind, "/".join(path) or stem, inputs, outputs, options, path[:-1]))

    def _captured(self, op: dict[str, Any]) -> list[list[str]]:
        """The values from outside that the regions of an `if` or a `while` read."""
        inner, numbers = [op], []
        for each in inner:
            nested = [o for region in each.get("regions", ()) for block in region["blocks"] for o in block["ops"]]
            numbers += [operand["%"] for o in nested for operand in o.get("I", ())]
            inner += nested
        return [self.values[number] for number in dict.fromkeys(numbers) if number in self.values]


def _name(name: Any) -> str:
    if not isinstance(name, str) or not name.encode():  # encoding refuses half a surrogate pair
        raise ValueError(f"{name!r} is no name")
    return name


def _value(attribute: dict[str, Any]) -> Any:
    if "VD" in attribute:
        return _NOT_FINITE[attribute["VD"]]
    value = attribute.get("D")
    if attribute["#"] == "1.a_scalar":  # its number type, then its value
        return value and value[1]
    return [_value(item) for item in value or ()] if attribute["#"] == "0.a_array" else value
