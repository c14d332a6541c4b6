"""A Darknet section as a lowering sees it: its input, its boxes and its weights."""

from contextlib import AbstractContextManager
from typing import Self

from foldviz.formats.darknet.cfg import Section
from foldviz.formats.lowering import Context, LayoutBuilder, Lowering, LoweringTable, Unsupported, Value, shaping
from foldviz.formats.lowering.shaping import known_sizes
from foldviz.formats.lowering.values import placeholder
from foldviz.graph import Layer
from foldviz.text import listed

NORMALISING_KEYS = ("batch_normalize", "cbn")
_COMMON_KEYS = {
    *("clip", "dynamic_minibatch", "onlyforward", "dont_update", "burnin_update", "stopbackward", "train_only_bn"),
    *("dontload", "dontloadscales", "dontsave", "numload", "learning_rate", "smooth", "truth", "stream", "wait_stream"),
}


class DarknetContext(Context):
    """`x` is the result of the section before, and `results` has those of all sections so far."""

    def __init__(self, builder: LayoutBuilder, section: Section, x: str, results: list[str]) -> None:
        super().__init__(builder, section.kind, [Value(x)], {key: line.value for key, line in section.options.items()})
        self.section, self.results = section, results
        self.weights: dict[str, str] = {}  # role -> tensor, in the order of the weights file
        self.result_shape: tuple[int, ...] | None = None  # set early, since an opaque box needs it too
        default = LOWERINGS[self.kind].details.get("activation") if self.kind in LOWERINGS else None
        self.activation = section.text("activation", default) if default else "linear"

    def prepare(self, lowering: Lowering[Self]) -> None:
        if unused := self.attrs.keys() - lowering.options - _COMMON_KEYS - lowering.details.keys():
            keys = listed(sorted(unused))
            self.builder.note(f"{self.section.title} has {keys}, which Darknet ignores there, as foldviz does.")

    @property
    def normalises(self) -> bool:
        """Whether it has a BatchNorm as a part."""
        keys = {"convolutional": NORMALISING_KEYS, "connected": NORMALISING_KEYS[:1]}.get(self.kind, ())
        return any(map(self.section.flag, keys))

    def box(self, part: str = "", kind: str = "") -> AbstractContextManager[Layer]:
        """The section's own box, or that of a part of it."""
        section = self.section
        has_parts = self.normalises or self.activation != "linear"
        group = (section.name,) if has_parts and section.kind != "activation" else ()
        options = {} if part else self.attrs
        return self.builder.layer(section.name + (part and f"/{part}"), kind or section.kind, options, group)

    def declare(self, role: str, *shape: int) -> None:
        self.weights[role] = self.builder.weight(f"{self.section.name}.{role}", placeholder(shape))

    def sizes(self, tensor: str) -> tuple[int, int, int]:
        """Channels, height and width. To Darknet, a vector is an image of one pixel."""
        channels, height, width = (*known_sizes(self.builder, tensor), 1, 1)[:3]
        return channels, height, width

    def image(self, tensor: str) -> str:
        if len(self.builder.shape(tensor) or ()) == 4:
            return tensor
        return shaping.reshape(self.builder, tensor, [0, *self.sizes(tensor)])

    def vector(self, tensor: str) -> str:
        return tensor if len(self.builder.shape(tensor) or ()) == 2 else self.builder.add("Flatten", tensor)

    def sources(self, key: str) -> list[str]:
        return [self.results[index] for index in self.section.references(key)]

    def refuse(self, *keys: str) -> None:
        for key in filter(self.section.flag, keys):
            raise Unsupported(f"foldviz does not compute its option {key}={self.section.text(key, '')}")


LOWERINGS = LoweringTable[DarknetContext]()  # details: the default `activation`, for a section that has one
lowers = LOWERINGS.register
