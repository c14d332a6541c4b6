"""OpenVINO on the CPU. A tensor is known by its layer's name and its place among that layer's results."""

from collections.abc import Sequence

import openvino as ov

from foldviz.runtime.devices.worker import Array, Run

# Left alone, it computes in bfloat16 where the processor can, and quantises the inputs of compressed layers.
EXACT = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}


def prepare(paths: Sequence[str], inputs: Sequence[tuple[str, int]], keys: Sequence[tuple[str, int]]) -> Run:
    core = ov.Core()
    model = core.read_model(*paths)
    layers = {layer.get_friendly_name(): layer for layer in model.get_ordered_ops()}
    results = [layers[name].output(place) for name, place in keys]
    opened = ov.Model(results, model.get_sinks(), [layers[name] for name, _ in inputs])
    request = core.compile_model(opened, "CPU", EXACT).create_infer_request()

    def run(values: Sequence[Array]) -> list[Array]:
        request.reset_state()
        request.infer(list(values), share_outputs=True)
        return [tensor.data for tensor in request.output_tensors]

    return run
