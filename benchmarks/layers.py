"""The distinct convolutions of ResNet-50 (with its stride on the 3 x 3 layers) and VGG-16, on 224 x 224 images."""

from typing import NamedTuple

VGG16_STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # each one's width and depth


class Layer(NamedTuple):
    channels: int
    outputs: int
    side: int  # of the input
    taps: int
    stride: int = 1

    def __str__(self) -> str:
        return f"{self.channels}>{self.outputs} at {self.side}, {self.taps}x{self.taps}/{self.stride}"


def _resnet50() -> list[Layer]:
    layers, channels, side = [Layer(3, 64, 224, 7, 2)], 64, 56
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        layers += [Layer(channels, 4 * width, side, 1, stride), Layer(channels, width, side, 1)]
        layers.append(Layer(width, width, side, 3, stride))
        channels, side = 4 * width, side // stride
        layers += [Layer(width, channels, side, 1), Layer(channels, width, side, 1), Layer(width, width, side, 3)]
    return list(dict.fromkeys(layers))


def _vgg16() -> list[Layer]:
    widths = (3, *(width for width, _ in VGG16_STAGES))
    stages = zip(widths, widths[1:], (224, 112, 56, 28, 14), strict=False)
    return list(dict.fromkeys(Layer(x, width, side, 3) for first, width, side in stages for x in (first, width)))


NETWORKS = {"ResNet-50": _resnet50(), "VGG-16": _vgg16()}
