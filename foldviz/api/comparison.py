"""`Comparison` and `fv.compare`. Methods import the plots and the report when called, since those load slowly."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from foldviz.api.backends import backend_for, twin_backend
from foldviz.api.network import Network
from foldviz.diagnosis.result import Diagnosis
from foldviz.drift import Pins
from foldviz.drift.measuring import Metric
from foldviz.drift.pipeline import first_batches, measure
from foldviz.drift.recording_pipeline import measure_recording
from foldviz.errors import FoldvizError
from foldviz.formats.loading import is_module
from foldviz.formats.recordings import Scales, is_recording, read_recording, with_number_type
from foldviz.progress import one_bar
from foldviz.runtime.backends.onnx_runtime import Providers
from foldviz.runtime.data.source_files import tracking_files
from foldviz.saving import PathLike


class Comparison(Diagnosis):
    """The result of `fv.compare`: the measured drift, its verdict and findings, and their plots."""

    original: Network

    def repaired(self) -> Network:
        """The converted network with its faulty blocks put right, or quantised again by the best remedy."""
        return Network.of(super().repaired())

    def save_html(self, path: PathLike, overwrite: bool = True, *, classes: Sequence[str] = ()) -> Path:
        """Write a report that needs no network and no kernel. `classes` names the classes of the flipped samples."""
        from foldviz.report import save_html

        return save_html(self, path, overwrite, classes)

    def plot_weights(self, layer: str, ax: Any = None, **options: Any) -> Any:
        """Each channel's weights before and after."""
        return self._plot("weights", layer, ax=ax, **options)

    def plot_factors(self, layer: str, ax: Any = None, **options: Any) -> Any:
        """The factor that each channel got; after a forward fold, each input channel."""
        return self._plot("factors", layer, ax=ax, **options)

    def plot_bias(self, layer: str, ax: Any = None, **options: Any) -> Any:
        """Each channel's bias before and after, and the exact fold's where that is another."""
        return self._plot("bias", layer, ax=ax, **options)

    def plot_weight_error(self, layer: str, ax: Any = None, **options: Any) -> Any:
        """Each channel's distance from the exact fold."""
        return self._plot("weight_error", layer, ax=ax, **options)

    def plot_channels(self, layer: str, ax: Any = None, **options: Any) -> Any:
        """The error of each channel of a layer's result; `metric` chooses the measure."""
        return self._plot("channels", layer, ax=ax, **options)

    def plot_depth(self, ax: Any = None, **options: Any) -> Any:
        """The error along the network, with the band that rounding explains."""
        return self._plot("depth", ax=ax, **options)

    def plot_heatmap(self, ax: Any = None, **options: Any) -> Any:
        """The error of every layer and channel."""
        return self._plot("heatmap", ax=ax, **options)

    def plot_histograms(self, layer: str, channel: int = 0, ax: Any = None, **options: Any) -> Any:
        """One channel's values in both networks."""
        return self._plot("histograms", layer, channel, ax=ax, **options)

    def plot_map(self, layer: str, channel: int = 0, ax: Any = None, **options: Any) -> Any:
        """Where in the image one channel differs."""
        return self._plot("error_map", layer, channel, ax=ax, **options)

    def plot_difference(self, finding: int = 0, ax: Any = None, **options: Any) -> Any:
        """The two activation curves or the two weights of a finding, by its place in `findings`."""
        from foldviz import plots

        if not -len(self.findings) <= finding < len(self.findings):
            raise FoldvizError(f"There is no finding {finding}: this comparison has {len(self.findings)}.")
        return plots.difference(self.findings[finding], ax, **options)

    def plot_ranges(self, layer: str | None = None, kind: str | None = None, axes: Any = None, **options: Any) -> Any:
        """A layer's "activation" or "weight" ranges on an 8-bit grid, on three axes; by default the costliest."""
        from matplotlib import pyplot

        from foldviz import plots

        if layer is None:
            if not (rounded := [row for row in self.costliest_tensors if kind in (None, row.kind)]):
                raise FoldvizError(
                    f"No {kind or 'tensor'} is rounded here. Name a layer, and 'activation' or 'weight'."
                )
            layer, kind = rounded[0].layer, rounded[0].kind
        rows = self.ranges.of(layer, kind or "activation")
        axes = pyplot.subplots(len(rows), figsize=(7.5, 5.4), layout="constrained")[1] if axes is None else axes
        return [plots.ranges(row, ax, **options) for row, ax in zip(rows, axes, strict=True)]

    def _plot(self, name: str, *arguments: Any, **options: Any) -> Any:
        from foldviz import plots

        return getattr(plots, name)(self, *arguments, **options)


@one_bar()
def compare(
    original: Any,
    converted: Any,
    inputs: Any = None,
    *,
    labels: Any = None,
    metric: Metric | None = None,
    pairs: Pins | None = None,
    providers: Providers = None,
    executor: Any = None,
    number_type: str | None = None,
    scales: Scales | None = None,
) -> Comparison:
    """Compare a network with its folded or converted twin, layer by layer, with no help from names.

    Each side is a network or anything that `fv.load` takes; `converted` may also be recorded activations. `inputs` are
    in the original's layout: arrays, dicts, files, `fv.Images` or any iterable of batches; by default, seeded random
    values. `labels` or `metric` add the accuracy. `pairs` pins layers or tensors of the original to those of the twin.
    `providers` go to ONNX Runtime, and `executor` is a `concurrent.futures` executor or a Dask client.
    A recording may state its `number_type`, and the `scales` of its quantised tensors.
    A PyTorch module runs eagerly, and takes its example from `inputs`.
    """
    inputs, files = tracking_files(inputs, labels)
    if is_module(original) or is_module(converted):
        from foldviz.api.modules import with_eager_modules

        original, converted, inputs = with_eager_modules(original, converted, inputs, providers)
    own = backend_for(original, providers)
    if is_recording(converted):
        recording = with_number_type(read_recording(converted), number_type, scales)
        measured = measure_recording(own, recording, inputs, labels, metric, pairs)
    elif number_type or scales:
        raise FoldvizError("number_type and scales describe a recording. A model's file declares its own.")
    else:
        measured = measure(own, twin_backend(converted, own.graph, providers), inputs, labels, metric, pairs, executor)
    result = Comparison(measured).protecting(files)
    result.calibration = inputs if result.number_type == "int8" and not isinstance(inputs, Iterator) else None
    return result


def compare_first(original: Any, converted: Any, inputs: Any, batches: int, providers: Providers = None) -> Comparison:
    """`compare` on the first few batches, whose activations are kept for `against`."""
    own = backend_for(original, providers)
    return Comparison.on(first_batches(own, twin_backend(converted, own.graph, providers), inputs, batches))
