"""How often diagnosis names a random fault: python -m benchmarks.mutations FOLDER... [--count N] [--form FORM]

A folder holds original.onnx and inputs.npz. The mutant is exported again in the chosen form, without its names.
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

import foldviz as fv
from benchmarks.mutator import Mutator

FORMS = ("plain", "slim", "optimised", "dynamic")
NEAR = 3  # a finding may start so many nodes from the changed one, not counting those that only reshape
VISIBLE = {"dynamic": 0.1}  # mutants whose outputs change by less than this, or 1e-3, are not scored


def run(model, feeds):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def exported(model, form):
    import onnxruntime as ort

    if form in ("slim", "dynamic"):
        import onnxslim

        model = onnxslim.slim(model)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "twin.onnx")
        if form == "optimised":
            options = ort.SessionOptions()
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
            options.optimized_model_filepath, options.log_severity_level = str(path), 4
            ort.InferenceSession(model.SerializeToString(), options)
        elif form == "dynamic":
            from onnxruntime import quantization

            quantization.quantize_dynamic(model, path, weight_type=quantization.QuantType.QUInt8)
        model = onnx.load(path) if path.exists() else model
    for index, node in enumerate(model.graph.node):
        node.name = f"n{index}"
    return model


def mutant(model, feeds, expected, kind, seed, form):
    """The first mutant of this kind that runs, and gives other finite results of the same shapes."""

    def differs(other):
        pairs = list(zip(expected, run(other, feeds), strict=True))
        sound = all(x.shape == y.shape and np.isfinite(y).all() for x, y in pairs)
        return sound and max(np.linalg.norm(x - y) / np.linalg.norm(x) for x, y in pairs) > VISIBLE.get(form, 1e-3)

    generator = np.random.default_rng(seed)
    for _ in range(12):
        mutator = Mutator(model, generator)
        if not (mutation := mutator.mutate(kind)):
            return None
        try:
            # An optimiser may fuse a fault away.
            if differs(mutator.model) and differs(twin := exported(mutator.model, form)):
                return mutation, twin
        except Exception:  # ONNX Runtime's errors have no common base
            continue
    return None


def neighbours(model, name):
    nodes = [node for node in model.graph.node if node.op_type not in ("Constant", "Shape")]
    near = {node.name: node for node in nodes if node.name == name}
    for _ in range(NEAR):
        for moves_only in (False, True, True):
            tensors = {tensor for node in near.values() for tensor in (*node.input, *node.output)} - {""}
            found = (node for node in nodes if tensors.intersection((*node.input, *node.output)))
            near |= {n.name: n for n in found if not moves_only or n.op_type in ("Reshape", "Transpose")}
    return near.keys()


def outcome(model, mutation, result):
    if result.verdict.same:
        return "passed"
    placed = [finding for finding in result.findings if finding.nodes[0] in neighbours(model, mutation.node)]
    if not placed or len(result.findings) > 1:
        return "several findings" if placed else "misplaced"
    if placed[0].cause not in mutation.causes:
        return "unknown" if placed[0].cause == "unknown" else "wrong cause"
    try:
        result.repaired()
    except fv.FoldvizError:
        return "not repaired"
    return "full"


def score(model, feeds, seeds, form="plain"):
    """For each seed that gives a mutant: the seed, the mutation, the outcome and the comparison."""
    original, expected = fv.load(model), run(model, feeds)
    for seed in seeds:
        if found := mutant(model, feeds, expected, Mutator.KINDS[seed % len(Mutator.KINDS)], seed, form):
            result = fv.compare(original, fv.load(found[1]), feeds)
            yield seed, found[0], outcome(model, found[0], result), result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--count", type=int, default=len(Mutator.KINDS), help="mutants for each model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--form", choices=FORMS, default="slim")
    options, tally = parser.parse_args(), Counter()
    for index, folder in enumerate(options.folders):
        model, feeds = onnx.load(folder / "original.onnx"), dict(np.load(folder / "inputs.npz"))
        first = options.seed + index * options.count
        for seed, mutation, found, result in score(model, feeds, range(first, first + options.count), options.form):
            tally[found] += 1
            if found != "full":
                said = "; ".join(f"{finding.cause} at {finding.nodes[0]}" for finding in result.findings)
                print(f"{found}: {folder.name} {seed}: {mutation.text}: {said}", flush=True)
    print(f"{tally.total()} mutants: {dict(tally)}, in {time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    main()
