"""`fv.fold_module` against torch.fx's `fuse`, and `fv.fold` against timm's own re-parameterisation.

It needs timm, and so an environment with a torchvision that fits its torch: `python -m benchmarks.timm_modules`.
"""

import sys
import time

import timm
import torch
from timm.utils.model import reparameterize_model
from torch import nn
from torch.fx.experimental.optimization import fuse

import foldviz as fv

ARCHITECTURES = (
    *("resnet18", "mobilenetv3_small_050", "tf_efficientnet_lite0", "regnetx_002", "densenet121", "resnetv2_18"),
    *("ghostnet_050", "dla34", "hrnet_w18_small", "res2net50_48w_2s", "mobilevit_xxs", "efficientvit_m0"),
)
REPARAMETERISED = ("repvgg_a0", "mobileone_s0")
SHAPE = (2, 3, 64, 64)


def made(name: str) -> nn.Module:
    """Random weights, with the statistics of one batch moved at random, so that no BatchNorm is an identity."""
    torch.manual_seed(0)
    module = timm.create_model(name, num_classes=10)
    for norm in batchnorms(module):
        norm.momentum = 1.0
        nn.init.uniform_(norm.weight, 0.5, 1.5)
        nn.init.normal_(norm.bias, 0, 0.2)
    with torch.no_grad():
        module.train()(torch.randn(8, *SHAPE[1:]))
        for norm in batchnorms(module):
            norm.running_var.mul_(torch.rand_like(norm.running_var) + 1)
            norm.running_mean.add_(torch.randn_like(norm.running_mean) * norm.running_var.sqrt() / 10)
    return module.eval()


def batchnorms(module: nn.Module) -> list[nn.Module]:
    return [part for part in module.modules() if isinstance(part, nn.BatchNorm1d | nn.BatchNorm2d)]


def removed_by_fx(module: nn.Module) -> set[str]:
    """The paths of the BatchNorms that its result no longer computes."""
    nodes = fuse(module).graph.nodes
    read = {str(node.target) for node in nodes if node.op in ("call_module", "get_attr")}
    return {path for path in paths(module) if path not in read and f"{path}.running_mean" not in read}


def paths(module: nn.Module) -> set[str]:
    norms = set(batchnorms(module))
    return {path for path, part in module.named_modules() if part in norms}


def error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual - expected).norm() / expected.norm())


def main(names: list[str]) -> None:
    for name in names:
        module, x = made(name), torch.randn(SHAPE)
        with torch.no_grad():
            if name in REPARAMETERISED:
                folded = fv.fold(fv.load(module, inputs=x))
                theirs = sum(isinstance(part, nn.Conv2d) for part in reparameterize_model(module).modules())
                off = error(torch.tensor(folded.run(x)["output"]), module(x))
                ours = sum(node.op == "Conv" for node in folded.nodes)
                print(f"{name}: {ours} Convs, timm {theirs}; {folded.batchnorms} BatchNorms; error {off:.0e}")
                continue
            start = time.process_time()
            new = fv.fold_module(module, torch.randn(SHAPE))
            seconds, gone, by_fx = time.process_time() - start, paths(module) - paths(new), removed_by_fx(module)
            counts = f"{len(paths(module))} BatchNorms, foldviz removes {len(gone)}, fx {len(by_fx)}"
            print(
                f"{name}: {counts}, fx alone {len(by_fx - gone)}; error {error(new(x), module(x)):.0e}; {seconds:.1f} s"
            )


if __name__ == "__main__":
    main(sys.argv[1:] or [*ARCHITECTURES, *REPARAMETERISED])
