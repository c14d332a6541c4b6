"""Random graphs of the operators that maps are absorbed by or cross, with branches, shared weights and equal sizes."""

import numpy as np

from tests.networks import Model


class RandomGraph:
    """`choose` picks one item of a list; Hypothesis supplies it, and so can shrink a failing graph."""

    def __init__(self, choose, seed):
        self.choose, self.m, self.shared = choose, Model(seed), {}
        self.shapes = {}
        self.add(self.m.input(4, 4, 4, 4), (4, 4, 4, 4))

    def grow(self):
        names = list(self.shapes)
        x = self.choose([names[-1]] * 6 + names[-5:])
        moves = [self.bn] * 4 + [self.arithmetic] * 3 + [self.sum, self.concat, self.split, self.slice]
        moves += [self.transpose, self.reshape, self.activation, self.matmul, self.reduce]
        rank = len(self.shapes[x])
        moves += [self.conv] * 4 + [self.deconv, self.pool, self.pool, self.pad, self.resize] if rank == 4 else []
        moves += [self.gemm] * 4 if rank == 2 else []
        self.choose(moves)(x, self.shapes[x])

    def proto(self):
        read = {name for node in self.m.nodes for name in node.input}
        names = list(self.shapes)[1:]
        extra = self.choose([None] * 4 + names)
        return self.m.proto(*(name for name in names if name not in read or name == extra))

    def add(self, name, shape):
        self.shapes[name] = tuple(shape)
        return name

    def weight(self, *shape):
        if shape not in self.shared or self.choose([True, True, False]):
            self.shared[shape] = self.m.constant(self.m.random(*shape) / np.float32(np.prod(shape[1:]) ** 0.5))
        return self.shared[shape]

    def bn(self, x, shape):
        signs = self.choose([np.ones(shape[1]), self.m.rng.choice([1, -1, 0], shape[1])])
        self.add(self.m.bn(x, shape[1], gamma=self.m.positive(shape[1]) * signs), shape)

    def arithmetic(self, x, shape):
        axis = self.choose([1, 1, 1, None, *range(len(shape))])
        sizes = () if axis is None else (shape[axis], *[1] * (len(shape) - axis - 1))
        op, constant = self.choose(["Mul", "Add", "Sub", "Div"]), self.m.positive(*sizes) * self.choose([1, 1, -1])
        operands = (constant, x) if op != "Div" and self.choose([False, True]) else (x, constant)
        self.add(self.m.op(op, *operands), shape)

    def conv(self, x, shape):
        n, c, h, w = shape
        group = self.choose([g for g in (1, 1, 2, 4) if c % g == 0])
        kernel, pad = self.choose([(1, 0), (3, 1)] + [(2, 0)] * (min(h, w) > 1))
        bias = [self.weight(4)] * self.choose([0, 1])
        y = self.m.op("Conv", x, self.weight(4, c // group, kernel, kernel), *bias, group=group, pads=[pad] * 4)
        return self.add(y, (n, 4, h + 2 * pad - kernel + 1, w + 2 * pad - kernel + 1))

    def deconv(self, x, shape):
        n, c, h, w = shape
        group, kernel = self.choose([g for g in (1, 2, 4) if c % g == 0]), self.choose([1, 2])
        bias = [self.weight(4)] * self.choose([0, 1])
        y = self.m.op("ConvTranspose", x, self.weight(c, 4 // group, kernel, kernel), *bias, group=group)
        self.add(y, (n, 4, h + kernel - 1, w + kernel - 1))

    def gemm(self, x, shape):
        trans_a, trans_b = self.choose([0, 0, 1]), self.choose([0, 1])
        rows, inner = shape[::-1] if trans_a else shape
        bias = [self.weight(*sizes) for sizes in self.choose([[], [(4,)], [(rows, 1)], [(1,)]])]
        weight = self.weight(4, inner) if trans_b else self.weight(inner, 4)
        self.add(self.m.op("Gemm", x, weight, *bias, transA=trans_a, transB=trans_b, alpha=0.5, beta=2.0), (rows, 4))

    def matmul(self, x, shape):
        if self.choose([True, True, False]):
            self.add(self.m.op("MatMul", x, self.weight(shape[-1], 4)), (*shape[:-1], 4))
        else:
            self.add(self.m.op("MatMul", self.weight(4, shape[-2]), x), (*shape[:-2], 4, shape[-1]))

    def partner(self, x, shape):
        """Another tensor of the same shape: an old one, or a new layer's result."""
        source = self.choose([name for name, other in self.shapes.items() if other == shape])
        if len(shape) != 4 or shape[1] != 4 or self.choose([False, False, True]):
            return source
        return self.add(self.m.conv(self.m.input(*shape), 4, 4), shape)

    def sum(self, x, shape):
        operands = [x, self.partner(x, shape)][:: self.choose([1, -1])]
        self.add(self.m.op(self.choose(["Add", "Sub", "Sum"]), *operands), shape)

    def concat(self, x, shape):
        axis = self.choose([1, 1, *range(len(shape))])
        y = self.m.op("Concat", x, self.partner(x, shape), axis=axis - len(shape) * self.choose([0, 1]))
        self.add(y, (*shape[:axis], 2 * shape[axis], *shape[axis + 1 :]))

    def split(self, x, shape):
        axis = self.choose([1, 1, *range(len(shape))])
        sizes = [1, shape[axis] - 1]
        if not sizes[1]:
            return self.bn(x, shape)
        for name, size in zip(self.m.op("Split", x, np.array(sizes), axis=axis, results=2), sizes, strict=True):
            self.add(name, (*shape[:axis], size, *shape[axis + 1 :]))
        return None

    def slice(self, x, shape):
        axis = self.choose([1, 1, *range(len(shape))])
        for cut in self.choose([[(0, 2, 1)], [(-1, -99, -1)], [(0, 99, 2), (-1, 99, 1)], [(-2, 99, 1), (0, 2, 1)]]):
            start, end, step = (np.array([value]) for value in cut)
            size = len(range(shape[axis])[slice(*cut)])
            self.add(
                self.m.op("Slice", x, start, end, np.array([axis]), step), (*shape[:axis], size, *shape[axis + 1 :])
            )

    def transpose(self, x, shape):
        order = self.m.rng.permutation(len(shape)).tolist()
        self.add(self.m.op("Transpose", x, perm=order), [shape[axis] for axis in order])

    def reshape(self, x, shape):
        size = int(np.prod(shape))
        options = [(shape[0], size // shape[0]), (*shape[:2], size // shape[0] // shape[1]), shape[::-1]]
        options += [(shape[0], 2, shape[1] // 2, *shape[2:])] * (shape[1] % 2 == 0 and len(shape) < 5)
        options += [(shape[0], shape[1] * shape[2], *shape[3:])] if len(shape) > 2 else []
        new = self.choose(options)
        self.add(self.m.op("Flatten", x) if new == options[0] else self.m.op("Reshape", x, np.array(new)), new)

    def activation(self, x, shape):
        self.add(self.m.op(self.choose(["Relu", "LeakyRelu", "Sigmoid", "Identity", "Dropout"]), x), shape)

    def pool(self, x, shape):
        op = self.choose(["MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"])
        if op.startswith("Global"):
            return self.add(self.m.op(op, x), (*shape[:2], 1, 1))
        counted = {"count_include_pad": self.choose([0, 1])} if op == "AveragePool" else {}
        return self.add(self.m.op(op, x, kernel_shape=[3, 3], pads=[1] * 4, **counted), shape)

    def reduce(self, x, shape):
        axis, keep = self.choose(list(range(len(shape)))), self.choose([1, 0] if len(shape) > 2 else [1])
        y = self.m.op(self.choose(["ReduceMean", "ReduceMax"]), x, axes=[axis], keepdims=keep)
        self.add(y, (*shape[:axis], *[1] * keep, *shape[axis + 1 :]))

    def pad(self, x, shape):
        y = self.m.op("Pad", x, np.array([0, 0, 1, 0, 0, 0, 0, 0]), mode=self.choose(["constant", "edge"]))
        self.add(y, (*shape[:2], shape[2] + 1, shape[3]))

    def resize(self, x, shape):
        y = self.m.op("Resize", x, "", np.array([1, 1, 2, 1], "f"), mode=self.choose(["nearest", "linear"]))
        self.add(y, (*shape[:2], 2 * shape[2], shape[3]))
