"""Make assets/explorer.png, the picture that opens the README: python -m scripts.screenshot"""

import tempfile
from pathlib import Path

from tests.lab import jupyter

PICTURE = Path(__file__).parent.parent / "assets" / "explorer.png"
CELL = """\
import foldviz as fv
explorer = fv.explore(fv.examples.tiny(), *fv.examples.samples(), height=580)
explorer.position = 7
explorer"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, jupyter(folder) as lab:
        notebook = lab.open(CELL, size={"width": 1540, "height": 1100}, scale=2)
        page = notebook.page
        page.wait_for_selector(".fx-verdict")
        page.wait_for_function("document.querySelector('img[data-picture]').naturalWidth > 1000")  # the sharp one
        page.wait_for_timeout(1000)  # for the camera to come to rest
        PICTURE.parent.mkdir(exist_ok=True)
        page.locator(".fx-explorer").screenshot(path=PICTURE)


if __name__ == "__main__":
    main()
