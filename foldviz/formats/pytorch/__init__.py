"""A live PyTorch module as a network: traced to ONNX, and then checked against the module's own results."""
