"""Random graphs of the operators that maps are absorbed by or cross, with branches, shared weights and equal sizes."""

import numpy as np
import onnx

from tests.networks import Model


class RandomGraph:
    """`choose` picks one item of a list; Hypothesis supplies it, and so can shrink a failing graph."""

    ODD_GAMMAS = (1, -1, 0)

    def __init__(self, choose, seed, shape=(4, 4, 4, 4)):
        self.choose, self.m, self.shared = choose, Model(seed), {}
        self.shapes = {}
        self.add(self.input(*shape), shape)

    def grow(self):
        names = list(self.shapes)
        x = self.choose([names[-1]] * 6 + names[-5:])
        self.choose(self.moves(len(self.shapes[x])))(x, self.shapes[x])

    def moves(self, rank):
        moves = [self.bn] * 4 + [self.arithmetic] * 3 + [self.sum, self.concat, self.split, self.slice]
        moves += [self.transpose, self.reshape, self.activation, self.matmul, self.reduce]
        moves += [self.resize_any_axis]
        moves += [self.conv] * 4 + [self.deconv, self.pool, self.pool, self.pad, self.resize] if rank == 4 else []
        moves += [self.same_conv, self.branches, self.branches, self.padded_conv, self.blocks] if rank == 4 else []
        moves += [self.spelt_map, self.rejoin, self.norm, self.product, self.gather]
        return moves + [self.gemm] * 4 * (rank == 2)

    def proto(self):
        return self.m.proto(*self.results())

    def results(self):
        read = {name for node in self.m.nodes for name in node.input}
        names = list(self.shapes)[1:]
        extra = self.choose([None] * 4 + names)
        return [name for name in names if name not in read or name == extra]

    def input(self, *shape):
        return self.m.input(*shape)

    def add(self, name, shape):
        self.shapes[name] = tuple(shape)
        return name

    def weight(self, *shape):
        if shape not in self.shared or self.choose([True, True, False]):
            self.shared[shape] = self.m.constant(self.m.random(*shape) / np.float32(np.prod(shape[1:]) ** 0.5))
        return self.shared[shape]

    def bn(self, x, shape):
        signs = self.choose([np.ones(shape[1]), self.m.rng.choice(self.ODD_GAMMAS, shape[1])])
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

    def same_conv(self, x, shape):
        """Whether it pads depends on the size of its input."""
        n, c, h, w = shape
        y = self.m.op("Conv", x, self.weight(4, c, 2, 2), auto_pad="SAME_UPPER", strides=[2, 2])
        self.add(y, (n, 4, -(-h // 2), -(-w // 2)))

    def branches(self, x, shape):
        """Convs of one tensor, which may or may not fit one kernel, with an identity and another term."""
        n, c, h, w = shape
        stride, terms = self.choose([1, 1, 2]), []
        result = (n, 4, -(-h // stride), -(-w // stride))
        for _ in range(self.choose([1, 2, 3])):
            group, dilation = self.choose([g for g in (1, 1, 2, 4) if c % g == 0]), self.choose([1, 1, 2])
            kernel = self.choose([(3, 3), (1, 1), (1, 3), (2, 1), (5, 5)])
            before = [self.choose([size // 2, size // 2, 0]) * dilation for size in kernel]
            pads = before + [(size - 1) * dilation - pad for size, pad in zip(kernel, before, strict=True)]
            operands = [self.weight(4, c // group, *kernel), *[self.weight(4)] * self.choose([0, 1])]
            y = self.m.op("Conv", x, *operands, group=group, pads=pads, strides=[stride] * 2, dilations=[dilation] * 2)
            terms.append(self.add(y, result))
        terms += [x] * (shape == result) * self.choose([0, 1]) + [self.partner(terms[0], result)] * self.choose(
            [0, 0, 1]
        )
        terms = [self.m.bn(y, 4) if self.choose([False, True]) else y for y in self.m.rng.permutation(terms).tolist()]
        while terms[1:]:
            op = self.choose(["Add", "Add", "Sub", "Sum"])
            count = len(terms) if op == "Sum" else 2
            terms = [*terms[count:], self.m.op(op, *terms[:count])]
        self.add(terms[0], result)

    def padded_conv(self, x, shape):
        def pad(y):
            n, c, h, w = self.shapes[y]
            value = np.float32(self.choose([0, 0, 0, 1.5]))
            return self.add(self.m.op("Pad", y, np.array([0, 0, 1, 0, 0, 0, 0, 2]), value), (n, c, h + 1, w + 2))

        if self.choose([False, True]):
            return self.conv(y := pad(x), self.shapes[y])
        y = self.m.op("Conv", x, self.weight(4, shape[1], 1, 1), strides=[2, 1])
        return pad(self.add(y, (shape[0], 4, -(-shape[2] // 2), shape[3])))

    def blocks(self, x, shape):
        n, c, h, w = shape
        if c % 4 == 0 and self.choose([False, True]):
            y = self.m.op("DepthToSpace", x, blocksize=2, mode=self.choose(["DCR", "CRD"]))
            self.add(y, (n, c // 4, 2 * h, 2 * w))
        elif h % 2 == w % 2 == 0:
            self.add(self.m.op("SpaceToDepth", x, blocksize=2), (n, 4 * c, h // 2, w // 2))
        else:
            self.bn(x, shape)

    def spelt_map(self, x, shape):
        op, operands, attrs = self.choose([("Neg", [x], {}), ("Add", [x, x], {}), ("Cast", [x], {"to": 1})])
        self.add(self.m.op(op, *operands, **attrs), shape)

    def rejoin(self, x, shape):
        backwards = [np.array([value]) for value in (-1, -99 - shape[-1], -1, -1)]
        other = self.choose([lambda: self.m.op("Slice", x, *backwards), lambda: self.m.op("Dropout", x)])()
        self.add(self.m.op(self.choose(["Add", "Add", "Sum"]), other, x), shape)

    def norm(self, x, shape):
        """The epsilon is large, since a few equal values would otherwise magnify their rounding."""
        op = self.choose(["LayerNormalization"] + ["InstanceNormalization"] * (len(shape) > 2))
        size = shape[-1 if op == "LayerNormalization" else 1]
        self.add(self.m.op(op, x, self.m.positive(size), self.m.random(size), epsilon=1.0), shape)

    def product(self, x, shape):
        order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        scores = self.m.op("MatMul", x, self.m.op("Transpose", self.partner(x, shape), perm=order))
        self.add(self.m.op("Mul", scores, np.float32(1 / shape[-1] / 2)), (*shape[:-1], shape[-2]))

    def gather(self, x, shape):
        if len(shape) < 3:
            return self.bn(x, shape)
        axis = self.choose(list(range(len(shape))))
        for index in self.choose([[0], [0, -1]]):
            self.add(self.m.op("Gather", x, np.array(index), axis=axis), (*shape[:axis], *shape[axis + 1 :]))
        return None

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
        return self.add(self.m.op("Conv", self.input(*shape), self.weight(4, 4, 1, 1), self.weight(4)), shape)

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
        n = max(shape) + 99  # past either end
        axis = self.choose([1, 1, *range(len(shape))])
        for cut in self.choose([[(0, 2, 1)], [(-1, -n, -1)], [(0, n, 2), (-1, n, 1)], [(-2, n, 1), (0, 2, 1)]]):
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

    def resize_any_axis(self, x, shape):
        """A scale just above 1 keeps a short axis's size, and still moves its elements."""
        axis, scales = self.choose([1, 1, *range(len(shape))]), np.ones(len(shape), "f")
        scales[axis] = self.choose([1.2, 1.2, 2])
        scales[-1] = 2
        sizes = (np.array(shape, "f") * scales).astype(np.int64)
        operands = self.choose([[scales], [scales], ["", sizes]])
        self.add(self.m.op("Resize", x, "", *operands, nearest_mode=self.choose(["floor", "ceil"])), sizes.tolist())


class StaleGraph(RandomGraph):
    """Exported at one size, with every shape declared. Its input was then opened, and it runs at other sizes too."""

    def moves(self, rank):
        moves = [self.bn] * 4 + [self.same_conv] * 4 + [self.pad, self.resize, self.conv, self.pool, self.activation]
        return [*moves, self.reopen, self.crop]

    def reopen(self, x, shape):
        self.add(self.m.op("Reshape", x, self.m.op("Shape", x)), shape)

    def crop(self, x, shape):
        y = self.m.op("Slice", x, np.array([0, 0]), np.array([6, 6]), np.array([2, 3]))
        self.add(y, (*shape[:2], min(shape[2], 6), min(shape[3], 6)))

    def proto(self):
        model = onnx.shape_inference.infer_shapes(super().proto(), data_prop=True)
        for axis, dim in enumerate(model.graph.input[0].type.tensor_type.shape.dim):
            if axis != 1:
                dim.dim_param = "size"  # no runtime checks that these are equal
        return model

    def other_feeds(self):
        return [{"x1": self.m.random(*shape)} for shape in [(1, 4, 5, 5), (2, 4, 8, 7)]]


class QuantisedGraph(RandomGraph):
    """Quantisers stand at its ends only, so that rounding changes a result by one step at most."""

    ODD_GAMMAS = (1, 1, 1, -1, 0, 1e-8, 1e-38, 100)
    INPUT_STEP, WEIGHT_STEP, OUTPUT_STEP = np.float32(0.03), np.float32(0.008), np.float32(0.1)

    def __init__(self, choose, seed):
        super().__init__(choose, seed, choose([(4, 4, 4, 4), (4, 4)]))
        self.layer_is_due = choose([False, True])

    def moves(self, rank):
        """Layers and maps take turns, since only those next to the quantisers run in integers."""
        layers = [self.matmul] + ([self.conv] * 3 + [self.deconv] if rank == 4 else [self.gemm] * 4 * (rank == 2))
        self.layer_is_due = not self.layer_is_due
        others = [self.reshape, self.activation, self.sum]
        return (layers if self.layer_is_due else [self.bn] * 2 + [self.arithmetic]) * 6 + others

    def grow(self):
        x = list(self.shapes)[-1]
        self.choose(self.moves(len(self.shapes[x])))(x, self.shapes[x])

    def rounded(self, x, step):
        zero = self.choose([np.uint8(128), np.int8(0)])
        return self.m.op("DequantizeLinear", self.m.op("QuantizeLinear", x, step, zero), step, zero)

    def input(self, *shape):
        return self.rounded(super().input(*shape), self.INPUT_STEP)

    def results(self):
        return [self.rounded(y, self.OUTPUT_STEP) if self.choose([1, 1, 0]) else y for y in super().results()]

    def weight(self, *shape):
        if not self.choose([True] * 4 + [False]):
            return super().weight(*shape)
        if len(shape) == 1:
            bias = self.m.rng.integers(-4000, 4000, shape, np.int32)
            return self.m.op("DequantizeLinear", bias, self.INPUT_STEP * self.WEIGHT_STEP)
        axis = self.choose([None, 0, 1])
        scale = self.WEIGHT_STEP if axis is None else self.WEIGHT_STEP * self.m.positive(shape[axis])
        zero = self.m.rng.integers(0, self.choose([1, 1, 4]), scale.shape, np.int8)
        # Seven bits, since the products of full bytes saturate on some processors.
        integers = self.m.rng.integers(-60, 60, shape, np.int8)
        return self.m.op("DequantizeLinear", integers, scale, zero, axis=axis or 0)
