"""`foldviz fold`: fold a model, check the result by running it, and write it."""

from argparse import Namespace
from collections import Counter
from dataclasses import asdict

from foldviz.cli.models import counts, data_of, load_model
from foldviz.cli.output import SUCCESS, report
from foldviz.errors import FoldvizError
from foldviz.folding import Stepper
from foldviz.folding.overview import already_folded
from foldviz.formats.marks import export_note
from foldviz.formats.saving import destination, files_written, require_storable
from foldviz.graph.tensor import multiplied_out
from foldviz.saving import require_writable
from foldviz.text import counted, listed

SHOWN_REFUSALS = 5


def run(arguments: Namespace) -> int:
    target, files = destination(*arguments.output)
    if arguments.deploy and target != "caffe":
        raise FoldvizError("--deploy fills a Caffe definition, so the output has to be a .prototxt or .caffemodel.")
    network = load_model(arguments, arguments.model, arguments.weights)
    require_storable(network, target, files[0])
    data, sources = data_of(arguments), network.read_from
    if data is not None:
        from foldviz.runtime.data.source_files import data_files  # a fold that is not checked never imports the runtime

        sources |= data_files(data)
    files = files_written(network, *arguments.output)
    require_writable(*files, overwrite=arguments.force, sources=sources, models=arguments.output)
    stepper = Stepper(network, arguments.kinds, arguments.layers, target)
    folded, check = stepper.finish(), None
    if not arguments.no_check:
        from foldviz.drift.fold_check import verify

        # The check reads each folded weight twice and the writer once more, so it is rounded ahead of all three.
        folded = folded.derive(folded.shapes, weights=multiplied_out(folded.weights))
        check = verify(network, folded, data)
        if not check.passed:
            raise FoldvizError(f"The folded network failed its check, so nothing was written. {check.text}")
    options = {"deploy": arguments.deploy} if arguments.deploy else {}
    written = folded.save(*arguments.output, overwrite=arguments.force, **options)

    before, after, savings = counts(network), counts(folded), stepper.savings
    refusals = [f"{refusal.title}. {refusal.reason}" for refusal in stepper.refusals]
    taken = [f"{number} × {pattern}" for pattern, number in Counter(step.pattern for step in stepper.taken).items()]
    cut = export_note(network) if target == "onnx" else ""
    more = len(refusals) - SHOWN_REFUSALS
    report(
        arguments,
        {
            "before": before,
            "after": after,
            "steps": [step.title for step in stepper.taken],
            "refusals": refusals,
            "savings": savings._asdict(),
            "notes": (*network.source.notes, *filter(None, [cut])),
            "check": check and asdict(check),
            "written": written,
        },
        "\n".join(network.source.notes),
        f"{network.name}: BatchNorms {before['batchnorms']} → {after['batchnorms']}, "
        f"nodes {before['nodes']} → {after['nodes']}.\n"
        + (f"{counted(stepper.position, 'step')}: {listed(taken, 8)}.\nThis {savings}." if taken else "Nothing folds."),
        already_folded(stepper),
        *refusals[:SHOWN_REFUSALS],
        f"`foldviz show` gives the reasons for {more} more." if more > 0 else "",
        f"Checked: {check.text}" if check else "Not checked.",
        f"Wrote {listed(map(str, written))}",
        cut,
    )
    return SUCCESS
