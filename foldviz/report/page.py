"""The frame of an HTML file that needs no network and no kernel, and the scripts and styles that it shares."""

from pathlib import Path

from foldviz.drawing.palette import DARK, LIGHT
from foldviz.report.markup import Content, Html, join, tag

# The content security policy makes the browser refuse any request, whatever a layer is named.
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'; form-action 'none'"


def read(*names: str) -> str:
    """Scripts or styles of this package, joined."""
    return "\n".join(Path(__file__).with_name(name).read_text(encoding="utf-8") for name in names)


def stylesheet() -> str:
    themes = f".fx{{{LIGHT.css()}}}\n.fx[data-theme=dark]{{{DARK.css()}color-scheme:dark}}\n"
    return themes + read("sections.css", "plots.css")


def document(title: str, body: Content, script: str, style: str = "", theme: str = "light") -> str:
    head = join(
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        tag("meta", name="viewport", content="width=device-width"),
        Html('<link rel="icon" href="data:,">'),
        tag("title", title),
        tag("style", Html(stylesheet() + read("page.css") + style)),
    )
    content = join(body, tag("script", Html(read("plots.js") + script)))
    opening = f'<!doctype html><html lang="en"><head>{head}</head><body class="fx" data-theme="{theme}">'
    return f"{opening}{content}</body></html>"
