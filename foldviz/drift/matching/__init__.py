"""Matching: which layers and tensors of two models belong together, by structure or, for a recording, by value."""
