"""`foldviz show`: list a model's patterns and refusals, and optionally draw its graph or save its steps."""

from argparse import Namespace

from foldviz.api.stepper import Stepper
from foldviz.cli.models import counts, load_model
from foldviz.cli.output import SUCCESS, report
from foldviz.folding import Refusal, Step
from foldviz.folding.overview import pattern_table
from foldviz.saving import require_writable
from foldviz.table import Table
from foldviz.text import listed


def run(arguments: Namespace) -> int:
    network = load_model(arguments, arguments.model, arguments.weights)
    written = [path for path in (arguments.output, arguments.html) if path]
    require_writable(*written, overwrite=arguments.force, sources=network.read_from)
    stepper = Stepper(network, target=arguments.target)
    found = pattern_table(stepper)
    if arguments.html:
        stepper.save_html(arguments.html, arguments.force, theme=arguments.theme)
    if arguments.output:
        from foldviz.drawing import draw

        draw(stepper, theme=arguments.theme).save(arguments.output, overwrite=arguments.force)
    steps = [row for row in found if isinstance(row, Step)]
    report(
        arguments,
        {
            "model": network.name,
            "format": network.source.format,
            **counts(network),
            "notes": network.source.notes,
            "patterns": found.records(),
            "written": written,
        },
        repr(network).strip("<>").removeprefix("Network "),
        "\n".join(network.source.notes),
        Table(steps, ("kind", "pattern", "layers", "detail")) if steps else "",
        *(f"{row.title}. {row.reason}" for row in found if isinstance(row, Refusal)),
        found.caption,
        f"Wrote {listed(map(str, written))}" if written else "",
    )
    return SUCCESS
