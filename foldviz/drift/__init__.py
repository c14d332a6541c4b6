"""Comparing two models: how far apart they are, and whether that is more than rounding.

matching/    which layers and tensors belong together
measuring/   running both models, and reducing their tensors to error statistics
blocks/      each block's own error, against what rounding explains
judge/       the verdict
pipeline, recording_pipeline   the order in which those run
measurement, layers            the result
fold_check   the check of `foldviz fold`
"""
