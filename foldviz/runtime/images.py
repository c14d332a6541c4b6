"""A folder of pictures as input, with the preprocessing that only the user knows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from foldviz.errors import BadFile, FoldvizError
from foldviz.graph import Array, Port
from foldviz.saving import PathLike, expanded
from foldviz.text import shape_text

SUFFIXES = frozenset((".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"))
_CHANNELS = (1, 3)


@dataclass(frozen=True)
class Images:
    """The pictures in a folder and its subfolders, in order of their paths, each as (pixels / 255 - mean) / std.

    `size` is one number or (height, width); by default it is the network's. `order` is "rgb" or "bgr", and `mean` and
    `std` follow that order. With `crop`, a picture is cut to the right proportions around its centre, not squeezed.
    For a network that takes pixels from 0 to 255, give `scale=1`. The network's input tells its layout.
    """

    folder: PathLike
    size: int | Sequence[int] | None = None
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    order: str = "rgb"
    scale: float = 1 / 255
    crop: bool = True

    def __post_init__(self) -> None:
        if self.order.lower() not in ("rgb", "bgr"):
            raise FoldvizError(f"The channel order is 'rgb' or 'bgr', not {self.order!r}.")
        if not np.all(self.std):
            raise FoldvizError("Pixels cannot be divided by a std of 0.")
        if self.size is not None and (np.size(self.size) not in (1, 2) or np.min(self.size) < 1):
            raise FoldvizError(f"The size is one positive number or (height, width), not {self.size}.")
        if np.max(self.mean) > 255 * self.scale * 1.01:
            raise FoldvizError(
                f"A mean of {self.mean} lies above every pixel, since pixels are scaled to 0..{255 * self.scale:.3g} "
                "first. Give scale=1 to keep them at 0..255."
            )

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
                picture = ImageOps.exif_transpose(file)
                if picture.mode.startswith("I"):  # conversion would clip 16-bit pixels instead of scaling them
                    picture = picture.point(lambda value: value / 257)
                picture = picture.convert("L" if channels == 1 else "RGB")
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise BadFile(path, f"this picture cannot be read ({error}). Remove or replace it.") from error
        resize = ImageOps.fit if self.crop else Image.Image.resize
        pixels = np.asarray(resize(picture, (width, height), Image.Resampling.BILINEAR)).reshape(
            height, width, channels
        )
        pixels = pixels[..., ::-1] if self.order.lower() == "bgr" else pixels
        if port.dtype != np.uint8:  # such a network scales its pixels itself
            pixels = (pixels * self.scale - np.asarray(self.mean)) / np.asarray(self.std)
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


def files_in(folder: Path, suffixes: frozenset[str]) -> list[Path]:
    """Hidden files and folders are left out: macOS and Jupyter put copies and lookalikes there."""
    paths = (path for path in folder.rglob("*") if path.suffix.lower() in suffixes and path.is_file())
    return sorted(path for path in paths if not any(part.startswith(".") for part in path.relative_to(folder).parts))
