"""The jobs of each section, and the contenders that do them. Ratios are to a job's first contender.

In a contender's arguments, a name after @ is one of the benchmark's files, and OUT starts the name of a new file.
"""

import sys
from pathlib import Path
from typing import NamedTuple


class Contender(NamedTuple):
    name: str
    line: tuple[str, ...]
    is_script: bool = False  # whether it prints the time of its work, without the imports
    statuses: tuple[int, ...] = (0,)  # the exit statuses that mean success


def script(name, function, *files):
    """A function of `contenders`."""
    return Contender(name, (sys.executable, "-m", "benchmarks.contenders", function, *files, "OUT.onnx"), True)


def command(name, program, *arguments, statuses=(0,)):
    return Contender(name, (str(Path(sys.executable).with_name(program)), *arguments), False, statuses)


MODELS = {"ResNet-50": "@resnet50.onnx", "ResNet-18": "@resnet18.onnx", "MobileNetV2": "@mobilenet_v2.onnx"}
SLOW_FOLDERS = ("onnxscript", "onnxoptimizer", "onnxsim", "onnxslim")


def fold_commands(slow):
    for title, model in MODELS.items():
        ours = command("`foldviz fold`", "foldviz", "fold", model, "-o", "OUT.onnx")
        peers = ["onnxslim", "onnxsim"] if slow else ["onnxslim"]
        yield title, [ours, *(command(f"`{peer}`", peer, model, "OUT.onnx") for peer in peers)]


def fold_scripts(slow):
    def contenders(model, others=()):
        return [script(tool, f"fold_{tool}", model) for tool in ("foldviz", "onnxruntime", *(others if slow else ()))]

    for title, model in MODELS.items():
        yield title, contenders(model, SLOW_FOLDERS)
    yield "all-MiniLM-L6-v2", contenders("@minilm.onnx")
    for nodes in (1800, 18000) if slow else (1800,):
        yield f"A chain of {nodes:,} nodes", contenders(f"@chain-{nodes}.onnx", ["onnxsim"])
    yield "1,800 nodes in ResNet's blocks", contenders("@blocks-1800.onnx", ["onnxsim"])


def wide_concats(slow):
    for title, kind in (("One BatchNorm behind a Concat", "concat"), ("A BatchNorm on each branch", "branches")):
        yield title, [script(f"{width:,} branches", "fold_foldviz", f"@{kind}-{width}.onnx") for width in (100, 1000)]


def compare_scripts(slow):
    def contenders(images, *tools):
        files = "@resnet50.onnx", "@resnet50-onnxslim.onnx", f"@images-{images}.npy"
        return [script(tool, f"compare_{tool}", *files) for tool in tools]

    yield "ResNet-50, 32 images", contenders(32, "two_inferences", "foldviz")
    if slow:
        yield "ResNet-50, 8 images", contenders(8, "foldviz", "qdq_loss_debug", "polygraphy")
        yield "ResNet-50, 320 images", contenders(320, "foldviz")


def compare_commands(slow):
    def against(name, twin, *options):
        arguments = "@efficientnet_b0.onnx", f"@efficientnet_b0-{twin}.onnx", "--inputs", "@images-8.npy", *options
        return command(name, "foldviz", "compare", *arguments, statuses=(0, 1) if twin == "int8" else (0,))

    floats = against("a float twin", "onnxslim"), against("the same, with `--html`", "onnxslim", "--html", "OUT.html")
    rounded = against("an int8 twin", "int8", "--no-remedies"), against("the same, with remedies", "int8")
    yield "`foldviz compare` of EfficientNet-B0", [*floats, *rounded]


def device_scripts(slow):
    for title, twin in (("OpenVINO", "@resnet50.xml"), ("MNN", "@resnet50.mnn")):
        for images in (32, 320) if slow else (32,):
            files = "@resnet50.onnx", twin, f"@images-{images}.npy"
            contenders = [script(tool, f"device_{tool}", *files) for tool in ("two_inferences", "foldviz")]
            yield f"ResNet-50 in {title}, {images} images", contenders


def large_images(slow):
    model, image = "@unet.onnx", "@images-1-1024.npy"
    inference = script("one inference", "infer_onnxruntime", model, image)
    compared = script("compare", "compare_foldviz", model, "@unet-onnxslim.onnx", image)
    diagnosed = script("diagnose one fault", "diagnose_foldviz", model, "@unet-faulty.onnx", image)
    yield "A U-Net on 1024×1024 pixels", [inference, compared, diagnosed]


def quantize_scripts(slow):
    for images in (100, 320, 640) if slow else (100,):
        files = "@mobilenet_v2.onnx", "@mobilenet_v2-folded.onnx", f"@images-{images}.npy"
        yield (
            f"MobileNetV2, {images} images",
            [script(tool, f"quantize_{tool}", *files) for tool in ("onnxruntime", "foldviz")],
        )


JOBS = {
    "fold-command": fold_commands,
    "fold": fold_scripts,
    "concat": wide_concats,
    "compare": compare_scripts,
    "compare-command": compare_commands,
    "device": device_scripts,
    "memory": large_images,
    "quantize": quantize_scripts,
}
