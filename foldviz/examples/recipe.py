"""Reading one line of a toy network's list, such as "conv 8 3x3 valid"."""

import re
from dataclasses import dataclass

from foldviz.errors import FoldvizError
from foldviz.text import suggestion

_WINDOW = ("3x3", "stride N", "valid", "same")
_WEIGHTED = ("nobias", "shares LAYER")
ACTIVATIONS = {"relu": "Relu", "leakyrelu": "LeakyRelu", "sigmoid": "Sigmoid", "tanh": "Tanh", "hardswish": "HardSwish"}
# What may follow each kind, in any order. Every kind also takes "from LAYER".
GRAMMAR: dict[str, tuple[str, ...]] = {
    "conv": ("CHANNELS", *_WINDOW, "groups N", *_WEIGHTED),
    "depthwise": (*_WINDOW, *_WEIGHTED),
    "deconv": ("CHANNELS", "3x3", "stride N", "groups N", *_WEIGHTED),
    "dense": ("CHANNELS", *_WEIGHTED),
    "bn": ("negative",),
    "scale": ("negative",),
    "maxpool": _WINDOW,
    "avgpool": _WINDOW,
    "globalpool": (),
    "flatten": (),
    "add": ("LAYER",),
    "concat": ("LAYER",),
    **dict.fromkeys(ACTIVATIONS, ()),
}


@dataclass(frozen=True)
class Recipe:
    kind: str
    channels: int | None = None
    kernel: tuple[int, ...] | None = None
    stride: int | None = None
    groups: int = 1
    padded: bool | None = None
    bias: bool = True
    negative: bool = False
    shares: str | None = None  # the layer whose weights this one uses
    other: str | None = None  # the second operand of an add or a concat
    source: str | None = None  # the layer to read instead of the previous one


def parse(line: str) -> Recipe:
    if not isinstance(line, str) or not line.strip():
        raise FoldvizError("each layer is a text such as 'conv 8 3x3'.")
    kind, *rest = line.lower().replace("×", "x").replace("=", " ").replace(",", " ").split() or [line]
    if kind not in GRAMMAR:
        raise FoldvizError(f"there is no such kind.{suggestion(kind, GRAMMAR)} The kinds are {', '.join(GRAMMAR)}.")
    allowed = (*GRAMMAR[kind], "from LAYER")
    usage = f"{kind} takes: {', '.join(allowed)}."
    settings: dict[str, object] = {}
    words = iter(rest)
    for word in words:
        value: object
        if word in ("stride", "groups"):
            form, field, value = f"{word} N", word, _positive(next(words, ""), word)
        elif word in ("shares", "from"):
            form, field, value = f"{word} LAYER", "shares" if word == "shares" else "source", next(words, "")
        elif word in ("valid", "same"):
            form, field, value = word, "padded", word == "same"
        elif word in ("nobias", "negative"):
            form, field, value = (word, "bias", False) if word == "nobias" else (word, word, True)
        elif re.fullmatch(r"\d+(x\d+)+", word):
            form, field, value = "3x3", "kernel", tuple(_positive(size, "a kernel size") for size in word.split("x"))
        elif re.fullmatch(r"-?[\d.]+", word):
            form, field, value = "CHANNELS", "channels", _positive(word, "the number of channels")
        else:
            form, field, value = "LAYER", "other", word
        if form not in allowed or field in settings or value == "":
            raise FoldvizError(f"{word!r} does not fit here. {usage}")
        settings[field] = value
    if "CHANNELS" in allowed and not settings.keys() & {"channels", "shares"}:
        raise FoldvizError(f"the number of channels is missing, as in '{kind} 8'.")
    if "LAYER" in allowed and "other" not in settings:
        raise FoldvizError(f"the other layer is missing, as in '{kind} conv1'.")
    return Recipe(kind, **settings)  # type: ignore[arg-type]


def _positive(word: str, what: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,8}", word):
        raise FoldvizError(f"{what} needs a positive whole number, not {word!r}.")
    return int(word)
