"""The shapes of the inputs that Input and data layers stand for."""

from collections.abc import Mapping, Sequence

from foldviz.formats.caffe.caffemodel import Blob
from foldviz.formats.caffe.definition import Definition, LayerEntry, shapes_in
from foldviz.formats.caffe.prototxt import Message
from foldviz.graph import Shape


def declared_inputs(definition: Definition, blobs: Mapping[str, Sequence[Blob]]) -> dict[str, Shape | None]:
    inputs = dict(definition.header_inputs())
    for entry in definition.layers:
        if entry.kind == "Input":
            shapes = shapes_in(entry.block.child("input_param"), "shape")
            inputs |= {top: shapes[min(i, len(shapes) - 1)] if shapes else None for i, top in enumerate(entry.tops)}
        elif entry.loads_data:
            image = _image_shape(entry, _first_channels(definition.layers, entry.tops[0], blobs))
            stated = shapes_in(entry.block.child("dummy_data_param"), "shape")
            shapes = stated + stated[-1:] * len(entry.tops)
            for index, top in enumerate(entry.tops):
                if top in entry.inputs:
                    inputs[top] = shapes[index] if shapes else None if index else image
    return inputs


def _image_shape(entry: LayerEntry, channels: int | None) -> Shape:
    block = entry.block
    transform = block.child("transform_param")
    places = [transform, transform.child("resize_param"), *(block.child(k) for k in block.fields if "data_param" in k)]
    greys = (place.flag("force_gray", False) or not place.flag("is_color", True) for place in places)
    usual = 1 if any(greys) else max(len(transform.numbers("mean_value")), 3)
    # A batch for training says nothing of the deploy network's.
    trains = any(rule.choice("phase", ("TEST",)) == "TRAIN" for rule in block.children("include"))
    return (
        (None if trains else _first(places, "batch_size", "num")) or 1,
        channels or _first(places, "channels") or usual,
        _first(places, "crop_size", "crop_h", "crop_height", "new_height", "height") or "height",
        _first(places, "crop_size", "crop_w", "crop_width", "new_width", "width") or "width",
    )


def _first(places: Sequence[Message], *keys: str) -> int | None:
    return next((size for key in keys for place in places for size in place.integers(key, least=0) if size), None)


def _first_channels(layers: Sequence[LayerEntry], blob: str, blobs: Mapping[str, Sequence[Blob]]) -> int | None:
    """A data layer does not say how many channels it loads, but the first weights that meet them do."""
    for entry in layers:
        if blob in entry.bottoms and (own := blobs.get(entry.name)):
            weight = own[0].values
            if entry.kind == "Convolution" and len(weight.shape) > 1:
                return weight.shape[1] * entry.block.child("convolution_param").integer("group", 1, least=1)
            return weight.size if entry.kind in ("BatchNorm", "BN", "Scale") else None
    return None
