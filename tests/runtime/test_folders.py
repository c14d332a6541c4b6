"""Data in folders: the order of the files, links, and the depths of pictures."""

import numpy as np
import pytest
from PIL import Image

import foldviz as fv
from foldviz.graph import Port
from tests.runtime.test_data import X, batches, network

RAMP = np.linspace(0.1, 0.9, 16, dtype="f").reshape(4, 4)


def test_numbered_files_come_in_their_order(tmp_path):
    for index, x in enumerate(X[:33]):
        (folder := tmp_path / f"part{index // 11 * 5}").mkdir(exist_ok=True)
        np.save(folder / f"sample_{index}.npy", x)
    assert np.array_equal(np.concatenate([batch.feeds["x1"] for batch in batches(network(), tmp_path)]), X[:33])


def test_linked_folders_are_read_once(tmp_path):
    for name in ("cats", "val/dog", "train"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "a.png").touch()
    links = {"val/cat": "cats", "val/latest": "val/dog", "val/up": ".", "cats/back": "val", "val/loop": "val/loop"}
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert fv.Images(tmp_path / "val").files() == [tmp_path / "val/cat/a.png", tmp_path / "val/dog/a.png"]


def test_a_broken_link_is_an_error_rather_than_a_missing_sample(tmp_path):
    np.save(tmp_path / "0.npy", X[0])
    (tmp_path / "1.npy").symlink_to("gone")
    with pytest.raises(fv.FoldvizError, match=r"1\.npy: cannot be read"):
        batches(network(), tmp_path)


def read(path, pixels, dtype=np.float32, **options):
    Image.fromarray(pixels).save(path)
    return fv.Images(path.parent, **options).read(path, Port.of("x", dtype, (1, 3, 4, 4)))


WORDS = np.rint(RAMP * 4095).astype(np.uint16)  # 12 bits in 16, of which 8 would keep too few


@pytest.mark.parametrize(
    ("name", "pixels", "options", "expected"),
    [
        ("a.tif", RAMP, {"scale": 1}, RAMP),
        ("a.tif", RAMP - 0.5, {"scale": 1, "mean": 0.5, "std": 2}, (RAMP - 1) / 2),
        ("a.tif", RAMP * 255, {}, RAMP),
        ("a.tif", RAMP, {"scale": 1 / 255}, RAMP / 255),
        ("a.tif", RAMP, {"scale": 255, "dtype": np.uint8}, np.rint(RAMP * 255)),
        ("a.tif", WORDS.astype(np.int32) - 1000, {"scale": 1}, WORDS - 1000.0),
        ("a.tif", WORDS.astype(">u2"), {}, WORDS / 65535),
        ("a.png", WORDS, {}, WORDS / 65535),
        ("a.pgm", WORDS, {}, WORDS / 65535),
        ("a.png", WORDS, {"dtype": np.uint8}, np.rint(WORDS / 257)),
        ("a.png", RAMP > 0.5, {}, RAMP > 0.5),
    ],
)
def test_pictures_keep_their_depth(tmp_path, name, pixels, options, expected):
    np.testing.assert_allclose(read(tmp_path / name, pixels, **options), np.stack([expected] * 3), rtol=1e-6)


@pytest.mark.parametrize("pixels", [RAMP, WORDS.astype(np.int32)])
def test_a_picture_of_another_range_needs_its_scale(tmp_path, pixels):
    with pytest.raises(fv.FoldvizError, match=r"a\.tif: .* no fixed range.* scale=1"):
        read(tmp_path / "a.tif", pixels)
