"""Sharing the data among workers gives the serial result."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from threading import current_thread

import numpy as np
import pytest

import foldviz as fv
from foldviz.drift.measuring.streaming import Job
from tests.drift.twins import edited, residual

FILES, LAST_STRAW = 12, 4


@pytest.fixture
def job(tmp_path):
    """`compare`, on a folder of labelled files. One sample in the middle has a label of its own."""
    model, _ = residual(1)
    rng, folder = np.random.default_rng(0), tmp_path / "data"
    folder.mkdir()
    for index in range(FILES):
        labels = [index % 4, LAST_STRAW if index == FILES // 2 else 0]
        np.savez(folder / f"{index:02}.npz", x1=rng.standard_normal((2, 3, 8, 8), np.float32), labels=labels)
    return partial(fv.compare, fv.load(model), edited(model, "bn2", 3, np.zeros_like), folder)


def assert_same(result, serial):
    assert result.samples == serial.samples == 2 * FILES
    assert result.accuracy.to_dict() == serial.accuracy.to_dict()
    assert result.verdict == serial.verdict
    for row, expected in zip(result.layers, serial.layers, strict=True):
        np.testing.assert_array_equal(row.channels.error, expected.channels.error)


def test_threads(job):
    with ThreadPoolExecutor(2) as executor:
        assert_same(job(executor=executor), job())


def test_processes(job):
    with ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn")) as executor:
        assert_same(job(executor=executor), job())
        with pytest.raises(fv.FoldvizError, match="top of a module"):
            job(executor=executor, metric=lambda outputs, labels: 0)


def test_something_else_is_refused(job):
    with pytest.raises(fv.FoldvizError, match="executor= takes"):
        job(executor=4)


@pytest.mark.parametrize("workers", [1, 2])  # with one, the only copy of the networks dies too
def test_dask_with_a_worker_dying(job, tmp_path, workers):
    distributed = pytest.importorskip("distributed")
    grave, here = str(tmp_path / "grave"), os.getpid()

    def metric(outputs, labels):
        if LAST_STRAW in labels and os.getpid() != here and not os.path.exists(grave):  # noqa: PTH110
            os.mkdir(grave)  # noqa: PTH102
            os._exit(1)
        return outputs.argmax(1) == labels

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=workers, **options) as cluster, distributed.Client(cluster) as client:
        assert_same(job(executor=client, metric=metric), job(metric=metric))
    assert (tmp_path / "grave").exists()


def test_batches_in_pairs_add_up_as_single_ones_do(monkeypatch):
    net, (images, labels) = fv.examples.tiny(), (x[:7] for x in fv.examples.samples())
    twin, threads = fv.fold(fv.mistakes.plant(net, "bn-applied-twice", "stem.bn")), set()
    expected = fv.compare(net, twin, images, labels=labels).to_dict()
    measure = Job.measure_batch
    monkeypatch.setattr(Job, "measure_batch", lambda *x, **named: threads.add(current_thread()) or measure(*x, **named))
    monkeypatch.setattr("foldviz.drift.pipeline.BATCH_BYTES", 0)
    monkeypatch.setattr("foldviz.drift.measuring.streaming.HALF_THE_CORES", 0)  # the threads decide the last digits
    assert fv.compare(net, twin, images, labels=labels).to_dict() == expected
    assert threads and current_thread() not in threads
