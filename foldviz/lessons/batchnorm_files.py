"""One BatchNorm in the file layouts of Paddle and Caffe2, in which the embedded example does not come."""

import json
import struct
from pathlib import Path
from typing import Any

import numpy as np

from foldviz.formats.paddle.desc import MESSAGES
from foldviz.graph import Array
from foldviz.saving import PathLike, write_file

_PADDLE_FLOAT32 = 5


def write_paddle(
    folder: PathLike, gamma: Array, beta: Array, mean: Array, variance: Array, epsilon: float
) -> tuple[Path, Path]:
    """Write bn.json, a PIR program with only the fields that bear on the result, and bn.pdiparams."""
    operands = {"bn.w_1": mean, "bn.w_2": variance, "bn.w_0": gamma, "bn.b_0": beta}
    channels = len(gamma)

    def value(number: int, *shape: int) -> dict[str, Any]:
        return {"%": number, "TT": {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, shape]}}

    def op(kind: str, reads: range, result: int, **attributes: tuple[str, Any]) -> dict[str, Any]:
        attrs = [{"N": name, "AT": {"#": f"0.a_{code}", "D": x}} for name, (code, x) in attributes.items()]
        return {"#": kind, "A": attrs, "I": [{"%": n} for n in reads], "O": [value(result, -1, channels, -1, -1)]}

    ops = [
        *({"#": "p", "A": [0, 1, 1, name], "O": value(n, channels)} for n, name in enumerate(operands, 2)),
        op("1.data", range(0), 1, name=("str", "x")),
        op("1.batch_norm", range(1, 6), 6, epsilon=("f32", epsilon), is_test=("bool", True)),
        op("1.fetch", range(6, 7), 7, name=("str", "y")),
    ]
    program = {"base_code": {"magic": "pir", "version": 4}, "program": {"regions": [{"blocks": [{"ops": ops}]}]}}
    description = MESSAGES["TensorDesc"](dtype=_PADDLE_FLOAT32, dims=[channels]).SerializeToString()
    header = struct.pack("<16xi", len(description)) + description
    paths = Path(folder, "bn.json"), Path(folder, "bn.pdiparams")
    write_file(paths[0], json.dumps(program))
    write_file(paths[1], b"".join(header + np.asarray(operands[name], "<f4").tobytes() for name in sorted(operands)))
    return paths


def write_caffe2(
    folder: PathLike, gamma: Array, beta: Array, mean: Array, variance: Array, epsilon: float
) -> tuple[Path, Path]:
    """Write predict_net.pbtxt and init_net.pbtxt."""
    blobs = {"bn_s": gamma, "bn_b": beta, "bn_rm": mean, "bn_riv": variance}
    inputs = " ".join(f'input: "{name}"' for name in ("x", *blobs))
    predict = (
        f'op {{\n  type: "SpatialBN"\n  {inputs}\n  output: "y"\n'
        f'  arg {{ name: "epsilon" f: {epsilon:.7g} }}\n  arg {{ name: "is_test" i: 1 }}\n}}\n'
        'external_input: "x"\nexternal_output: "y"\n'
    )
    fills = (
        f'op {{\n  type: "GivenTensorFill"\n  output: "{name}"\n  arg {{ name: "shape" ints: {len(values)} }}\n'
        f'  arg {{ name: "values" {" ".join(f"floats: {x:.9g}" for x in values)} }}\n}}\n'
        for name, values in blobs.items()
    )
    paths = Path(folder, "predict_net.pbtxt"), Path(folder, "init_net.pbtxt")
    write_file(paths[0], predict)
    write_file(paths[1], "".join(fills))
    return paths
