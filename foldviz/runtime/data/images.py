"""A folder of pictures as input, with the preprocessing that only the user knows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from foldviz.errors import BadFile, FoldvizError
from foldviz.graph import Array, Port
from foldviz.runtime.data.folders import files_in
from foldviz.saving import PathLike, expanded
from foldviz.text import shape_text

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

SUFFIXES = frozenset((".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"))
_CHANNELS = (1, 3)
# A picture of floats is taken to run from 0 to 255 only if its largest value lies between these.
LEAST_PEAK, MOST_PEAK = 8, 512


@dataclass(frozen=True)
class Images:
    """The pictures in a folder and its subfolders, in natural order, each as (pixels * scale - mean) / std.

    `size` is one number or (height, width); by default it is the network's. `order` is "rgb" or "bgr", and `mean` and
    `std` follow that order. With `crop`, a picture is cut to the right proportions around its centre, not squeezed.
    `scale` is 1/255 by default; for a network that takes pixels from 0 to 255, give `scale=1`. Pixels of 16 bits are
    brought to 0..255 first, and floats are taken as they are stored. The network's input tells its layout.
    """

    folder: PathLike
    size: int | Sequence[int] | None = None
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    order: str = "rgb"
    scale: float | None = None
    crop: bool = True

    def __post_init__(self) -> None:
        if self.order.lower() not in ("rgb", "bgr"):
            raise FoldvizError(f"The channel order is 'rgb' or 'bgr', not {self.order!r}.")
        if not np.all(self.std):
            raise FoldvizError("Pixels cannot be divided by a std of 0.")
        if self.size is not None and (np.size(self.size) not in (1, 2) or np.min(self.size) < 1):
            raise FoldvizError(f"The size is one positive number or (height, width), not {self.size}.")
        if np.max(self.mean) > 255 * self._scale * 1.01:
            raise FoldvizError(
                f"A mean of {self.mean} lies above every pixel, since pixels are scaled to 0..{255 * self._scale:.3g} "
                "first. Give scale=1 to keep them at 0..255."
            )

    @property
    def _scale(self) -> float:
        return 1 / 255 if self.scale is None else self.scale

    def files(self) -> list[Path]:
        if found := files_in(expanded(self.folder), SUFFIXES):
            return found
        raise BadFile(self.folder, "there are no pictures here. Check the path.")

    def read(self, path: Path, port: Port) -> Array:
        """One picture, laid out for this input, without the batch axis."""
        from PIL import Image, ImageOps

        channels, channels_last, (height, width) = self._geometry(port)
        try:
            with Image.open(path) as file:
                has_range = file.mode not in ("F", "I") or (file.mode, file.format) == ("I", "PPM")
                picture = _converted(ImageOps.exif_transpose(file), channels, has_range)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise BadFile(path, f"this picture cannot be read ({error}). Remove or replace it.") from error
        if not has_range and self.scale is None:
            _require_usual_range(path, np.asarray(picture))
        resize = ImageOps.fit if self.crop else Image.Image.resize
        pixels: Array = np.atleast_3d(np.asarray(resize(picture, (width, height), Image.Resampling.BILINEAR)))
        pixels = np.broadcast_to(pixels, (height, width, channels))
        pixels = pixels[..., ::-1] if self.order.lower() == "bgr" else pixels
        if port.dtype != np.uint8:
            pixels = (pixels * self._scale - np.asarray(self.mean)) / np.asarray(self.std)
        elif picture.mode == "F":  # such a network scales its pixels itself, and takes whole numbers
            pixels = np.rint(pixels if has_range else pixels * (self.scale or 1))
        return pixels if channels_last else np.moveaxis(pixels, -1, 0)

    def _geometry(self, port: Port) -> tuple[int, bool, tuple[int, int]]:
        shape = port.shape or ()
        if len(shape) != 4 or (shape[1] not in _CHANNELS and shape[3] not in _CHANNELS):
            raise FoldvizError(f"The input {port.name!r} is {shape_text(port.shape)}, which is no batch of pictures.")
        channels_last = shape[1] not in _CHANNELS
        channels = 1 if shape[3 if channels_last else 1] == 1 else 3
        if {np.size(self.mean), np.size(self.std)} - {1, channels}:
            raise FoldvizError(
                f"The input {port.name!r} takes one mean and std, or one for each of {channels} channels."
            )
        declared = shape[1:3] if channels_last else shape[2:]
        height, width = declared if self.size is None else np.broadcast_to(self.size, 2).tolist()
        if not (isinstance(height, int) and isinstance(width, int)):
            raise FoldvizError(f"The input {port.name!r} leaves its height and width open. Give the pictures a size.")
        return channels, channels_last, (height, width)


def _converted(picture: "Picture", channels: int, has_range: bool) -> "Picture":
    """Pillow's modes of more than 8 bits are grey. They become floats, since `convert` would clip and round them."""
    from PIL import Image

    if not picture.mode.startswith(("F", "I")):
        return picture.convert("L" if channels == 1 else "RGB")
    return Image.fromarray(np.asarray(picture, np.float32) / (257 if has_range else 1))


def _require_usual_range(path: Path, pixels: Array) -> None:
    if pixels.any() and not LEAST_PEAK < np.abs(pixels).max() < MOST_PEAK:
        raise BadFile(
            path,
            f"this picture's type has no fixed range, and its values run from {pixels.min():.3g} to {pixels.max():.3g} "
            "rather than from 0 to 255. Say what to multiply them by: scale=1 (or --scale 1) keeps them as they are.",
        )
