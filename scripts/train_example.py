"""Train the embedded example on Fashion-MNIST, and write it as ONNX, Caffe and Darknet files with test samples.

    apt install dataset-fashion-mnist
    python scripts/train_example.py /usr/share/datasets/fashion-mnist

It needs PyTorch and takes a few minutes on one core.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
from example_network import IMAGE_SHAPE, Example
from example_writers import write_caffe, write_darknet, write_onnx
from torch import nn

EPOCHS = 8
BATCH = 128
SAMPLES = 400
WEIGHT_DECAY = 2e-3


def read_split(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """The uint8 images and the labels of one pair of IDX files."""
    images = gzip.decompress((folder / f"{split}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{split}-labels-idx1-ubyte.gz").read_bytes())
    return np.frombuffer(images, np.uint8, offset=16).reshape(-1, *IMAGE_SHAPE), np.frombuffer(
        labels, np.uint8, offset=8
    )


def train(images: np.ndarray, labels: np.ndarray) -> Example:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the order of the sums, and so the result, depends on the thread count
    torch.set_flush_denormal(True)
    x, y = torch.tensor(images) / 255, torch.tensor(labels).long()
    model = Example().to(memory_format=torch.channels_last)
    # A bias ahead of a BatchNorm gets no gradient, so decay would erase it and leave its fold nothing to show.
    biases = [p for name, p in model.named_parameters() if name.endswith("bias")]
    weights = [p for name, p in model.named_parameters() if name.endswith("weight")]
    optimizer = torch.optim.SGD(
        [{"params": weights, "weight_decay": WEIGHT_DECAY}, {"params": biases}], nesterov=True, momentum=0.9
    )
    steps = len(x) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.1, total_steps=EPOCHS * steps)
    for epoch in range(EPOCHS):
        total = 0.0
        for batch in torch.randperm(len(x))[: steps * BATCH].view(steps, BATCH):
            loss = nn.functional.cross_entropy(model(x[batch]), y[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch + 1} of {EPOCHS}: loss {total / steps:.3f}", flush=True)
    return model.eval().requires_grad_(False)


def accuracy(model: Example, images: np.ndarray, labels: np.ndarray) -> float:
    scores = torch.cat([model(batch / 255) for batch in torch.tensor(images).split(500)])
    return float((scores.argmax(1).numpy() == labels).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder with Fashion-MNIST's four .gz files")
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parents[1] / "foldviz/examples/data")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)

    images, labels = read_split(args.data, "t10k")
    model = train(*read_split(args.data, "train"))
    print(f"test accuracy: {accuracy(model, images, labels):.2%}")

    write_onnx(model.layers, args.output / "tiny.onnx")
    write_caffe(model.layers, args.output / "tiny.prototxt", args.output / "tiny.caffemodel")
    write_darknet(model.layers, args.output / "tiny.cfg", args.output / "tiny.weights")
    np.savez_compressed(args.output / "samples.npz", images=images[:SAMPLES], labels=labels[:SAMPLES])


if __name__ == "__main__":
    main()
