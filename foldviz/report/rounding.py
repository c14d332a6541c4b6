"""What rounding costs and what lowers it, as HTML for the report and the explorer."""

from collections.abc import Sequence

from foldviz.quantizing.remedies import Remedies
from foldviz.quantizing.sensitivity import Sensitivity
from foldviz.report.markup import Html, action, join, row, table, tag
from foldviz.text import percent

MAX_ROWS = 12


def remedies(tried: Remedies) -> Html:
    if not tried.caption:
        return Html()
    rows = (row(remedy.advice, percent(remedy.error)) for remedy in tried)
    return join(
        tag("h3", "Remedies"),
        tag("p.muted", tried.caption),
        table(("remedy", "error"), rows, "numbers") if tried else None,
    )


def sensitivity(rows: Sequence[Sensitivity], caption: str, selected: str = "") -> Html:
    """The rows name the original's layers."""

    def line(each: Sensitivity) -> Html:
        cells = (
            each.layer,
            "result" if each.kind == "activation" else each.kind,
            percent(each.error),
            f"{each.share:.0%}",
        )
        return row(*cells, tabindex=0, aria_selected=each.layer == selected, **action("select", layer=each.layer))

    listing = table(("layer", "tensor", "error", "share"), map(line, rows[:MAX_ROWS]), "numbers.below-plots")
    return join(tag("h3", "The costliest tensors"), tag("p.muted", caption), listing)
