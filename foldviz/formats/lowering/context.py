"""The lowering context, which is one source layer as a lowering sees it, and a format's table of lowerings."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, Self, TypeVar

from foldviz.formats.lowering.builder import LayoutBuilder
from foldviz.formats.lowering.errors import Unsupported, require_known
from foldviz.formats.lowering.values import Value
from foldviz.text import shape_text

Result = Value | str  # a plain tensor is channels-first, like `Context.x`
C = TypeVar("C")
F = TypeVar("F", bound=Callable[..., Any])
REQUIRED: Any = object()


class Lowering(NamedTuple, Generic[C]):
    function: Callable[[LayoutBuilder, C], Result | Sequence[Result]]
    options: frozenset[str]  # those that it computes, and those that do not affect the result
    details: Mapping[str, Any]  # anything else that the format's context needs to know of this type of layer


class LoweringTable(dict[str, Lowering[C]]):
    """A format's lowerings by type of layer. `kinds` and `options` are names separated by spaces."""

    def add(self, kinds: str, function: Callable[[Any, C], Any], options: str = "", **details: Any) -> None:
        self.update(dict.fromkeys(kinds.split(), Lowering(function, frozenset(options.split()), details)))

    def register(self, kinds: str, options: str = "", **details: Any) -> Callable[[F], F]:
        def decorate(function: F) -> F:
            self.add(kinds, function, options, **details)
            return function

        return decorate


class Context:
    """A layer's type, inputs and options. A format subclasses it to add how its own files store weights and options."""

    def __init__(self, builder: LayoutBuilder, kind: str, inputs: Sequence[Value], attrs: Mapping[str, Any]) -> None:
        self.builder, self.kind, self.inputs, self.attrs = builder, kind, inputs, attrs

    @property
    def channels_last(self) -> bool:
        return False

    @property
    def input(self) -> Value:
        return self.inputs[0]

    @property
    def x(self) -> str:
        """The tensor of the main input, channels first."""
        return self.builder.tensor(self.input, self.channels_last)

    @property
    def channels(self) -> int | None:
        shape = self.builder.sizes(self.input)
        return size if shape and isinstance(size := shape[-1 if self.channels_last else 1], int) else None

    def spatial_sizes(self, count: int) -> list[int | None]:
        shape = self.builder.sizes(self.input) or (None,) * (count + 2)
        if len(shape) != count + 2:
            raise ValueError(f"it takes {count + 2} axes, but its input is {shape_text(shape)}")
        return [size if isinstance(size, int) else None for size in (shape[1:-1] if self.channels_last else shape[2:])]

    def attr(self, names: str, default: Any = REQUIRED) -> Any:
        """The first of these options that is set. Names are separated by `|`."""
        for name in names.split("|"):
            if name in self.attrs:
                return self.attrs[name]
        if default is REQUIRED:
            raise ValueError(f"it lacks {names.replace('|', ' or ')}")
        return default

    def value(self, result: Result) -> Value:
        if isinstance(result, Value):
            return result
        return Value(result, moved=self.channels_last and self.builder.rank(self.input) > 2)

    def prepare(self, lowering: Lowering[Self]) -> None:
        """Raise `Unsupported` if the layer has something that its lowering would ignore."""
        require_known("option", self.attrs, lowering.options)

    def lower(self, lowering: Lowering[Self] | None) -> list[Value]:
        """Add the layer's nodes, and return its results. If this raises `Unsupported`, call `opaque` instead."""
        if lowering is None:
            raise Unsupported("")
        self.prepare(lowering)
        made = lowering.function(self.builder, self)
        return [self.value(result) for result in ([made] if isinstance(made, Value | str) else made)]

    def opaque(self, count: int, reason: str) -> list[Value]:
        return self.builder.box(self.kind, self.inputs, count, reason)
