"""Running a graph on ONNX Runtime, with ONNX's reference implementation where that refuses."""
