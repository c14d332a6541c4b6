"""For each exercise, what a student might put in place of the `...`, and words that the feedback must have."""

A = "gamma / np.sqrt(variance + epsilon)"
OPERANDS_A = "operands[2] / np.sqrt(operands[1] + epsilon)"
OPERANDS_B = f"operands[3] - {OPERANDS_A} * operands[0]"
STEPS = "np.round(127 * channel_peaks / channel_peaks.max())"

ANSWERS = {
    "1-tour": [
        {
            'result.weights.layer("block1.pw.conv").factor.argmax()': "Right",
            'result.weights.layer("block1.pw.conv").factor.argmin()': "another gets more",
            "99": "from 0 to 31",
            '"seven"': "whole number",
        },
        {
            'fv.fold(net, layers=["block2.a.bn", "block2.b.bn"])': "Right",
            'fv.fold(net, layers=["block2.a.bn"])': "still has block2.b.bn",
            "folded": "Too much",
            'fv.fold(fv.mistakes.plant(net, "conv-bias-dropped"), layers=["block2.a.bn", "block2.b.bn"])': "Start from",
            "stepper": "not a Stepper",
        },
        {
            "channels * (4 if has_bias else 3)": "Right",
            "4 * channels": "needs a place",
            "2 * channels": "Count the numbers",
        },
    ],
    "2-by-hand": [
        {
            f"beta - {A} * mean": "Right",
            "beta": "beta alone",
            "beta - mean": "scaled too",
            f"beta + {A} * mean": "sign",
            "beta - gamma * mean": "input of zero",
        },
        {
            "weight * a[None, :, None, None]": "Right",
            "weight * a[:, None, None, None]": "input channels",
            "weight": "Multiply",
            "weight * a": "raised ValueError",
        },
        {
            "weight @ np.diag(a), bias + weight @ b": "Right",
            "weight * a, bias + (weight * a) @ b": "old weight",
            "weight * a, bias": "x = 0",
            "weight, bias": "column",
            "weight * a": "Return 2 arrays",
        },
    ],
    "3-not-allowed": [
        {"size**2 - (size - kernel + 1) ** 2": "Right", "4 * size - 4": "kernel 5, 32 is too few", "size**2": "many"},
        {
            'np.flatnonzero(tiny.weights["block3.expand.bn.weight"].array() < 0)': "Right",
            'np.where(tiny.weights["block3.expand.bn.weight"].array() < 0)': "Right",
            'np.argwhere(tiny.weights["block3.expand.bn.weight"].array() < 0)': "Right",
            'tiny.weights["block3.expand.bn.weight"].array() < 0': "Right",
            "[500]": "from 0 to",
            "range(96)": "would not go wrong",
            "[]": "missing",
            "6": "a list",
        },
        {
            'fv.examples.toy(["conv 8 3x3", "relu", "bn", "conv 8 3x3 valid"])': "Right",
            'fv.examples.toy(["conv 8 3x3", "relu", "bn", "conv 8 1x1"])': "Right",
            'fv.examples.toy(["conv 8 3x3 valid", "relu", "bn", "conv 8 3x3"])': "pads with zeros",
            'fv.examples.toy(["conv 8 3x3", "bn", "relu", "conv 8 3x3"])': "their order",
            'fv.examples.toy(["conv 8 3x3", "relu from input", "bn from conv1", "conv 8 3x3"])': "the one before",
        },
    ],
    "4-six-frameworks": [
        {
            "line(1, 0, mean_sum / f, variance_sum / f, eps)": "Right",
            "line(1, 0, mean_sum / f[0], variance_sum / f[0], eps)": "Right",
            "np.array(line(1, 0, mean_sum / float(f), variance_sum / float(f), eps))": "Right",
            "line(1, 0, mean_sum, variance_sum, eps)": "factor of 1 only",
            "line(1, 1, mean_sum / f, variance_sum / f, eps)": "Your b is wrong",
        },
        {
            "np.split(floats, 4)[1] / (np.sqrt(np.split(floats, 4)[3]) + 1e-6)": "Right",
            "np.split(floats, 4)[1] / np.sqrt(np.split(floats, 4)[3] + 1e-5)": "under the root",
            "np.split(floats, 4)[0] / (np.sqrt(np.split(floats, 4)[3]) + 1e-6)": "wrong quarter",
            "np.split(floats, 4)[1] / np.sqrt(np.split(floats, 4)[3])": "lacks",
            "np.split(floats, 4)[0]": "The table",
            "floats": "shape",
        },
        {
            f"{OPERANDS_B}, {OPERANDS_A}, np.ones_like(operands[0])": "Right",
            f"np.stack([{OPERANDS_B}, {OPERANDS_A}, np.ones_like(operands[0])])": "Right",
            f"{OPERANDS_B}, {OPERANDS_A}, 1": "Right",
            f"{OPERANDS_B}, operands[2] / np.sqrt(operands[1]), 1": "it is a",
            f"{OPERANDS_A}, {OPERANDS_B}, np.ones_like(operands[0])": "changed places",
            f"{OPERANDS_B}, {OPERANDS_A}, np.zeros_like(operands[0])": "power",
            f"operands[3], {OPERANDS_A}, np.ones_like(operands[0])": "your shift is not",
            "*line(*operands)[::-1], np.ones_like(operands[0])": "ONNX's order",
        },
    ],
    "5-int8": [
        {
            f"2 * {STEPS} + 1": "Right",
            STEPS: "below zero",
            "255 * channel_peaks / channel_peaks.max()": "whole",
            "np.full(len(channel_peaks), 255)": "own peak",
        },
        {
            "max((node.name for node in net.nodes if node.op in ('Conv', 'Gemm')), key=lambda name: output_error("
            "net, fv.mistakes.plant(net, 'weights-int8-per-tensor', name), images))": "Right",
            '"stem.conv"': "Another layer",
            '"stem.pool"': "no weights",
            "3": "name of a layer",
        },
        {
            "np.sqrt(first / second)": "Right",
            "np.sqrt(second / first)": "upside down",
            "first / second": "solve for s",
            "-first": "above zero",
        },
    ],
    "6-regression-hunt": [
        {
            "hunt.findings[0].layer": "Right",
            '"block2.a.bn"': "Right",
            '"block2.a.relu"': "Look earlier",
            '"stem.conv"': "Look later",
            '"classifier"': "Look earlier",
        },
        {
            "hunt.findings[0].cause": "Right",
            '"conv-bias-dropped"': "have a bias",
            '"wrong-epsilon"': "plot_bias",
            '"bn-dropped"': "six ids",
            '"mean not subtracted"': "Did you mean",
        },
        {
            "hunt.repaired()": "Right",
            "hunt.repaired().to_onnx()": "Right",
            "result.repaired()": "from release 1",
            "release_2": "Not the same",
            "fv.fold(net)": "not the converter's",
        },
        {
            "(gamma / factor) ** 2 - variance": "Right",
            "np.median((gamma / factor) ** 2 - variance)": "Right",
            "(gamma / factor) ** 2": "variance plus epsilon",
            "1e-3": "solve for epsilon",
        },
    ],
    "7-branches": [
        {
            "np.pad(kernel, [(0, 0), (0, 0), (1, 1), (1, 1)])": "Right",
            "np.pad(kernel, [(0, 0), (0, 0), (0, 2), (0, 2)])": "centre",
            "kernel * np.ones((3, 3))": "must be zero",
        },
        {"np.eye(channels)[:, :, None, None]": "Right", "np.ones((channels, channels, 1, 1))": "channel i alone"},
    ],
}

# What each lesson's text says of its results, in terms of the notebook's variables.
CLAIMS = {
    "1-tour": ["folded.batchnorms == 0", "all(row.error <= row.expected for row in result.layers)"],
    "2-by-hand": [
        "all(np.allclose(x, y, atol=1e-6) for x, y in zip(by_hand, by_foldviz))",
        "np.median(a[dead]) > 5 * np.median(a[~dead])",
        'fv.examples.CLASSES[fv.examples.samples()[1][0]] == "Ankle boot"',
    ],
    "3-not-allowed": [
        "[fv.patterns(n)[-1].kind for n in (padded, branched, pooled)]"
        ' == ["padding", "second-reader", "negative-factor"]',
        "(differs.any(axis=(0, 2, 3)) == (gamma < 0)).all() and differs.any()",
        'show_damage(padded, forced(padded, "stem.bn"), 0).any(axis=(0, 1)).sum() == 4 * 27',
        'show_damage(branched, forced(branched, "stem.bn"), 0).shape == (len(images), 24, 28, 28)',
        'len({node.inputs[0] for node in shared.readers["stem.conv.weight"]}) == 2',
        "fv.compare(branched, copied, images).verdict.same and copied.batchnorms == 0",
        "fv.compare(shared, fv.fold(shared), images).verdict.same",
    ],
    "4-six-frameworks": [
        'len(lines) == 6 and all(np.allclose(pair, lines["ONNX"], atol=1e-6) for pair in lines.values())',
        'all(fv.compare(net, folder / name).verdict.same for name in ("deploy.prototxt", "deploy.cfg"))',
    ],
    "5-int8": [
        "np.mean(after > before) > 0.5",
        "np.argsort([output_error(mobilenet, t, photo) for t in variants(mobilenet).values()]).tolist() == [2, 0, 1]",
        'all(min(score, key=score.get) == "folded, per tensor" for score in scores)',
        'net.weights["block1.dw.bn.running_var"].array()[peaks(fv.fold(net), "block1.dw.conv").argmax()] == 0',
        'all(each["equalised, float32"] < 1e-5 for each in (cured, cured_mobilenet))',
        'cured["equalised, int8 weights"] < cured["folded, int8 weights"]',
        'all(each["fv.quantize, all int8"] < each["folded, int8 weights"] for each in (cured, cured_mobilenet))',
    ],
    "6-regression-hunt": [
        "result.accuracy.converted < result.accuracy.original",
        '[(found.cause, found.layer) for found in result.findings] == [("wrong-epsilon", faulty)]',
        "ratio.max() < 1 and ratio[variance.argmin()] < ratio[variance.argmax()]",
        "again.verdict.same",
    ],
    "7-branches": [
        "len(step.merged.branches) == 3 and merged.batchnorms == 0",
        "np.allclose(alone[..., 0, 0], together[..., 0, 0])",
        "np.median(rounding_error(together)) > 2 * np.median(rounding_error(alone))",
        "rounding_error(together).max() == 1",
    ],
}
