"""Running networks, and the data to run them on.

backends/     one interface for whatever gives activations
sessions/     ONNX Runtime itself
devices/      TFLite, ncnn, OpenVINO and MNN, in a worker process
data/         inputs, however they are given
number_types  the type that a network declares
tolerances    every limit of "within rounding", with its reason
perturbation  moving values by one step of their grid, to measure what rounding does
"""
