"""Attention from ape's products and a framework's own element-wise functions, a block of queries at a time.

It uses only what NumPy, CuPy and PyTorch spell alike. Inside, a head of keys and its group of queries are two axes.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ape.algos import AUTOMATIC, dropout
from ape.arrays import HOST, Framework, Geometry, View
from ape.problem import Attention

_BYTES_PER_SCORE = 48  # in all of a block's temporaries, dropout's among them
_MOST_BYTES = {True: 128 << 20, False: 768 << 20}  # on the host, and on a GPU
_LOWEST = float(np.finfo(np.float32).min)
_GIVEN_ROUNDING = 2.0**-21  # as in attend_in_fp64.cu

Block = tuple[slice, ...]  # of the batch axes, the heads of keys, the group and the queries


def most_bytes(problem: Attention, limit: int) -> int:
    """Return the size of the temporaries. Those of a single query may exceed it."""
    return min(limit, _MOST_BYTES[problem.device == HOST])


def _root(scale: float) -> float:
    """Return a power of two near the scale's square root, or 1 for an ordinary scale.

    Both q and k are multiplied by it, so that no product underflows or overflows before the scale is applied.
    """
    return 2.0 ** (16 * round(math.frexp(scale)[1] / 32))


def _blocks(shape: tuple[int, ...], most: int) -> Iterator[Block]:
    """Cut an array of this shape into parts with at most `most` entries."""
    sides: list[int] = []
    for length in reversed(shape):
        sides.insert(0, max(min(length, most), 1))
        most //= max(length, 1)
    cuts = ([slice(at, at + side) for at in range(0, length, side)] for length, side in zip(shape, sides, strict=True))
    return itertools.product(*cuts)


@dataclass
class Composed:
    problem: Attention
    scale: float
    dropout: float
    framework: Framework
    multiply: Callable[[Any, Any], Any]
    arrays: dict[str, Any] = field(default_factory=dict)  # of that framework, by their names in `Operands`

    def run(self, views: dict[str, View], limit: int, overwrites_an_input: bool) -> None:
        problem, framework = self.problem, self.framework
        self.arrays = {name: framework.window(x, getattr(problem, name, x.geometry)) for name, x in views.items()}
        out = result = self.arrays["out"]
        if overwrites_an_input:
            result = self.arrays["out"] = framework.empty(
                Geometry.dense(problem.out.shape, problem.dtype, problem.device)
            ).array
        self._in_blocks(limit)
        if overwrites_an_input:
            out[...] = result

    def _in_blocks(self, limit: int) -> None:
        problem, arrays = self.problem, self.arrays
        shape = *problem.batch, problem.group, problem.queries
        for name in ("q", "mask", "out", "grad", "dq", "statistics"):
            if name in arrays:  # which only splits an axis, and so makes a view
                arrays[name] = arrays[name].reshape(*shape, arrays[name].shape[-1])
        for name in ("dq", "dk", "dv") if problem.grad else ("out", "statistics"):
            if name in arrays:
                arrays[name][...] = 0
        work = self._backward if problem.grad else self._forward
        most = most_bytes(problem, limit) // (_BYTES_PER_SCORE * max(problem.keys, problem.width, 1))
        with np.errstate(all="ignore"):
            for block in _blocks(shape, most) if problem.keys else ():
                keys = min(problem.keys, block[-1].stop) if problem.is_causal else problem.keys
                work(block, (*block[:-2], None, slice(keys)))

    def _forward(self, block: Block, visible: tuple[Any, ...]) -> None:
        weights, row_max, inverse_sum = self._softmax(block, visible)
        kept = self._dropped(weights, block)
        self.arrays["out"][block] = self.multiply(kept, self.arrays["v"][visible]) * inverse_sum
        if "statistics" in self.arrays:
            statistics = self.arrays["statistics"][block]
            statistics[..., :1], statistics[..., 1:] = row_max, -inverse_sum

    def _backward(self, block: Block, visible: tuple[Any, ...]) -> None:
        arrays, multiply, (p, row_max, inverse_sum) = self.arrays, self.multiply, self._softmax(block, visible)
        grad, has_log_sums = arrays["grad"][block], self.problem.has_log_sums
        p *= self._as_given(block, row_max, inverse_sum) if has_log_sums else inverse_sum
        kept = self._dropped(p, block)
        arrays["dv"][visible] += multiply(kept.swapaxes(-1, -2), grad).sum(-3)[..., None, :, :]
        ds = kept * self.framework.library.where(p == 0, 0, multiply(grad, arrays["v"][visible].swapaxes(-1, -2)))
        ds -= p * (grad * arrays["out"][block] if has_log_sums else ds).sum(-1)[..., None]
        alpha = self.scale / _root(self.scale)
        arrays["dq"][block] = multiply(ds, self._rooted(arrays["k"][visible])) * alpha
        dk = multiply(ds.swapaxes(-1, -2), self._rooted(arrays["q"][block])) * alpha
        arrays["dk"][visible] += dk.sum(-3)[..., None, :, :]

    def _as_given(self, block: Block, row_max: Any, inverse_sum: Any) -> Any:
        """Return one over the given sum of exp(scores - row_max). The call's own is better where the two agree."""
        library, log_sum = self.framework.library, self.arrays["statistics"][block][..., :1]
        agrees = abs(row_max - library.log(inverse_sum) - log_sum) <= _GIVEN_ROUNDING * abs(log_sum)
        return library.where(agrees | (inverse_sum == 0), inverse_sum, library.exp(row_max - log_sum))

    def _rooted(self, x: Any) -> Any:
        return x if (root := _root(self.scale)) == 1 else x * root

    def _scores(self, q: Any, k: Any) -> Any:
        """An FP32 sum would lose three times what PyTorch's fused kernel does, where one channel outweighs the rest."""
        library, root = self.framework.library, _root(self.scale)
        if self.problem.algo not in AUTOMATIC:
            return self.multiply(self._rooted(q), self._rooted(k)) * (self.scale / root / root)
        return self._cast(self.multiply(self._cast(q, library.float64) * self.scale, k), library.float32)

    def _cast(self, x: Any, dtype: Any) -> Any:
        result = self.framework.library.empty_like(x, dtype=dtype)
        result[...] = x
        return result

    def _softmax(self, block: Block, visible: tuple[Any, ...]) -> tuple[Any, Any, Any]:
        """Return exp(scores - row_max), each query's largest score, and one over its sum."""
        library, q, k = self.framework.library, self.arrays["q"][block], self.arrays["k"][visible].swapaxes(-1, -2)
        scores = self._scores(q, k)
        if self.problem.mask:
            mask = self.arrays["mask"][block][..., visible[-1]]
            hidden = (0 * q).sum(-1)[..., None] + (0 * k).sum(-2)[..., None, :] - math.inf  # keeps NaNs, not overflows
            is_boolean = self.problem.mask.dtype == bool
            scores = library.where(*((mask, scores) if is_boolean else (mask != -math.inf, scores + mask)), hidden)
        if self.problem.is_causal:
            is_future = self._arange(k.shape[-1]) > self._arange(q.shape[-2])[:, None] + block[-1].start
            scores = library.where(is_future, -math.inf, scores)
        row_max = library.amax(scores, -1)[..., None].clip(_LOWEST, None)
        weights = library.exp(scores - row_max)
        total = weights.sum(-1)[..., None]
        return weights, row_max, library.where(total == 0, 0, 1 / total)

    def _dropped(self, weights: Any, block: Block) -> Any:
        if not self.problem.has_dropout:
            return weights
        problem, seed, (queries, keys) = self.problem, self.arrays["seed"], weights.shape[-2:]
        heads = self._arange(problem.heads).reshape(problem.batch)[block[:-2]][..., None, None, None]
        query_heads = heads * problem.group + self._arange(problem.group)[block[-2], None, None]
        of_queries = dropout.hashes(seed, query_heads, self._arange(queries)[:, None] + block[-1].start, False)
        of_keys = dropout.hashes(seed, heads, self._arange(keys), True)
        return weights * dropout.keeps(of_queries, of_keys, self.dropout) * dropout.boost(self.dropout)

    def _arange(self, count: int) -> Any:
        return self.framework.arange(count, self.problem.device)
