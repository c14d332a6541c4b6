"""`foldviz compare`."""

from argparse import Namespace
from pathlib import Path
from textwrap import fill

from foldviz.cli.models import data_of, load_model
from foldviz.cli.output import DIFFERENT, SAME, report
from foldviz.drift import Comparison, compare
from foldviz.drift.diagnosis.finding import Finding
from foldviz.drift.recordings import is_recording
from foldviz.formats.registry import destination
from foldviz.saving import require_writable
from foldviz.table import Table
from foldviz.text import counted, listed, printable

SHOWN_BLOCKS = 5


def run(arguments: Namespace) -> int:
    repairs = destination(arguments.repair)[1] if arguments.repair else []
    for path in filter(None, [arguments.html, arguments.csv, *repairs]):
        require_writable(path, arguments.force)
    original, converted = load_model(arguments, arguments.original, arguments.original_weights), arguments.converted
    if not is_recording(converted):
        converted = load_model(arguments, converted, arguments.converted_weights)
    result = compare(
        original,
        converted,
        data_of(arguments),
        labels=arguments.labels,
        pairs=dict(arguments.pair or ()),
        providers=arguments.providers,
    )
    same, latency = result.verdict.same, result.latency() if arguments.latency else None
    findings = [] if same else [_finding(number, found) for number, found in enumerate(result.findings, 1)]
    written = _write(result, arguments, repairs)
    timing = latency and {"original": latency.original, "converted": latency.converted}
    alone = listed(f"{row.kind} '{row.name}' ({row.side})" for row in result.unmatched)
    report(
        arguments,
        {**result.to_dict(), "latency_seconds": timing, "written": written} if arguments.json else {},
        *findings,
        result.verdict,
        repr(result.accuracy) if result.accuracy else "",
        repr(latency) if latency else "",
        Table(result.ranking[:SHOWN_BLOCKS], result.ranking.columns, "The blocks with the largest error of their own:"),
        f"{counted(len(result.layers), 'layer')} matched." + (f" Without a partner: {alone}." if alone else ""),
        "There is nothing to repair." if repairs and same else "",
        f"Wrote {listed(map(str, written))}" if written else "",
    )
    return SAME if same else DIFFERENT


def _finding(number: int, found: Finding) -> str:
    paragraphs = (found.explanation, found.details, f"Fix: {found.fix}")
    lines = (fill(printable(text), 100, initial_indent="  ", subsequent_indent="  ") for text in paragraphs if text)
    return "\n".join([printable(f"Finding {number}: {found.cause} at '{found.layer}'"), *lines])


def _write(result: Comparison, arguments: Namespace, repairs: list[Path]) -> list[Path]:
    written = []
    if arguments.html:
        written.append(result.save_html(arguments.html, overwrite=arguments.force))
    if arguments.csv:
        result.layers.to_csv(arguments.csv)
        written.append(arguments.csv)
    if repairs and not result.verdict.same:
        written += result.repaired().save(*repairs, overwrite=arguments.force)
    return written
