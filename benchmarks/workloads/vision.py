"""Models of images and volumes, in training."""

import torch
from torch import Tensor, nn

from benchmarks.setting import Setting
from benchmarks.workloads.steps import Step, training


def _classifying(at: Setting, model: nn.Module, side: int) -> Step:
    images, labels = at.normal(at.size(64, 2), 3, side, side), at.labels(at.size(64, 2))
    return training(model, lambda: nn.functional.cross_entropy(model(images), labels))


def vit(at: Setting) -> Step:
    import timm

    with at.device:
        model = timm.create_model(f"vit_{'tiny' if at.is_small else 'base'}_patch16_224")
    return _classifying(at, model, 224)


def of_torchvision(at: Setting, name: str) -> Step:
    import torchvision

    with at.device:
        model = torchvision.models.get_model(name)
    return _classifying(at, model, at.size(224, 64))


def _block(channels: int, outputs: int, stride: int = 1) -> nn.Module:
    convolutions = nn.Conv3d(channels, outputs, 3, stride, 1), nn.Conv3d(outputs, outputs, 3, 1, 1)
    return nn.Sequential(*(x for first in convolutions for x in (first, nn.InstanceNorm3d(outputs), nn.LeakyReLU())))


def unet3d(at: Setting) -> Step:
    """A 3-D U-Net with nnU-Net's blocks."""
    widths = [at.size(32, 4) << level for level in range(3)]
    with at.device:
        downs = nn.ModuleList([_block(1, widths[0]), *(_block(x, 2 * x, 2) for x in widths)])
        ups = nn.ModuleList(nn.ConvTranspose3d(2 * x, x, 2, 2) for x in reversed(widths))
        joins = nn.ModuleList(_block(2 * x, x) for x in reversed(widths))
    volumes = at.normal(2, 1, *[at.size(64, 16)] * 3)

    def loss() -> Tensor:
        skips = [volumes]
        for down in downs:
            skips.append(down(skips[-1]))
        x = skips.pop()
        for up, join in zip(ups, joins, strict=True):
            x = join(torch.cat([up(x), skips.pop()], 1))
        return x.square().mean()

    return training(nn.ModuleList([downs, ups, joins]), loss)
