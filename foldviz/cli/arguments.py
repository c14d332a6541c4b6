"""The command line's grammar and help."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from pathlib import Path

COMMANDS = {
    "lab": (
        "Open JupyterLab on the tour and the lessons, or on a model.",
        "foldviz lab",
        "foldviz lab yolov4-tiny.cfg",
        "foldviz lab model.onnx --no-browser --port 8890    (other options go to JupyterLab)",
    ),
    "show": (
        "List what can fold, and what cannot and why. Optionally draw the graph.",
        "foldviz show model.onnx",
        "foldviz show deploy.prototxt net.caffemodel -o graph.svg",
        "foldviz show model.onnx --html steps.html",
        "foldviz show predict_net.pb --shape data=1,3,224,224 --json",
    ),
    "fold": (
        "Take every exact fold, check the result by running it, and write it.",
        "foldviz fold model.onnx -o folded.onnx",
        "foldviz fold yolov4-tiny.cfg -o folded.cfg    (writes folded.weights too)",
        "foldviz fold deploy.prototxt net.caffemodel -o folded.onnx --inputs samples.npy",
    ),
    "quantize": (
        "Equalise a model, quantise it to 8-bit QDQ, and write it.",
        "foldviz quantize model.onnx --inputs samples.npy -o int8.onnx",
        "foldviz quantize yolo.cfg --inputs photos/ --mean 0 --std 1 -o int8.onnx --per-tensor --max-error 0.05",
        "foldviz quantize model.onnx --inputs samples.npy -o equalized.onnx --equalize-only",
    ),
    "compare": (
        "Find where a converted model differs from the original, and why.\n"
        "Exits 0 if it finds no fault, 1 if they differ, 2 on an error, and 3 if it cannot tell.",
        "foldviz compare model.onnx converted.onnx",
        "foldviz compare model.onnx model.tflite --inputs samples.npy",
        "foldviz compare yolo.cfg yolo.onnx --inputs photos/ --mean 0 --std 1 --html report.html",
        "foldviz compare model.onnx broken.onnx --inputs x.npy --labels y.npy --repair repaired.onnx",
    ),
}


def parse(argv: Sequence[str] | None) -> Namespace:
    parser = ArgumentParser(
        prog="foldviz",
        description="See BatchNorm folding, find out why a converted model lost accuracy, and quantise to int8.\n"
        "Reads ONNX, Caffe, Darknet, Paddle, Caffe2, TFLite, ncnn, OpenVINO and MNN.\n"
        "Given one file of a pair, it finds the other beside it.",
        epilog=_examples([examples[0] for _, *examples in COMMANDS.values()]),
        formatter_class=RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    lab, show, fold, quantize, compare = (
        commands.add_parser(
            name,
            help=about.splitlines()[0],
            description=about,
            epilog=_examples(examples),
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        for name, (about, *examples) in COMMANDS.items()
    )
    for command in (lab, show, fold, quantize):
        optional = "?" if command is lab else None
        command.add_argument("model", type=Path, nargs=optional, metavar="MODEL", help="a model, definition or folder")
        command.add_argument("weights", type=Path, nargs="?", metavar="WEIGHTS", help="the definition's weights")

    lab.add_argument("--dir", type=Path, help="for the notebooks (foldviz-notebooks, or this folder if it has them)")

    show.add_argument("-o", "--output", type=Path, metavar="FILE", help="draw the graph as .svg, .png or .dot")
    show.add_argument("--html", type=Path, metavar="FILE", help="write a page that steps through the folds offline")
    show.add_argument("--theme", choices=("light", "dark"), default="light", help="of the drawing and the page")
    show.add_argument("--target", choices=("onnx",), help="include the folds that only ONNX can store")

    written = "an .onnx file, or for Caffe, Darknet and ncnn a .prototxt, .cfg or .param, and optionally its weights"
    fold.add_argument("-o", "--output", type=Path, nargs="+", required=True, metavar="OUT", help=written)
    fold.add_argument(
        "--kinds", nargs="+", metavar="KIND", help="of step, such as backward or copy (all but copy, scale, norm)"
    )
    fold.add_argument("--layers", nargs="+", metavar="NAME", help="fold only at these layers")
    fold.add_argument("--deploy", type=Path, metavar="PROTOTXT", help="fill this hand-written Caffe definition")
    fold.add_argument("--no-check", action="store_true", help="write without running the result first")

    quantize.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="an .onnx file")
    quantize.add_argument("--per-tensor", action="store_true", help="one scale for each weight, not for each channel")
    either = quantize.add_mutually_exclusive_group()
    either.add_argument("--max-error", type=float, metavar="E", help="keep tensors in float to reach this error")
    either.add_argument("--equalize-only", action="store_true", help="write the float network, for another quantiser")

    compare.add_argument("original", type=Path, metavar="ORIGINAL", help="a model, definition or folder")
    compare.add_argument("converted", type=Path, metavar="CONVERTED", help="the same, or recorded activations")
    compare.add_argument("--original-weights", type=Path, metavar="FILE", help="if they are not beside ORIGINAL")
    compare.add_argument("--converted-weights", type=Path, metavar="FILE", help="if they are not beside CONVERTED")
    compare.add_argument("--labels", type=Path, metavar="FILE", help="an .npy or .npz file, to measure accuracy")
    compare.add_argument("--pair", nargs=2, action="append", metavar=("A", "B"), help="pin layer A to CONVERTED's B")
    compare.add_argument("--providers", nargs="+", metavar="NAME", help="ONNX Runtime's execution providers")
    types = "of a recording: float32, tf32, float16, bfloat16 or int8"
    compare.add_argument("--number-type", metavar="TYPE", help=types)
    compare.add_argument("--scales", type=Path, metavar="FILE", help="JSON with a recording's scales and zero points")
    compare.add_argument("--strict", action="store_true", help="exit 4, not 0, if float16 or int8 has a cost")
    compare.add_argument("--no-remedies", action="store_true", help="do not try ways to quantise an int8 twin better")
    compare.add_argument("--latency", action="store_true", help="also time both networks")
    compare.add_argument("--html", type=Path, metavar="FILE", help="write a report that opens offline")
    compare.add_argument("--csv", type=Path, metavar="FILE", help="write the table of layers")
    compare.add_argument(
        "--repair", type=Path, metavar="OUT", help="write CONVERTED repaired; a device file gets advice"
    )

    for command in (lab, show, fold, quantize, compare):
        about = "an input's shape, where the file leaves it open; repeat it for each input"
        command.add_argument("--shape", type=_shape, action="append", metavar="[NAME=]1,3,224,224", help=about)
    for command in (show, fold, quantize, compare):
        command.add_argument("--force", action="store_true", help="overwrite files that exist")
        command.add_argument("--json", action="store_true", help="print JSON")
    for command in (fold, compare):
        _add_data_options(command, "seeded random values")
    _add_data_options(quantize, "required, except with --equalize-only")

    arguments, rest = parser.parse_known_args(argv)
    if rest and arguments.command == "lab":
        from foldviz.cli.lab import values_attached

        arguments, rest = parser.parse_known_args(values_attached(sys.argv[1:] if argv is None else argv))
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    arguments.jupyter, arguments.shape = rest, dict(arguments.shape) if arguments.shape else None
    return arguments


def _add_data_options(command: ArgumentParser, default: str) -> None:
    about = "Pictures become (pixels * scale - mean) / std, and need at least one option besides --inputs."
    data = command.add_argument_group("data", about)
    about = f"an .npy or .npz file, or a folder of those or of pictures ({default})"
    data.add_argument("--inputs", type=Path, metavar="PATH", help=about)
    data.add_argument("--size", type=int, nargs="+", metavar="N", help="one size, or height and width (the network's)")
    data.add_argument("--mean", type=float, nargs="+", metavar="M", help="one value, or one per channel (0)")
    data.add_argument("--std", type=float, nargs="+", metavar="S", help="one value, or one per channel (1)")
    data.add_argument("--scale", type=float, help="1 for pixels from 0 to 255 (1/255)")
    data.add_argument("--order", choices=("rgb", "bgr"), help="of the channels (rgb)")


def _examples(lines: Sequence[str]) -> str:
    return "examples:\n" + "\n".join(f"  {line}" for line in lines)


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    try:
        return name, tuple(int(size) for size in sizes.replace("x", ",").strip("()[]").split(",") if size.strip())
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is no shape. Write it as 1,3,224,224 or data=1,3,224,224.") from None
