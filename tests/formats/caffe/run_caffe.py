"""Run networks in real Caffe, under its own Python. usage: run_caffe.py INPUT.npy PROTOTXT ...

Each prototxt gets an .npz of its outputs, unless Caffe aborts on it.
"""

import os
import sys
import sysconfig
from importlib.machinery import ExtensionFileLoader
from pathlib import Path

import numpy as np

TEST = 1
# The package around the extension needs SciPy, scikit-image and more.
caffe = ExtensionFileLoader("_caffe", sysconfig.get_path("platlib") + "/caffe/_caffe.so").load_module()


def run(prototxt, x):
    net = caffe.Net(str(prototxt), TEST, weights=str(prototxt.with_suffix(".caffemodel")))
    net._blobs[net._inputs[0]].data[...] = x
    net._forward(0, len(net.layers) - 1)
    np.savez(str(prototxt.with_suffix(".npz")), **{net._blob_names[i]: net._blobs[i].data for i in net._outputs})


for path in sys.argv[2:]:
    if not os.fork():
        run(Path(path), np.load(sys.argv[1]))
        os._exit(0)
    os.wait()
