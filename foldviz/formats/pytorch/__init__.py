"""A live PyTorch module as a network, and a folded network as a module again.

The `reader` exports it (`tracing`, `naming`), and holds the export to the module's own results (`check`, `rounding`).
`example` finds an example in a data set. `source` knows which module computes each node, `places` which folds the
modules can hold, and the `writer` puts those into a copy.
"""
