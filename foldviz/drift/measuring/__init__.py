"""Measuring: running two matched models over the data, and reducing their tensors to error statistics."""
