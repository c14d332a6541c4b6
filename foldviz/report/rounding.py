"""What rounding costs and what lowers it, as HTML for the report and the explorer."""

from foldviz.quantizing.remedies import Remedies
from foldviz.report.markup import Html, join, row, table, tag
from foldviz.text import percent


def remedies(tried: Remedies) -> Html:
    if not tried.caption:
        return Html()
    rows = (row(percent(remedy.error), remedy.advice) for remedy in tried)
    return join(
        tag("h3", "Remedies"), tag("p.muted", tried.caption), table(("error", "remedy"), rows) if tried else None
    )
