"""Blocks: the parts of two models between matched tensors, each run alone to find its own error."""
