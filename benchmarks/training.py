"""The operands of the matrix products in a training step, captured after some steps of training.

The decoder learns the text of Python's own help topics. The image models learn random patterns under noise.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.gpt2 import Decoder
from benchmarks.layers import VGG16_STAGES

STEPS = 20  # before the one that is captured

_CLASSES = 100

Pair = tuple[Tensor, Tensor]
Ints = Sequence[int]


class Training(NamedTuple):
    model: nn.Module
    loss: Callable[[], Tensor]  # on a new batch


def _gpt2(tiny: bool) -> Training:
    """The smallest GPT-2. A token is a word or a mark, numbered by how common it is."""
    model, (batch, length) = (Decoder(2, 32, 2, 100), (2, 16)) if tiny else (Decoder(12, 768, 12), (4, 1024))
    words = re.findall(r"\w+|\S", " ".join(topics.values()))
    ranks = {word: rank for rank, (word, _) in enumerate(Counter(words).most_common())}
    text = torch.tensor([ranks[word] for word in words]).clamp(max=model.words.num_embeddings - 1)
    passages = text.unfold(0, length + 1, 1)

    def loss() -> Tensor:
        tokens = passages[torch.randint(len(passages), (batch,))]
        return functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())

    return Training(model, loss)


def _classifying(model: nn.Module, logits: Callable[[Tensor], Tensor], batch: int, tiny: bool) -> Training:
    batch, side = (2, 32) if tiny else (batch, 224)
    patterns = torch.randn(_CLASSES, 3, side, side)

    def loss() -> Tensor:
        labels = torch.randint(_CLASSES, (batch,))
        return functional.cross_entropy(logits(patterns[labels] + torch.randn(batch, 3, side, side)), labels)

    return Training(model, loss)


def _vgg16(tiny: bool) -> Training:
    shrink, side = (16, 1) if tiny else (1, 7)
    model, channels = nn.Sequential(), 3
    for width, depth in VGG16_STAGES:
        for _ in range(depth):
            layer, channels = nn.Conv2d(channels, width // shrink, 3, padding=1), width // shrink
            nn.init.kaiming_normal_(layer.weight)
            model.extend([layer, nn.ReLU()])
        model.append(nn.MaxPool2d(2))
    hidden = 4096 // shrink
    model.extend([nn.Flatten(), nn.Linear(channels * side**2, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()])
    model.append(nn.Linear(hidden, _CLASSES))
    return _classifying(model, model, 16, tiny)


def _mobilenet_v2(tiny: bool) -> Training:
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    config = MobileNetV2Config(num_labels=_CLASSES, depth_multiplier=0.1 if tiny else 1.0)
    model = MobileNetV2ForImageClassification(config).train()
    return _classifying(model, lambda images: model(images).logits, 64, tiny)


PROGRAMS = {"gpt2": _gpt2, "vgg16": _vgg16, "mobilenet_v2": _mobilenet_v2}


def weight_gradient(gradient: Tensor, images: Tensor, taps: Ints, stride: Ints, padding: Ints, dilation: Ints) -> Pair:
    """The two matrices whose product is the gradient of a convolution's weight, with one row for each filter."""
    windows = functional.unfold(images, taps, dilation, padding, stride)
    return gradient.transpose(0, 1).flatten(1), windows.transpose(0, 1).flatten(1).T


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """A mode that keeps the matrix products, and the weights' gradients of ungrouped convolutions, by geometry."""

    def __init__(self) -> None:
        super().__init__()
        self.products: dict[object, list[Callable[[], Pair]]] = defaultdict(list)  # windows are copied only on demand

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
            a, b = (x.detach() for x in args[-2:])
            self.products[a.shape, a.stride(), b.shape, b.stride()].append(lambda: (a, b))
        elif operator == torch.ops.aten.convolution_backward.default:
            gradient, images, weight, _, stride, padding, dilation, _, _, groups, _ = args
            if groups == 1:
                window = weight.shape[2:], stride, padding, dilation
                pair = partial(weight_gradient, gradient.detach(), images.detach(), *window)
                self.products[gradient.shape, weight.shape].append(pair)
        return operator(*args, **(kwargs or {}))


def captured(program: str, device: torch.device, tiny: bool) -> Iterator[Pair]:
    """The first and the last product of each geometry, since values change with a layer's depth."""
    torch.manual_seed(0)
    with device:
        model, loss = PROGRAMS[program](tiny)
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
        for _ in range(1 if tiny else STEPS):
            loss().backward()
            optimizer.step()
            optimizer.zero_grad()
        with Recorder() as recorder:
            loss().backward()
    for products in recorder.products.values():
        yield from (make() for make in dict.fromkeys((products[0], products[-1])))
