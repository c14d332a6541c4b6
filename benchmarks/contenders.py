"""Each tool's script. Usage: python -m benchmarks.contenders FUNCTION FILE... OUT

A function does its imports, and returns the work to time, which starts from the files. This module imports nothing that
a user's own script would not, since the whole process is timed too.
"""

import sys
import time
from pathlib import Path

CPU = ["CPUExecutionProvider"]


def fold_foldviz():
    from foldviz import fold, load

    return lambda model, out: fold(load(model)).save(out)


def fold_onnxruntime():
    import onnxruntime as ort

    def work(model, out):
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = out
        return ort.InferenceSession(model, options, providers=CPU)

    return work


def fold_onnxscript():
    from onnxscript import ir, optimizer

    return lambda model, out: ir.save(optimizer.optimize(ir.load(model)), out)


def fold_onnxoptimizer():
    import onnx
    import onnxoptimizer

    passes = ["fuse_bn_into_conv", "eliminate_deadend", "eliminate_unused_initializer"]
    return lambda model, out: onnx.save(onnxoptimizer.optimize(onnx.load(model), passes), out)


def fold_onnxsim():
    import onnx
    import onnxsim

    return lambda model, out: onnx.save(onnxsim.simplify(model)[0], out)


def fold_onnxslim():
    import onnxslim

    return onnxslim.slim


def compare_foldviz():
    from foldviz import compare, load

    return lambda original, converted, images, out: compare(load(original), load(converted), images).layers


def _feeds(images, name):
    import numpy as np

    return ({name: np.array(image[None])} for image in np.load(images, mmap_mode="r"))


def _input_name(model):
    import onnx

    return onnx.load(model).graph.input[0].name


def compare_qdq_loss_debug():
    import onnx
    from onnxruntime.quantization import qdq_loss_debug as debug

    def work(original, converted, images, out):
        activations = []
        for model in (original, converted):
            debug.modify_model_output_intermediate_tensors(model, out)
            name = onnx.load(out, load_external_data=False).graph.input[0].name
            activations.append(debug.collect_activations(out, _feeds(images, name), execution_providers=CPU))
        a, b = activations
        return [debug.compute_signal_to_quantization_noice_ratio(a[name], b[name]) for name in a.keys() & b.keys()]

    return work


def compare_polygraphy():
    from polygraphy import constants
    from polygraphy.backend.onnx import BytesFromOnnx, ModifyOutputs, OnnxFromPath
    from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
    from polygraphy.comparator import Comparator, SimpleCompareFunc
    from polygraphy.logger import G_LOGGER

    G_LOGGER.module_severity = G_LOGGER.CRITICAL

    def work(original, converted, images, out):
        marked = (ModifyOutputs(OnnxFromPath(model), outputs=constants.MARK_ALL) for model in (original, converted))
        runners = [OnnxrtRunner(SessionFromOnnx(BytesFromOnnx(model), providers=CPU)) for model in marked]
        results = Comparator.run(runners, data_loader=list(_feeds(images, _input_name(original))))

        def same_name(name, index, others):
            return [name] if name in others else None

        return Comparator.compare_accuracy(results, compare_func=SimpleCompareFunc(find_output_func=same_name))

    return work


def infer_onnxruntime():
    import onnxruntime as ort

    def work(model, images, out):
        session = ort.InferenceSession(model, providers=CPU)
        for feeds in _feeds(images, session.get_inputs()[0].name):
            session.run(None, feeds)

    return work


def compare_two_inferences():
    """The limit: both networks run on each image, with ONNX Runtime's defaults, and nothing is compared."""
    infer = infer_onnxruntime()
    return lambda original, converted, images, out: [infer(model, images, out) for model in (original, converted)]


def diagnose_foldviz():
    from foldviz import compare

    def work(original, converted, images, out):
        assert compare(original, converted, images).findings, "the planted fault was not found"

    return work


def device_foldviz():
    from foldviz import compare

    return lambda original, converted, images, out: compare(original, converted, images).verdict


def device_two_inferences():
    """The limit: ONNX Runtime and the device runtime each run every image, in float32 and else with their defaults."""
    import onnxruntime as ort

    from benchmarks.runtimes import RUNNERS

    def work(original, converted, images, out):
        session = ort.InferenceSession(original, providers=CPU)
        run = RUNNERS[Path(converted).suffix](converted)  # with its import, as foldviz's worker has to
        for feeds in _feeds(images, session.get_inputs()[0].name):
            session.run(None, feeds)
            run(*feeds.values())

    return work


def quantize_foldviz():
    from onnxruntime import quantization  # noqa: F401

    from foldviz import load, quantize

    return lambda model, folded, images, out: quantize(load(model), images).save(out)


def quantize_onnxruntime():
    """It starts from the folded file, as it should."""
    from onnxruntime import quantization

    class Reader:
        def __init__(self, feeds):
            self.get_next = lambda: next(feeds, None)

    def work(model, folded, images, out):
        reader = Reader(_feeds(images, _input_name(folded)))
        quantization.quantize_static(
            folded, out, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
        )

    return work


if __name__ == "__main__":
    work = globals()[sys.argv[1]]()
    start = time.perf_counter()
    result = work(*sys.argv[2:])
    print("seconds:", time.perf_counter() - start)
