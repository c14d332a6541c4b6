"""A section while it is lowered: its input, its boxes and its weights."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple

from foldviz.formats import lowering
from foldviz.formats.darknet.cfg import Section
from foldviz.formats.lowering import Unsupported
from foldviz.graph import Builder, Layer

NORMALISING_KEYS = ("batch_normalize", "cbn")


@dataclass
class Site:
    builder: Builder
    section: Section
    kind: "Kind | None"  # None for a head, or a section that is not understood
    x: str  # the result of the section before
    results: list[str]  # those of all sections so far
    notes: list[str]
    weights: dict[str, str] = field(default_factory=dict)  # role -> tensor, in the order of the weights file
    shape: tuple[int, ...] | None = None  # of its result, where that is known before it proves unsupported

    @property
    def activation(self) -> str:
        return self.section.text("activation", self.kind.activation) if self.kind and self.kind.activation else "linear"

    @property
    def normalises(self) -> bool:
        """Whether it has a BatchNorm as a part."""
        keys = {"convolutional": NORMALISING_KEYS, "connected": NORMALISING_KEYS[:1]}.get(self.section.kind, ())
        return any(map(self.section.flag, keys))

    def box(self, part: str = "", kind: str = "") -> AbstractContextManager[Layer]:
        """The section's own box, or that of a part of it."""
        section = self.section
        has_parts = self.normalises or self.activation != "linear"
        group = (section.name,) if has_parts and section.kind != "activation" else ()
        options = {} if part else {key: entry.value for key, entry in section.options.items()}
        return self.builder.layer(section.name + (part and f"/{part}"), kind or section.kind, options, group)

    def declare(self, role: str, *shape: int) -> None:
        self.weights[role] = self.builder.weight(f"{self.section.name}.{role}", lowering.placeholder(shape))

    def sizes(self, tensor: str) -> tuple[int, int, int]:
        """Channels, height and width. To Darknet, a vector is an image of one pixel."""
        channels, height, width = (*lowering.known_sizes(self.builder, tensor), 1, 1)[:3]
        return channels, height, width

    def image(self, tensor: str) -> str:
        if len(self.builder.shape(tensor) or ()) == 4:
            return tensor
        return lowering.reshape(self.builder, tensor, [0, *self.sizes(tensor)])

    def vector(self, tensor: str) -> str:
        return tensor if len(self.builder.shape(tensor) or ()) == 2 else self.builder.add("Flatten", tensor)

    def sources(self, key: str) -> list[str]:
        return [self.results[index] for index in self.section.references(key)]

    def refuse(self, *keys: str) -> None:
        for key in filter(self.section.flag, keys):
            raise Unsupported(f"foldviz does not compute its option {key}={self.section.text(key, '')}")


class Kind(NamedTuple):
    lower: Callable[[Site], str]
    keys: str = ""  # those that it knows, whether they matter outside training or not
    activation: str = ""  # the default, for a section that has one
