"""A prototxt's layers, which of them make up the deploy network, and the shapes of its inputs."""

import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct, field

from foldviz.errors import BadFile
from foldviz.formats.caffe.caffemodel import Blob
from foldviz.formats.caffe.prototxt import Message, parse
from foldviz.formats.text_editing.document import Document
from foldviz.graph import Shape
from foldviz.limits import MAX_NODES, require_within
from foldviz.text import listed

LINEAR_KINDS = ("Convolution", "ConvolutionDepthwise", "DepthwiseConvolution", "Deconvolution", "InnerProduct")
_OPENING = re.compile(r"layers?\s*+\{")
_V1_SPELLINGS = {kind.upper(): kind for kind in ("AbsVal", "ArgMax", "BN", "BNLL", "LRN", "MVN", "ReLU", "TanH")}
_V1_SPELLINGS |= {"HDF5_DATA": "HDF5Data", "HDF5_OUTPUT": "HDF5Output", "SOFTMAX_LOSS": "SoftmaxWithLoss"}


class LayerEntry(Struct, eq=False):
    """One `layer` block."""

    block: Message
    name: str
    kind: str
    bottoms: list[str]
    tops: list[str]
    loads_data: bool
    inputs: list[str] = field(default_factory=list)  # the tops of a data layer that become the network's inputs

    @property
    def title(self) -> str:
        return f"{self.kind} '{self.name}'"

    def error(self, problem: str) -> BadFile:
        return self.block.error(f"{self.title}: {problem}")


class Definition:
    """`layers` are those that run in the TEST phase and do not serve training only."""

    def __init__(self, document: Document) -> None:
        require_within("The number of layers", len(_OPENING.findall(document.text)), MAX_NODES)
        self.document, self.root = document, parse(document)
        self.is_v1 = "layers" in self.root
        if self.is_v1 and "layer" in self.root:
            raise self.root.error("it mixes `layer` with the older `layers`. Use one form throughout.", "layers")
        blocks = self.root.children("layers" if self.is_v1 else "layer")
        self.entries = [self._entry(block) for block in blocks]
        if "input" in self.root or any(entry.kind == "Input" for entry in self.entries):
            for entry in self.entries:  # beside a real input, DummyData makes constants
                entry.loads_data &= entry.kind != "DummyData"
        self.layers = self._without_training(self._in_test_phase())
        if not any(entry.bottoms for entry in self.layers):
            raise document.error(len(document.text), "no layer computes anything. Check that the file is complete.")

    def notes(self) -> Iterator[str]:
        kept = set(self.layers)
        if dropped := [entry.title for entry in self.entries if entry not in kept]:
            yield (
                "This is a training definition. The deploy network was derived from its TEST phase, and ends at the "
                f"inputs of its losses. Left out: {listed(dropped, most=8)}."
            )
        for entry in self.layers:
            if entry.loads_data:
                yield (
                    f"{entry.title} has become the input {listed(map(repr, entry.inputs))}. Give it data that is "
                    "already prepared: the layer's mean, scale and crop are not applied."
                )

    def _entry(self, block: Message) -> LayerEntry:
        if "type" not in block:
            old = "has the form of before 2014. Convert the files with Caffe's upgrade_net_proto tools"
            raise block.error(f"this layer {old if 'layer' in block else 'has no type. Add one'}.")
        kind = block.text("type")
        if self.is_v1:
            kind = _V1_SPELLINGS.get(kind) or kind.title().replace("_", "")
        bottoms = block.texts("bottom")
        loads_data = not bottoms and kind not in ("Input", "Parameter")
        entry = LayerEntry(block, block.text("name"), kind, bottoms, block.texts("top"), loads_data)
        if not all((kind, *entry.bottoms, *entry.tops)):
            raise entry.error("its type, a bottom or a top is empty. Give it a name.")
        return entry

    def _in_test_phase(self) -> list[LayerEntry]:
        state = self.root.child("state")  # nets that hold all their uses in one file mark ours as the stage "deploy"
        level, stages = state.integer("level", 0), set(state.texts("stage") or ["deploy"])
        tested = {entry for entry in self.entries if _is_included(entry.block, level, stages)}
        # Where only the TRAIN phase has a data layer, that one tells what the input is like.
        written = {*self.root.texts("input"), *(top for entry in tested if not entry.bottoms for top in entry.tops)}
        for entry in self.entries:
            if not entry.bottoms and written.isdisjoint(entry.tops):
                written.update(entry.tops)
                tested.add(entry)
        return [entry for entry in self.entries if entry in tested]

    def _without_training(self, entries: Sequence[LayerEntry]) -> list[LayerEntry]:
        """Losses go, with all that depends on a label or on them, and the data layers that fed only those."""
        labels = _labels(entries)
        withheld, kept = set[str](), []
        for entry in entries:
            if _is_loss(entry.kind) or not withheld.isdisjoint(entry.bottoms):
                withheld.update(entry.tops)
            else:
                withheld.difference_update(entry.tops)
                withheld.update(labels.intersection(entry.tops) if entry.loads_data else ())
                kept.append(entry)
        read = {bottom for entry in kept for bottom in entry.bottoms}
        for entry in kept:
            if entry.loads_data:
                entry.inputs = [top for top in entry.tops if top in read]
        return [entry for entry in kept if entry.inputs or not entry.loads_data]


def declared_inputs(definition: Definition, blobs: Mapping[str, Sequence[Blob]]) -> dict[str, Shape | None]:
    """Those declared outside any layer, and those that Input and data layers stand for."""
    root = definition.root
    names, sizes = root.texts("input"), root.integers("input_dim", least=1)
    if sizes and len(sizes) != 4 * len(names):
        raise root.error("each input takes four input_dim lines. Correct their number.", "input_dim")
    shapes = [tuple(sizes[i : i + 4]) for i in range(0, len(sizes), 4)] or shapes_in(root, "input_shape")
    inputs: dict[str, Shape | None] = {name: shapes[i] if i < len(shapes) else None for i, name in enumerate(names)}
    for entry in definition.layers:
        if entry.kind == "Input":
            shapes = shapes_in(entry.block.child("input_param"), "shape")
            inputs |= {top: shapes[min(i, len(shapes) - 1)] if shapes else None for i, top in enumerate(entry.tops)}
        elif entry.loads_data:
            image = _image_shape(entry, _first_channels(definition.layers, entry.tops[0], blobs))
            stated = shapes_in(entry.block.child("dummy_data_param"), "shape")
            shapes = stated + stated[-1:] * len(entry.tops)
            for index, top in enumerate(entry.tops):
                if top in entry.inputs:
                    inputs[top] = shapes[index] if shapes else None if index else image
    return inputs


def _image_shape(entry: LayerEntry, channels: int | None) -> Shape:
    block = entry.block
    transform = block.child("transform_param")
    places = [transform, transform.child("resize_param"), *(block.child(k) for k in block.fields if "data_param" in k)]
    greys = (place.flag("force_gray", False) or not place.flag("is_color", True) for place in places)
    usual = 1 if any(greys) else max(len(transform.numbers("mean_value")), 3)
    # A batch for training says nothing of the deploy network's.
    trains = any(rule.choice("phase", ("TEST",)) == "TRAIN" for rule in block.children("include"))
    return (
        (None if trains else _first(places, "batch_size", "num")) or 1,
        channels or _first(places, "channels") or usual,
        _first(places, "crop_size", "crop_h", "crop_height", "new_height", "height") or "height",
        _first(places, "crop_size", "crop_w", "crop_width", "new_width", "width") or "width",
    )


def _first(places: Sequence[Message], *keys: str) -> int | None:
    return next((size for key in keys for place in places for size in place.integers(key, least=0) if size), None)


def _first_channels(layers: Sequence[LayerEntry], blob: str, blobs: Mapping[str, Sequence[Blob]]) -> int | None:
    """A data layer does not say how many channels it loads, but the first weights that meet them do."""
    for entry in layers:
        if blob in entry.bottoms and (own := blobs.get(entry.name)):
            weight = own[0].values
            if entry.kind == "Convolution" and len(weight.shape) > 1:
                return weight.shape[1] * entry.block.child("convolution_param").integer("group", 1, least=1)
            return weight.size if entry.kind in ("BatchNorm", "BN", "Scale") else None
    return None


def _labels(entries: Sequence[LayerEntry]) -> set[str]:
    """The tops of data layers that serve training only. Others after the first are inputs, such as R-CNN's regions."""
    further = {top for entry in entries if entry.loads_data for top in entry.tops[1:]}
    if not further:
        return further
    features, targets = set[str](), set[str]()  # the blobs that lead to weights, and those that lead to a loss's target
    for entry in reversed(entries):
        if entry.kind in (*LINEAR_KINDS, "Embed") or not features.isdisjoint(entry.tops):
            features.update(entry.bottoms)
        if entry.kind == "Silence" or not targets.isdisjoint(entry.tops):
            targets.update(entry.bottoms)
        elif _is_loss(entry.kind) or "loss_weight" in entry.block:
            targets.update(entry.bottoms[1:])
    return {top for top in further - features if top in targets or "label" in top.lower()}


def shapes_in(block: Message, key: str) -> list[tuple[int, ...]]:
    return [tuple(shape.integers("dim", least=1)) for shape in block.children(key)]


def _is_loss(kind: str) -> bool:
    return kind.endswith("Loss") or kind in ("Accuracy", "DetectionEvaluate", "HDF5Output")


def _is_included(block: Message, level: int, stages: set[str]) -> bool:
    if "include" in block:
        return any(_matches(rule, level, stages) for rule in block.children("include"))
    return not any(_matches(rule, level, stages) for rule in block.children("exclude"))


def _matches(rule: Message, level: int, stages: set[str]) -> bool:
    return (
        ("phase" not in rule or rule.choice("phase", ("TRAIN", "TEST")) == "TEST")
        and rule.integer("min_level", level) <= level <= rule.integer("max_level", level)
        and stages.issuperset(rule.texts("stage"))
        and stages.isdisjoint(rule.texts("not_stage"))
    )
