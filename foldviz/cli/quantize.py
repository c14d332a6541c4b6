"""`foldviz quantize`: equalise and quantise a model, and write it."""

from argparse import Namespace
from typing import Any

from foldviz.api.network import Network
from foldviz.cli.models import data_of, load_model
from foldviz.cli.output import SUCCESS, report
from foldviz.drift.fold_check import verify
from foldviz.errors import FoldvizError
from foldviz.folding import Stepper
from foldviz.formats.saving import destination
from foldviz.quantizing.equalizing import equalize
from foldviz.quantizing.quantizer import quantize
from foldviz.runtime.data.source_files import data_files
from foldviz.saving import require_writable
from foldviz.text import counted, listed, percent

Result = tuple[Network, dict[str, Any], list[str]]  # with the facts for a program, and the paragraphs for a person


def run(arguments: Namespace) -> int:
    if destination(arguments.output)[0] != "onnx":
        raise FoldvizError("Only ONNX can store the result, so the output has to be an .onnx file.")
    network, data = load_model(arguments, arguments.model, arguments.weights), data_of(arguments)
    if data is None and not arguments.equalize_only:
        raise FoldvizError("Quantising needs real inputs to calibrate on. Name about 100 samples with --inputs.")
    sources = network.read_from | data_files(data)
    require_writable(arguments.output, overwrite=arguments.force, sources=sources, models=[arguments.output])
    result, facts, paragraphs = (_equalized if arguments.equalize_only else _quantized)(network, data, arguments)
    written = result.save(arguments.output, overwrite=arguments.force)
    report(arguments, {**facts, "written": written}, *paragraphs, f"Wrote {listed(map(str, written))}")
    return SUCCESS


def _equalized(network: Network, data: Any, arguments: Namespace) -> Result:
    stepper = Stepper(network, target="onnx")
    result = equalize(stepper, data, not arguments.per_tensor)
    if not (check := verify(network, result, data)).passed:
        raise FoldvizError(f"The equalised network failed its check, so nothing was written. {check.text}")
    groups = sum(step.kind == "equalize" for step in stepper.taken)
    done = f"{network.name}: folded, and {counted(groups, 'group')} of layers equalised."
    return result, {"steps": [step.title for step in stepper.taken]}, [done, f"Checked: {check.text}"]


def _quantized(network: Network, data: Any, arguments: Namespace) -> Result:
    result, error, plain, excluded, samples = quantize(network, data, not arguments.per_tensor, arguments.max_error)
    facts = {"output_error": error, "onnxruntime_error": plain, "samples": samples, "nodes_to_exclude": excluded}
    paragraphs = [
        f"{network.name}: the 8-bit outputs differ by {percent(error)} (relative L2) on {counted(samples, 'sample')}. "
        f"Without equalising and refitting, they differ by {percent(plain)}.",
        f"Left in float: nodes_to_exclude={excluded}" if excluded else "",
    ]
    return Network.of(result), facts, paragraphs
