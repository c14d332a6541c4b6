"""Networks and data to try foldviz on: a trained one (`embedded`), `imagenet` classifiers, and made-up `toys`."""

from foldviz.examples.embedded import CLASSES, files, samples, tiny
from foldviz.examples.imagenet import mobilenet_v2, photo, resnet18, resnet50
from foldviz.examples.toys import toy

__all__ = ["CLASSES", "files", "mobilenet_v2", "photo", "resnet18", "resnet50", "samples", "tiny", "toy"]
