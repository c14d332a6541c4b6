"""The one set of colours, in light and dark, for the graph, the plots, the explorer and the report."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

from foldviz.errors import FoldvizError
from foldviz.folding import KINDS

FONT = "Inter, system-ui, 'Segoe UI', 'Helvetica Neue', Arial, 'Liberation Sans', 'DejaVu Sans', sans-serif"


@dataclass(frozen=True)
class Palette:
    background: str
    canvas: str  # behind the graph
    surface: str  # cards and panels
    text: str
    muted: str
    border: str
    edge: str
    accent: str  # the selection; in plots, "after"
    before: str
    good: str
    warning: str
    bad: str
    kinds: Mapping[str, str]  # per kind of step, and "blocked"
    families: Mapping[str, str]  # per family of layers
    heat: tuple[str, ...]  # from no drift to much; `text` is readable on each

    def variables(self) -> dict[str, str]:
        """The CSS custom properties, such as --fv-text, --fv-backward, --fv-backward-soft and --fv-heat3."""
        colours = {f.name: value for f in fields(self) if isinstance(value := getattr(self, f.name), str)}
        for name, colour in {**self.kinds, **self.families}.items():
            soft, line = (mix(self.surface, colour, share) for share in (0.13, 0.5))
            colours[f"{name}-wash"] = mix(self.canvas, colour, 0.05)
            colours |= {name: colour, f"{name}-soft": soft, f"{name}-line": line}
        colours |= {f"heat{level}": colour for level, colour in enumerate(self.heat)}
        return {f"--fv-{name}": colour for name, colour in colours.items()} | {"--fv-font": FONT}

    def css(self) -> str:
        """`variables` as declarations for a CSS rule."""
        return "".join(f"{name}:{value};" for name, value in self.variables().items())


def mix(base: str, tint: str, share: float) -> str:
    pairs = zip(bytes.fromhex(base[1:]), bytes.fromhex(tint[1:]), strict=True)
    return "#" + bytes(round(a + (b - a) * share) for a, b in pairs).hex()


_FAMILIES = ("linear", "norm", "nonlinear", "pool", "join", "other")

LIGHT = Palette(
    background="#ffffff",
    canvas="#f8f9fb",
    surface="#ffffff",
    text="#1b2330",
    muted="#5b6678",
    border="#d9dee7",
    edge="#8b96a8",
    accent="#2563eb",
    before="#8b96a8",
    good="#0b8262",
    warning="#b85c00",
    bad="#cf2d43",
    kinds={name: kind.colours["light"] for name, kind in KINDS.items()} | {"blocked": "#cf2d43"},
    families=dict(zip(_FAMILIES, ("#2f66d8", "#e08a00", "#12a077", "#8b5cd6", "#56708f", "#8b96a8"), strict=True)),
    heat=("#f4f6f9", "#fdf3d0", "#fde3a0", "#fcc978", "#faa65e", "#f5825a", "#ec6064"),
)
DARK = Palette(
    background="#111111",
    canvas="#14171d",
    surface="#1d222b",
    text="#e8ecf3",
    muted="#a0abbd",
    border="#343c4a",
    edge="#6d798d",
    accent="#6ea3ff",
    before="#7f8ba0",
    good="#3fcf9f",
    warning="#f5a840",
    bad="#ff7585",
    kinds={name: kind.colours["dark"] for name, kind in KINDS.items()} | {"blocked": "#ff7585"},
    families=dict(zip(_FAMILIES, ("#6ea3ff", "#f5a840", "#3fcf9f", "#b794ff", "#93abc9", "#7f8ba0"), strict=True)),
    heat=("#20252e", "#3a3526", "#554422", "#744d1f", "#934d22", "#ae422d", "#c22f45"),
)
PALETTES = {"light": LIGHT, "dark": DARK}


def palette(theme: str) -> Palette:
    if theme not in PALETTES:
        raise FoldvizError(f"There is no theme {theme!r}. Choose 'light' or 'dark'.")
    return PALETTES[theme]
