"""Convert small networks with the real converters. Run `python -m tests.formats.deployed.record PNNX PYTHON`.

It needs torch and the `openvino` and `mnn` extras. PNNX is that program, and PYTHON an interpreter that has onnx2tf.
"""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

from foldviz.telemetry import disable_openvino_telemetry

TO_TFLITE = """
import numpy, onnx2tf, onnx2tf.onnx2tf as inner, sys
inner.download_test_image_data = lambda: numpy.zeros((20, 128, 128, 3), "f")
for folder in sys.argv[1:]:
    onnx2tf.convert(f"{folder}/model.onnx", output_folder_path=f"{folder}/tf", output_signaturedefs=True,
                    output_dynamic_range_quantized_tflite="segmenter" in folder, non_verbose=True)
"""


def conv(inputs, outputs, activation=None, stride=1, dilation=1, groups=1):
    layer = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), activation or nn.ReLU())


class Segmenter(nn.Module):
    shape = (3, 16, 24)

    def __init__(self):
        super().__init__()
        self.first, self.second = conv(3, 8), conv(8, 16, nn.ReLU6())
        self.third, self.context = conv(16, 8, nn.PReLU(8), dilation=2), nn.Conv2d(8, 4, 1)
        self.up = nn.Sequential(nn.ConvTranspose2d(12, 4, 3, 2, 1, 1), nn.BatchNorm2d(4), nn.ELU())
        self.mix, self.last = conv(20, 4, nn.Hardswish(), groups=2), nn.Conv2d(12, 5, 1)

    def forward(self, x):
        a = self.first(x)
        b = self.second(F.max_pool2d(a, 3, 2, 1))
        c = self.third(F.avg_pool2d(b, 2))
        context = F.interpolate(self.context(F.adaptive_avg_pool2d(c, 1)), (4, 6), mode="bilinear")
        d = self.mix(torch.cat([self.up(torch.cat([c, context], 1)), b], 1))
        return self.last(torch.cat([F.interpolate(d, scale_factor=2, mode="bilinear", align_corners=True), a], 1))


class Series(nn.Module):
    shape = (4, 64)

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv1d(4, 8, 5, 2, 2), nn.BatchNorm1d(8), nn.ReLU(), nn.MaxPool1d(2))
        self.branch = nn.Sequential(nn.Conv1d(8, 8, 3, 1, 2, 2, groups=8), nn.SiLU(), nn.Conv1d(8, 8, 1), nn.Tanh())
        self.top = nn.Sequential(nn.Conv1d(8, 12, 3), nn.LeakyReLU(0.1), nn.BatchNorm1d(12), nn.AvgPool1d(2))
        self.head = nn.Sequential(nn.Linear(12, 10), nn.BatchNorm1d(10), nn.ReLU(), nn.Linear(10, 6), nn.Softmax(1))

    def forward(self, x):
        x = self.stem(x)
        return self.head(self.top(x + self.branch(x)).mean(2))


class Transformer(nn.Module):
    shape = (12, 10)

    def __init__(self):
        super().__init__()
        self.embed, self.places, self.head = nn.Linear(10, 16), nn.Parameter(torch.randn(1, 12, 16)), nn.Linear(16, 7)
        self.layer = nn.TransformerEncoderLayer(16, 2, 24, 0.0, batch_first=True)

    def forward(self, x):
        return self.head(self.layer(self.embed(x) + self.places).mean(1))


class Recurrent(nn.Module):
    shape = (4, 10)

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv1d(4, 8, 3, 1, 1), nn.BatchNorm1d(8), nn.ReLU())
        self.lstm = nn.LSTM(8, 6, batch_first=True)
        self.hidden, self.cell = (nn.Parameter(torch.randn(1, 1, 6)) for _ in range(2))
        self.head = nn.Sequential(nn.Linear(6, 14), nn.ReLU(), nn.Linear(14, 9))

    def forward(self, x):
        return self.head(self.lstm(self.stem(x).transpose(1, 2), (self.hidden, self.cell))[0])


class Backbone(nn.Module):
    shape = (3, 16, 24)

    def __init__(self):
        super().__init__()
        self.stem, self.down = conv(3, 8, nn.SiLU(), 2), conv(8, 8, nn.SiLU(), 2)
        self.heads = nn.ModuleList(nn.Conv2d(8, 7, 1) for _ in range(2))

    def forward(self, x):
        x = self.stem(x)
        return self.heads[0](x), self.heads[1](self.down(x))


class Detector(Backbone):
    def forward(self, x):
        boxes, scores = torch.cat([y.flatten(2) for y in super().forward(x)], 2).split((4, 3), 1)
        return torch.cat([8 * boxes + 4, scores.sigmoid()], 1)


def export(kind, folder, pnnx):
    import _tools  # the mnnconvert program would upload a log
    import openvino as ov

    torch.manual_seed(0)
    module, x, model = kind(), torch.zeros(1, *kind.shape), folder / "model.onnx"
    with torch.no_grad():
        for parameter in (each for each in module.parameters() if each.ndim == 1):
            parameter += 0.2 * torch.randn_like(parameter)
        for _ in range(30):
            module(torch.randn(1 if kind is Recurrent else 4, *kind.shape))
    folder.mkdir()
    torch.onnx.export(module.eval(), (x,), model, dynamo=False, opset_version=17, do_constant_folding=False)
    torch.jit.trace(module, x, check_trace=False).save(folder / "model.pt")
    ov.save_model(ov.convert_model(model), folder / "model.xml")
    for name, options in (("model", []), ("int8", ["--weightQuantBits", "8"])):
        _tools.mnnconvert(["", "-f", "ONNX", "--modelFile", str(model), "--MNNModel", f"{folder}/{name}.mnn", *options])
    subprocess.run([pnnx, "model.pt", f"inputshape={list(x.shape)}".replace(" ", "")], cwd=folder, check=True)


if __name__ == "__main__":
    disable_openvino_telemetry()
    kept = ("model.onnx", "model.xml", "model.bin", "model.mnn", "model.ncnn.*", "tf/*float32.tflite")
    more = {"segmenter": ("int8.mnn", "tf/*range*.tflite")}
    with tempfile.TemporaryDirectory() as scratch:
        kinds = Recurrent, Segmenter, Series, Transformer, Backbone, Detector
        folders = [Path(scratch, kind.__name__.lower()) for kind in kinds]
        for kind, folder in zip(kinds, folders, strict=True):
            export(kind, folder, sys.argv[1])
        subprocess.run([sys.argv[2], "-c", TO_TFLITE, *folders], check=True)
        with zipfile.ZipFile(Path(__file__).with_name("converted.zip"), "w", zipfile.ZIP_DEFLATED) as archive:
            for folder in folders:
                for path in (path for pattern in kept + more.get(folder.name, ()) for path in folder.glob(pattern)):
                    archive.write(path, f"{folder.name}/{path.name}")
