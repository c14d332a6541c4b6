"""foldviz and its peers, side by side. Run `python -m benchmarks --help`.

`jobs` lists what is compared, `timing` runs it, and `contenders` holds each tool's script. `files` and `networks` make
the inputs. `browser` and `features` measure the widgets and the other features.
"""

import os

# Every process inherits these. The peers import ONNX Runtime and the hub's client without foldviz.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")
