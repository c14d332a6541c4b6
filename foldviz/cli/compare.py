"""`foldviz compare`: compare two models, print the findings and the verdict, and write the files asked for."""

from argparse import Namespace
from pathlib import Path
from textwrap import fill
from typing import Any

from foldviz.api.comparison import Comparison, compare
from foldviz.api.network import Network
from foldviz.cli.models import data_of, load_model
from foldviz.cli.output import CANNOT_TELL, DIFFERENT, LOSSY, SUCCESS, report
from foldviz.diagnosis.findings import Finding
from foldviz.drift import Outcome
from foldviz.formats.recordings import is_recording
from foldviz.formats.saving import files_written
from foldviz.quantizing.remedies import Remedies
from foldviz.runtime.data.source_files import data_files
from foldviz.saving import require_writable
from foldviz.table import Table
from foldviz.text import counted, listed, printable

SHOWN_BLOCKS = 5
STATUSES = {Outcome.SAME: SUCCESS, Outcome.LOSSY: LOSSY, Outcome.DIFFERENT: DIFFERENT, Outcome.CANNOT_TELL: CANNOT_TELL}


def run(arguments: Namespace) -> int:
    original, converted = load_model(arguments, arguments.original, arguments.original_weights), arguments.converted
    if not is_recording(converted):
        converted = load_model(arguments, converted, arguments.converted_weights)
    data = data_of(arguments)
    _require_writable(arguments, original, converted, data)
    options = {name: getattr(arguments, name) for name in ("labels", "providers", "number_type", "scales")}
    result = compare(original, converted, data, pairs=dict(arguments.pair or ()), **options)
    is_deployed = isinstance(converted, Network) and converted.source.is_deployed  # it gets advice, and no repair
    if arguments.no_remedies:
        result.remedies = Remedies()
    outcome, latency = result.verdict.outcome, result.latency() if arguments.latency else None
    findings = [_finding(number, found) for number, found in enumerate(result.findings, 1)]
    repair = arguments.repair if not is_deployed else None
    written = _write(result, arguments, repair)
    timing = latency and {"original": latency.original, "converted": latency.converted}
    unmatched = listed(f"{row.kind} '{row.name}' ({row.side})" for row in result.unmatched)
    report(
        arguments,
        {**result.to_dict(), "remedies": result.remedies.records(), "latency_seconds": timing, "written": written}
        if arguments.json
        else {},
        *findings,
        result.verdict,
        result.scores,
        repr(result.remedies) if result.remedies.caption else "",
        repr(latency) if latency else "",
        Table(result.ranking[:SHOWN_BLOCKS], result.ranking.columns, "The blocks with the largest error of their own:"),
        f"{counted(len(result.layers), 'layer')} matched." + (f" Without a partner: {unmatched}." if unmatched else ""),
        result.changes_to_make() if arguments.repair and is_deployed else "",
        "No fault was found to repair." if repair and not _has_repair(result) else "",
        f"Wrote {listed(map(str, written))}" if written else "",
    )
    return SUCCESS if result.verdict.same and not arguments.strict else STATUSES[outcome]


def _has_repair(result: Comparison) -> bool:
    return result.verdict.outcome is Outcome.DIFFERENT or bool(result.remedies)


def _finding(number: int, found: Finding) -> str:
    paragraphs = (found.explanation, found.details, f"Fix: {found.fix}")
    lines = (fill(printable(text), 100, initial_indent="  ", subsequent_indent="  ") for text in paragraphs if text)
    return "\n".join([printable(f"Finding {number}: {found.cause} at '{found.layer}'"), *lines])


def _require_writable(arguments: Namespace, original: Network, converted: Network | Path, data: Any) -> None:
    """Ahead of the comparison, which may take long."""
    sources = original.read_from | data_files(converted, data, arguments.labels, arguments.scales)
    files, models = [path for path in (arguments.html, arguments.csv) if path], []
    if isinstance(converted, Network):
        sources |= converted.read_from
        if arguments.repair:
            files, models = [*files, *files_written(converted, arguments.repair)], [arguments.repair]
    require_writable(*files, overwrite=arguments.force, sources=sources, models=models)


def _write(result: Comparison, arguments: Namespace, repair: Path | None) -> list[Path]:
    written = []
    if arguments.html:
        written.append(result.save_html(arguments.html, overwrite=arguments.force))
    if arguments.csv:
        result.layers.to_csv(arguments.csv)
        written.append(arguments.csv)
    if repair and _has_repair(result):
        written += result.repaired().save(repair, overwrite=arguments.force)
    return written
