"""Merge parallel branches into one Conv: W₁∗x + W₂∗x + x = (W₁ + W₂ + I)∗x, with each kernel padded by zeros."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from foldviz.folding.affine.cancellation import offsets, require_small_offsets
from foldviz.folding.affine.integer_layers import require_float_input
from foldviz.folding.affine.linear import Linear
from foldviz.folding.affine.maps import shape_of
from foldviz.folding.affine.worked_examples import factor_text, number_text, require_channel
from foldviz.folding.branches import Branch, Merged, Window
from foldviz.folding.formula import Formula, Grid, Line
from foldviz.folding.step_draft import StepDraft, require_digits_kept
from foldviz.folding.steps import Blocked, Kind, Outcome, Refusal, Side, Stage, Step
from foldviz.folding.sums import Term, is_last_sum, private_producer, terms_of
from foldviz.folding.windows import conv_attributes, spatial_sizes, windows_of
from foldviz.graph import Editor, Node, Placeholder, Tensor
from foldviz.graph.tensor import is_float

WHAT = "Branches"


class _Path(NamedTuple):
    """The way from a shared input to a term of the sum."""

    term: Term
    conv: Node | None = None
    copies: tuple[Node, ...] = ()  # the Identity nodes ahead of the Conv, such as Caffe's Split and Darknet's route


def _merge(editor: Editor, last: Node) -> Outcome:
    if not is_last_sum(editor, last):
        return None
    sums, terms = terms_of(editor, last)
    obstacles = []
    for source, paths in _paths_by_input(editor, sums, terms).items():
        hosts = [path for path in paths if path.conv and len(paths) > 1]
        for host in sorted(hosts, key=lambda path: -_weights(editor, path)):
            try:
                return _merge_into(StepDraft(editor), sums, terms, source, host, paths)
            except Blocked as blocked:
                obstacles.append(blocked.obstacle)
    return Refusal((last,), (obstacles[0],), WHAT) if obstacles else None


def _paths_by_input(editor: Editor, sums: list[Node], terms: list[Term]) -> dict[str, list[_Path]]:
    inside = {node.name for node in (*sums, *(node for term in terms for node in term.nodes))}
    paths = defaultdict(list)
    for term in terms:
        conv = editor.producers.get(term.source)
        # In y + BatchNorm(y), the sum is a second reader of y, as it is for the BatchNorm's own fold.
        if not (conv and conv.is_op("Conv") and conv.scope == sums[0].scope) or _adds_itself(term, terms):
            paths[term.source].append(_Path(term))
            continue
        if term.source in editor.exposed or not editor.reader_names(term.source) <= inside:
            paths[term.source].append(_Path(term))
        reader, copies = conv, []
        while (copy := private_producer(editor, reader.inputs[0], reader)) and copy.is_op("Identity"):
            copies.append(reader := copy)
        paths[reader.inputs[0]].append(_Path(term, conv, tuple(copies)))
    return paths


def _adds_itself(term: Term, terms: list[Term]) -> bool:
    return not term.maps and any(other.source == term.source and other.maps for other in terms)


def _weights(editor: Editor, path: _Path) -> int:
    weight = editor.constant(path.conv.inputs[1]) if path.conv else None
    return weight.size if weight else 0


def _merge_into(
    draft: StepDraft, sums: list[Node], terms: list[Term], source: str, host: _Path, paths: list[_Path]
) -> Step:
    """Merge all the paths that fit the host's Conv, and refuse if none does."""
    conv, last, editor = host.conv, sums[0], draft.editor
    assert conv
    require_float_input(draft, conv)
    inside = {node.name for node in (*sums, *(node for term in terms for node in term.nodes))}
    taken, problems = {host: (first := _conv_branch(draft, host, source, inside))}, []
    for path in paths:
        try:
            if path is not host:
                branch = _conv_branch(draft, path, source, inside) if path.conv else _identity(path, first)
                _require_aligned(editor, first, branch, source, last)
                taken[path] = branch
        except Blocked as blocked:
            problems.append(blocked.obstacle)
    merged = _cheapest(taken, conv)
    if len(taken) < 2:
        raise Blocked(problems[0].code, problems[0].node, problems[0].reason)
    used = {path.term for path in taken}
    rest = [term for term in terms if term not in used]
    gone = [node for path in taken for node in (*path.copies, path.conv, *path.term.nodes) if node and node is not conv]
    if kept := next((term for term in rest if any(term.source in node.outputs for node in (conv, *gone))), None):
        raise Blocked("second-reader", last, f"{last.title} also needs {kept.source!r} as it is.")
    draft.subject = tuple(dict.fromkeys((*sums, *gone)))
    for term in rest:  # another step there could make it a branch
        draft.consulted += filter(None, (*term.nodes, editor.producers.get(term.source)))
    result = draft.new_name_like(conv.outputs[0], "_merged") if rest else last.outputs[0]
    _write_conv(draft, merged, source, result)
    _write_sum(draft, last, result, rest, conv)
    absorbed = (name for node in draft.subject if node.name not in draft.nodes for name in (node.label, *node.absorbed))
    draft.put(draft.current(conv).replaced(absorbed=tuple(dict.fromkeys((*conv.absorbed, *absorbed)))))
    return draft.step(BRANCHES, (conv,), what=WHAT, merged=merged)


def _conv_branch(draft: StepDraft, path: _Path, source: str, inside: set[str]) -> Branch:
    conv, editor = path.conv, draft.editor
    assert conv
    if conv.outputs[0] in editor.exposed:
        raise Blocked("graph-output", conv, f"The result of {conv.title} is also an output, and must stay.")
    if other := next((node for node in editor.readers(conv.outputs[0]) if node.name not in inside), None):
        reason = f"{other.title} also reads the result of {conv.title}, and needs it as it is."
        raise Blocked("second-reader", other, reason)
    if any(map(editor.is_quantised, conv.inputs[1:])):
        reason = f"{conv.title} has quantised weights, whose sum with others would lie on no integer grid."
        raise Blocked("quantised", conv, reason)
    weight = draft.require_constant(conv, conv.inputs[1], "weight")
    bias = draft.require_constant(conv, conv.inputs[2], "bias").exact() if conv.operand(2) else np.zeros(1)
    layer = Linear.of(conv, weight.shape) if is_float(weight.dtype) else None
    if layer is None or bias.shape not in ((1,), weight.shape[:1]):
        raise Blocked("wrong-axis", conv, f"The weights of {conv.title} are not one set of float filters and biases.")
    shape = shape_of(editor, source) if "auto_pad" in conv.attrs else None  # inferring shapes is slow
    windows = windows_of(conv, weight.shape[2:], shape)
    return _with_maps(Branch(conv, weight, bias, layer.kernel.groups, windows), path.term, conv, "output")


def _identity(path: _Path, host: Branch) -> Branch:
    assert host.conv
    ones = Tensor(np.ones((host.inputs, 1, *[1] * len(host.windows))), host.weight.dtype)
    plain = Branch(None, ones, np.zeros(1), host.inputs, (Window(),) * len(host.windows))
    return _with_maps(plain, path.term, host.conv, "input")


def _with_maps(branch: Branch, term: Term, conv: Node, side: Side) -> Branch:
    if (vectors := term.affine.along(1, branch.outputs)) is None:
        raise Blocked("wrong-axis", conv, f"The factors behind {branch.title} do not match its channels.")
    scale, shift = vectors
    for each in (shift, *(offsets(link, side) for link in term.maps)):
        require_small_offsets(conv, each, branch.weight.dtype, side)
    weight = branch.weight.scaled(scale.reshape(-1, *[1] * (len(branch.weight.shape) - 1)))
    return Branch(branch.conv, weight, scale * branch.bias + shift, branch.groups, branch.windows)


def _require_aligned(editor: Editor, host: Branch, branch: Branch, source: str, last: Node) -> None:
    """Both must read around the same positions, and the sum must not broadcast one over the other."""
    node = branch.conv or last
    if (branch.outputs, branch.inputs, len(branch.windows)) != (host.outputs, host.inputs, len(host.windows)):
        raise Blocked("misaligned", node, f"The channels of {branch.title} are not those of {host.title}.")
    uneven = any(one.growth != other.growth for one, other in zip(host.windows, branch.windows, strict=True))
    lengths = spatial_sizes(shape_of(editor, source) if uneven else None, len(host.windows))
    for one, other, length in zip(host.windows, branch.windows, lengths, strict=True):
        if one.stride != other.stride:
            reason = f"The stride of {host.title} is {one.stride}, and that of {branch.title} is {other.stride}."
            raise Blocked("misaligned", node, f"{reason} One kernel has only one.")
        if one.growth != other.growth and (length is None or one.outputs(length) != other.outputs(length)):
            reason = f"The padding of {host.title} can give its result another size than that of {branch.title}."
            raise Blocked("misaligned", node, reason)


def _cheapest(taken: dict[_Path, Branch], conv: Node) -> Merged:
    """Leave out the branches that would widen the kernel by more than they save."""
    while (merged := Merged(tuple(taken.values()))).extra_weights > 0:
        if len(taken) == 2:
            size = "×".join(str(window.size) for window in merged.windows)
            reason = f"One {size} kernel for both would have {merged.extra_weights:,} more weights to multiply."
            raise Blocked("no-saving", merged.branches[1].conv or conv, reason)
        without = {path: [taken[other] for other in taken if other is not path] for path in list(taken)[1:]}
        del taken[min(without, key=lambda path: Merged(without[path]).extra_weights)]
    return merged


def _write_conv(draft: StepDraft, merged: Merged, source: str, result: str) -> None:
    host = merged.branches[0]
    conv, dtype = host.conv, host.weight.dtype
    assert conv
    if draft.editor.original.source.has_weights:
        exact = merged.weight()
        require_digits_kept(conv, Tensor(exact, dtype), np.ones((host.outputs, *[1] * (exact.ndim - 1))))
        weight = Tensor(exact.astype(np.float64 if dtype == np.float64 else np.float32, copy=False), dtype)
    else:
        weight = Placeholder(merged.shape, dtype)
    inputs = [source, draft.store(conv, conv.inputs[1], weight)]
    if (bias := merged.bias()).any() or conv.operand(2):
        inputs.append(draft.store(conv, conv.operand(2) or f"{conv.name}.bias", Tensor(bias, dtype)))
    draft.put(conv.replaced(inputs=tuple(inputs), outputs=(result,)))
    if (merged.windows, merged.groups) != (host.windows, host.groups):
        draft.set_attrs(conv, group=merged.groups, **conv_attributes(merged.windows))


def _write_sum(draft: StepDraft, last: Node, total: str, rest: list[Term], conv: Node) -> None:
    """Add the terms that are no branches to the merged Conv's result."""
    if not rest:
        return
    if last.op == "Sum" and all(term.sign > 0 for term in rest):
        draft.put(last.replaced(inputs=(total, *(term.operand for term in rest))))
        return
    whole = draft.editor.shape(conv.outputs[0]) == draft.editor.shape(last.outputs[0])  # or a term is broadcast
    for term in rest:
        op = "Add" if term.sign > 0 else "Sub"
        if term is rest[-1]:
            draft.put(last.replaced(op=op, inputs=(total, term.operand)))
        else:
            name = draft.new_name_like(last.outputs[0], "_part") if whole else ""
            total = draft.insert_before(last, draft.new_node(last, op, total, term.operand, output=name)).outputs[0]


def _formula(step: Step, channel: int) -> Formula:
    idea = (
        "A convolution is linear in its kernel, so branches that read one tensor and are added equal one Conv. Each "
        "kernel is padded with zeros to the common size; an identity is a single tap from each channel to itself."
    )
    merged = step.merged
    assert merged
    count = len(merged.branches)
    rules = [" + ".join(f"{symbol}{index + 1}" for index in range(count)) for symbol in ("W", "bias")]
    if not step.has_numbers:
        return Formula(step.title, idea, lines=(Line("W′", rules[0]), Line("bias′", rules[1])))
    require_channel(step, channel)
    # The narrowest branch reads the fewest input channels, so all the branches show at one of those.
    column = int(merged.columns_of(max(merged.branches, key=lambda branch: branch.groups))[channel, 0])
    kernels = np.full((count, *merged.shape[2:]), np.nan)
    for kernel, branch in zip(kernels, merged.branches, strict=True):
        for own in np.flatnonzero(merged.columns_of(branch)[channel] == column):
            kernel[merged.taps_of(branch)] = branch.weight.row(channel)[own]
    titles = [f"W{i}: {each.conv.label if each.conv else 'identity'}" for i, each in enumerate(merged.branches, 1)]
    grids = tuple(map(_grid, [*titles, "W′"], [*kernels, np.nansum(kernels, axis=0)]))
    tap = np.unravel_index(np.isnan(kernels).sum(axis=0).argmin(), merged.shape[2:])  # where most branches meet
    sums = {
        f"W′[{', '.join(map(str, (channel, column, *tap)))}]": [np.nan_to_num(kernel[tap]) for kernel in kernels],
        f"bias′[{channel}]": [branch.bias[channel] for branch in merged.branches],
    }
    lines = (
        Line(symbol, rule, " + ".join(map(factor_text, terms)), number_text(sum(terms)))
        for rule, (symbol, terms) in zip(rules, sums.items(), strict=True)
    )
    return Formula(step.title, idea, channel, tuple(lines), grids=grids)


def _grid(title: str, kernel: np.ndarray) -> Grid:
    rows = kernel.reshape(-1, kernel.shape[-1])
    return Grid(title, tuple(tuple("" if np.isnan(x) else number_text(x, 3) for x in row) for row in rows))


BRANCHES = Kind(
    name="branches",
    stage=Stage.DEFAULT,
    starts_at=is_last_sum,
    rule=_merge,
    title=lambda step: f"Merge {len(step.merged.branches) if step.merged else 0} branches into {step.targets_text}",
    formula=_formula,
    meaning="merge parallel branches",
    badge="∥ merge",
    button="Merge",
    colours={"light": "#b0306e", "dark": "#ff8fc0"},
)
