"""Whole calls of attention against PyTorch's in FP32, on a Hopper GPU: `python -m benchmarks.attention [WORD ...]`.

The inputs are views of (batch, length, heads, width), as models make them. The two take turns, and keep their best.
The errors are the largest over the output and the gradients of one head, against FP64: ours; PyTorch's.
The exit status is 1 if a target is missed.
"""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import ape.torch
from ape.measure.accuracy import relative_error
from ape.measure.timing import Step
from benchmarks.command import exit_with, parse_with_words, parser_for
from benchmarks.report import Line, compared, report
from benchmarks.setting import Setting, place_to_measure

_OURS, _THEIRS = ape.torch.scaled_dot_product_attention, torch.nn.functional.scaled_dot_product_attention
_TOKENS, _HEADS = 16384, 16
_FORWARD, _BOTH, _VIT = 4, 3, 1.8
_ROUNDS, _SECONDS = 2, 0.06
_FEATURES = ("grouped", "repeated", "dropout", "padded", "bias", "outliers", "hard")


class Case(NamedTuple):
    group: str
    batch: int
    heads: int
    length: int
    width: int
    feature: str  # "full", "causal", or one of those that `_inputs` adds to that

    @property
    def words(self) -> tuple[str, ...]:
        return self.group, self.feature, f"n{self.length}", f"d{self.width}"


CASES = [
    *(
        Case("sweep", _TOKENS // length, _HEADS, length, width, feature)
        for width in (64, 96, 128)
        for length in (1024, 4096, 16384)
        for feature in ("full", "causal")
    ),
    Case("vit", 64, 12, 197, 64, "full"),
    *(Case("features", 4, 16, 2048, 64, x) for x in _FEATURES),
    Case("decoding", 32, 32, 2048, 128, "decoding"),
]


def _with_keys_repeated(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    return _THEIRS(q, k, v, **options | {"enable_gqa": False})


def _with_groups_as_queries(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    return _THEIRS(q.reshape(*k.shape[:2], -1, q.shape[-1]), k, v, **options | {"enable_gqa": False}).reshape(q.shape)


# PyTorch's fused kernel takes no grouped heads in FP32. These are the ways in which a user can still reach it.
_FUSED_PEERS: dict[str, Callable[..., Tensor]] = {"repeated": _with_keys_repeated, "decoding": _with_groups_as_queries}


def _inputs(case: Case, at: Setting) -> tuple[list[Tensor], dict[str, Any]]:
    _, batch, heads, length, width, feature = case
    of_queries = 1 if feature == "decoding" else length, heads
    of_keys = length, heads // 4 if feature in ("grouped", *_FUSED_PEERS) else heads
    sides = of_queries, of_keys, of_keys, of_queries
    q, k, v, grad = (at.normal(batch, *x, width).transpose(1, 2) for x in sides)
    is_causal = feature not in ("full", "padded", "bias", "decoding")
    options: dict[str, Any] = {"is_causal": is_causal, "enable_gqa": of_keys[1] < heads}
    if feature == "dropout":
        options["dropout_p"] = 0.1
    elif feature == "padded":
        lengths = torch.randint(length // 2, length, (batch, 1, 1, 1), device=at.device)
        options["attn_mask"] = torch.arange(length, device=at.device) < lengths
    elif feature == "bias":
        options["attn_mask"] = at.normal(1, heads, length, length)
    elif feature in ("outliers", "hard"):  # the second sends every head to FP64
        v[..., 0] *= 1e4 if feature == "outliers" else 1e12
    return [q, k, v, grad], options


def _both_passes(function: Callable[..., Tensor], tensors: list[Tensor], options: dict[str, Any]) -> list[Tensor]:
    inputs = [x.detach().requires_grad_() for x in tensors[:3]]
    out = function(*inputs, **options)
    return [out.detach(), *torch.autograd.grad(out, inputs, tensors[3])]


def _errors(functions: list[Callable[..., Tensor]], tensors: list[Tensor], options: dict[str, Any]) -> list[float]:
    group, mask = tensors[0].shape[1] // tensors[1].shape[1], options.get("attn_mask")
    tensors = [x[:1, :count] for x, count in zip(tensors, (group, 1, 1, group), strict=True)]
    options = options | {"dropout_p": 0.0, "attn_mask": None if mask is None else mask[:1, :1]}
    wide = options | ({"attn_mask": mask[:1, :1].double()} if mask is not None and mask.is_floating_point() else {})
    exact = _both_passes(_THEIRS, [x.double() for x in tensors], wide)
    return [max(map(relative_error, _both_passes(function, tensors, options), exact)) for function in functions]


def _race(steps: list[Step], at: Setting) -> list[float]:
    rounds = [[at.seconds(step, _SECONDS, fewest=1) for step in steps] for _ in range(_ROUNDS)]
    return [min(each) for each in zip(*rounds, strict=True)]


def lines(cases: list[Case], at: Setting) -> Iterator[Line]:
    swept = []
    for case in cases:
        torch.manual_seed(0)
        sized = case._replace(batch=1, heads=4, length=case.length // 128 + 2) if at.is_small else case
        tensors, options = _inputs(sized, at)
        functions: list[Callable[..., Tensor]] = [_OURS, _FUSED_PEERS.get(case.feature, _THEIRS)]
        ours, theirs = _race([partial(x, *tensors[:3], **options) for x in functions], at)
        our_step, their_step = _race([partial(_both_passes, x, tensors, options) for x in functions], at)
        rate = 4 * tensors[0].numel() * sized.length / (1 + options["is_causal"]) / ours / 1e12
        error, their_error = _errors(functions, tensors, options)
        if case.group == "sweep":
            swept.append((theirs / ours, their_step / our_step))
        is_right = error <= max(2 * their_error, 1e-6)
        times = {"both_seconds": our_step, "native_both_seconds": their_step}
        yield Line(
            is_right and (case.group != "vit" or their_step / our_step >= _VIT),
            f"{' x '.join(map(str, case[1:5])):<22} {case.feature:<9} {theirs / ours:7.2f} "
            f"{their_step / our_step:6.2f} {rate:8.0f}  {error:.1e}; {their_error:.1e}",
            compared((ours, theirs), (error, their_error), is_right, **case._asdict(), **times),
        )
    if swept:
        forward, both = map(statistics.geometric_mean, zip(*swept, strict=True))
        text = f"{'the sweep, geometric mean':<32} {forward:7.2f} {both:6.2f}"
        yield Line(forward >= _FORWARD and both >= _BOTH, text)


def main() -> int:
    options, rows = parse_with_words(parser_for("benchmarks.attention", __doc__), [case.words for case in CASES])
    place = place_to_measure(options.tiny)
    print(f"{'':<5}{'batch, heads, length, width':<32} forward   both  TFLOP/s  errors")
    return report(lines([case for case in CASES if case.words in rows], Setting(place)), options, place.name)


if __name__ == "__main__":
    exit_with(main)
