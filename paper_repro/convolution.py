"""The distinct layers of ResNet-50 and VGG-16 at batch 64, in NCHW, against PyTorch with cuDNN's autotuner on."""

from collections.abc import Iterator
from functools import partial

import torch
from matplotlib.figure import Figure

import ape
from ape.measure.accuracy import relative_error
from benchmarks.layers import NETWORKS
from benchmarks.saved import Row, Rows, grouped
from benchmarks.setting import Setting
from paper_repro import methods, plots
from paper_repro.experiment import Experiment, main


def measure(at: Setting) -> Iterator[Row]:
    images = at.size(64, 1)
    for network, layers in NETWORKS.items():
        for layer in layers[-1:] if at.is_small else layers:
            x = at.normal(images, layer.channels, layer.side, layer.side)
            weight = at.normal(layer.outputs, layer.channels, layer.taps, layer.taps)
            options = {"stride": layer.stride, "padding": layer.taps // 2}
            exact = torch.conv2d(x[-2:].double(), weight.double(), **options)
            row: Row = {"network": network, "layer": str(layer), "images": images}
            for prefix, function in (("", partial(ape.conv2d, engine=at.engine)), ("native_", torch.conv2d)):
                step = partial(function, x, weight, **options)
                row[f"{prefix}error"] = relative_error(step()[-2:], exact)
                row[f"{prefix}seconds"] = methods.seconds(at, step, 0.05)
            yield row


def plot(rows: Rows, figure: Figure) -> None:
    networks = grouped(rows, "network")
    panels = figure.subplots(1, len(networks), sharey=True, width_ratios=list(map(len, networks.values())))
    for axes, (network, own) in zip(panels, networks.items(), strict=True):
        plots.speedups(axes, own, lambda row: row["layer"])
        axes.set_title(network)
        axes.label_outer()


EXPERIMENT = Experiment("convolution", "Convolution", measure, plot)

if __name__ == "__main__":
    main([EXPERIMENT], __doc__)
