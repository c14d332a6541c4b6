"""Plain inference on each device runtime, as its users write it. Each gives a function of one channels-first image."""

import numpy as np

from foldviz.telemetry import disable_openvino_telemetry


def tflite(path):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(path)
    interpreter.allocate_tensors()
    given, result = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]

    def run(image):
        interpreter.set_tensor(given, np.ascontiguousarray(image.transpose(0, 2, 3, 1)))
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return run


def ncnn(path):
    import ncnn

    net = ncnn.Net()
    net.load_param(path)
    net.load_model(path.removesuffix(".param") + ".bin")

    def run(image):
        extractor = net.create_extractor()
        extractor.input(net.input_names()[0], ncnn.Mat(image[0]).clone())
        return np.array(extractor.extract(net.output_names()[0])[1])

    return run


def openvino(path):
    disable_openvino_telemetry()
    import openvino as ov

    return ov.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})


def mnn(path):
    from MNN import expr, nn

    module = nn.load_module_from_file(path, [], [])
    return lambda image: module.forward(expr.const(image, list(image.shape), expr.NCHW)).read().copy()


RUNNERS = {".tflite": tflite, ".param": ncnn, ".xml": openvino, ".mnn": mnn}
