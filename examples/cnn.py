"""Ten steps of training a six-layer convolutional network, on batches of 512 synthetic images of 32 x 32."""

import copy

import torch
from torch import Tensor, nn

from examples.comparison import Agreement, Application, main

STEPS = 10
CLASSES = 10


def network(width: int) -> nn.Module:
    layers, channels = [], 3
    for outputs in (width, 2 * width, 4 * width):
        for _ in range(2):
            layers += [nn.Conv2d(channels, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
            channels = outputs
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES))


def inputs(small: bool) -> tuple[nn.Module, Tensor, Tensor]:
    """A network, images and their labels. Each class is a random pattern under noise."""
    width, batch, side = (8, 32, 8) if small else (128, 512, 32)
    labels = torch.randint(CLASSES, (STEPS, batch))
    images = torch.randn(CLASSES, 3, side, side)[labels] + torch.randn(STEPS, batch, 3, side, side)
    return network(width), images, labels


def train(untrained: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    """Return each step's loss."""
    model, losses = copy.deepcopy(untrained), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    for batch, wanted in zip(images, labels, strict=True):
        loss = nn.functional.cross_entropy(model(batch), wanted)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def agreement(ours: Tensor, native: Tensor, *_: object) -> Agreement:
    """Compare the losses, loosely: a value at the kink of a ReLU, or a tie in a pool, changes a whole gradient."""
    gap = float((ours / native - 1).abs().max())
    agrees = gap < 1e-3 and bool(ours[-1] < ours[0])
    return agrees, f"loss from {ours[0]:.3f} to {ours[-1]:.3f}, within {gap:.1e} at every step"


APPLICATION = Application("CNN training", inputs, train, agreement)

if __name__ == "__main__":
    main(APPLICATION, __doc__)
