import pickle

import numpy as np
import pytest
from PIL import Image

import foldviz as fv
from foldviz.runtime.data.dataset import Data
from tests.networks import Model

X = np.random.default_rng(0).standard_normal((70, 3, 4, 4)).astype("f")
Y = np.arange(70)


def network(*shape, dynamic=True):
    m = Model()
    return fv.load(m.proto(m.op("Relu", m.input(*shape or (1, 3, 4, 4), dynamic=dynamic))))


def batches(net, inputs, labels=None, size=1):
    parts = [pickle.loads(pickle.dumps(part)) for part in Data(net, inputs, labels).parts()]
    return [batch for part in parts for batch in part.batches(net, size)]


def npy(folder):
    np.save(folder / "x.npy", X)
    return folder / "x.npy", Y


def npz(folder):
    np.savez(folder / "x.npz", x1=X, labels=Y)
    return str(folder / "x.npz"), None


def many_files(folder):
    for index, sample in enumerate(X):
        np.save(folder / f"{index:02}.npy", sample)
    (folder / "._00.npy").write_text("a Mac's leftover")
    return folder, list(Y)


FORMS = [
    lambda _: (X, Y),
    lambda _: ((X, Y), None),
    lambda _: ({"x1": X.astype(float)}, Y),
    lambda _: (X.tolist(), Y),
    lambda _: (list(X), Y),
    lambda _: ((X[i : i + 32] for i in range(0, 70, 32)), Y),
    lambda _: (([X[i : i + 32], Y[i : i + 32]] for i in range(0, 70, 32)), None),
    lambda _: (zip(X, Y.tolist(), strict=True), None),
    npy,
    npz,
    many_files,
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dynamic", [True, False])
def test_every_form_gives_the_same_samples_and_labels(form, dynamic, tmp_path):
    found = batches(network(dynamic=dynamic), *form(tmp_path), size=8)
    assert max(len(batch.feeds["x1"]) for batch in found) <= (8 if dynamic else 1)
    assert np.array_equal(np.concatenate([batch.feeds["x1"] for batch in found]), X)
    assert np.array_equal(np.concatenate([batch.labels for batch in found]), Y)


@pytest.mark.parametrize(
    ("net", "inputs", "labels", "words"),
    [
        (network(), X, Y[:69], "more samples than the 69 labels"),
        (network(), X[:5], Y, "70 labels for 5 samples"),
        (network(), iter([]), None, "no sample"),
        (network(), None, Y, "Labels need"),
        (network(4, 3, 4, 4, dynamic=False), X, None, "batches of exactly 4"),
    ],
)
def test_data_that_does_not_add_up_is_refused(net, inputs, labels, words):
    with pytest.raises(fv.FoldvizError, match=words):
        batches(net, inputs, labels)


def test_pictures_follow_the_given_scaling_and_the_networks_layout(tmp_path):
    Image.new("RGBA", (20, 10), (255, 51, 0, 255)).save(tmp_path / "a.PNG")
    Image.fromarray(np.full((8, 8), 51 * 257, np.uint16)).save(tmp_path / "b.png")
    images = fv.Images(tmp_path, mean=(0, 0.1, 0.5), std=0.5, order="bgr")
    first, second = (batch.feeds["x1"] for batch in batches(network(), images))
    assert first.shape == (1, 3, 4, 4)
    assert np.allclose(first[0, :, 2, 2], [0, 0.2, 1])
    assert np.allclose(second[0, :, 2, 2], [0.4, 0.2, -0.6])
    assert np.allclose(batches(network(1, 4, 4, 3), images)[0].feeds["x1"][0, 2, 2], [0, 0.2, 1])


def test_pictures_are_never_scaled_by_guesswork(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.jpg")
    with pytest.raises(fv.FoldvizError, match="need the scaling"):
        batches(network(), tmp_path)
    with pytest.raises(fv.FoldvizError, match="scale=1"):
        fv.Images(tmp_path, mean=(104, 117, 123))
    (tmp_path / "b.jpg").write_text("<html>")
    with pytest.raises(fv.FoldvizError, match=r"b\.jpg: this picture cannot be read"):
        batches(network(), fv.Images(tmp_path))
