"""Inside the ONNX Runtime backend: its sessions, with ONNX's reference implementation where it refuses."""
