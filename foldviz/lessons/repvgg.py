"""A RepVGG block in its training form, behind the example network's trained stem."""

import numpy as np

from foldviz.api.network import Network
from foldviz.examples import samples, tiny
from foldviz.graph import Builder
from foldviz.lessons.rewiring import rewire

STEM = ("stem.conv", "stem.bn", "stem.relu")
SEEN = 64  # pictures, for the BatchNorms' statistics


def repvgg_block(seed: int = 0) -> Network:
    """The block's kernels are random. Its BatchNorms have the statistics of their inputs, as they do after training."""
    stem, rng, images = rewire(tiny(), list(STEM)), np.random.default_rng(seed), samples()[0][:SEEN]
    builder = Builder("repvgg")
    x = builder.input(stem.inputs[0].name, stem.inputs[0].shape)
    for node in stem.nodes:
        weights = (builder.weight(name, stem.weights[name]) for name in node.inputs[1:])
        x = builder.add(node.op, x, *weights, name=node.name, output=node.name, **node.attrs)
    channels, terms = stem.weights[stem.nodes[0].inputs[1]].shape[0], []
    for name, size in (("3x3", 3), ("1x1", 1), ("identity", 0)):
        y = x
        if size:
            kernel = rng.normal(0, 1 / size / channels**0.5, (channels, channels, size, size)).astype(np.float32)
            weight = builder.weight(f"{name}.conv.weight", kernel)
            y = builder.add("Conv", x, weight, name=f"{name}.conv", output=f"{name}.conv", pads=[size // 2] * 4)
        (values,) = Network.of(builder.build([y])).run(images).values()
        parameters = {
            "weight": rng.uniform(0.5, 1.5, channels),
            "bias": rng.normal(0, 0.2, channels),
            "running_mean": values.mean((0, 2, 3)),
            "running_var": values.var((0, 2, 3)),
        }
        operands = (builder.weight(f"{name}.bn.{key}", each.astype(np.float32)) for key, each in parameters.items())
        terms.append(builder.add("BatchNormalization", y, *operands, name=f"{name}.bn", output=f"{name}.bn"))
    total = builder.add("Sum", *terms, name="sum", output="sum")
    return Network.of(builder.build([builder.add("Relu", total, name="relu", output="relu")]))
