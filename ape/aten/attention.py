"""The kernels of `scaled_dot_product_attention`, which is where eager code is taken.

Only there are grouped heads still whole, and only there, above autograd, can both passes be sure of the same dropout.
"""

import math
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from ape.algos import AUTOMATIC, Algo
from ape.api import settings
from ape.api.attention.passes import Options
from ape.api.checks import heads
from ape.arrays import Geometry
from ape.arrays.of_torch import is_traced, private
from ape.aten import attending, deciding, scopes
from ape.aten.deciding import Candidate, Kernel, Runner, algo_for, attempt
from ape.aten.flags import allows_tf32
from ape.costs import host as costs
from ape.cuda.lower.attention import WIDTHS
from ape.errors import ApeValueError
from ape.formats import FLOAT32
from ape.planner import gain
from ape.planner.attention import why_composed
from ape.problem import Attention
from ape.routing import tally, verdict
from ape.routing.verdict import Cutoff, Verdict

COMPOSITE = "scaled_dot_product_attention"

MATH, FLASH, EFFICIENT = 0, 1, 2  # PyTorch's backends
_LAYOUTS = {MATH: attending.dense, FLASH: attending.alike, EFFICIENT: attending.by_position}
GRADIENTS = "attention gradients"

_decisions: deciding.Decisions = {}  # apart from the products', since a length may change with every token


def _looks_learned(mask: Tensor) -> bool:
    """With dropout, a checkpoint's two forward passes must agree, and a mask may require a gradient in only one."""
    return bool(mask.is_floating_point() and mask.ndim > 2 and min(mask.shape[-3:-1]) > 1 and mask.stride(-3))


class Call(Candidate):
    """A call of the composite operator."""

    operation, dtype = "attention", torch.float32

    def __init__(self, tensors: tuple[Any, ...], numbers: tuple[Any, ...], may_round: bool) -> None:
        self.tensors, self.numbers, self.may_round = tensors, numbers, may_round
        (q, k, v, mask), (self.dropout, self.is_causal, self.scale, _) = tensors, numbers
        self.is_cuda, is_plain = q.is_cuda, min(q.ndim, k.ndim, v.ndim) > 1
        self.flops = attending.flops(q.shape, k.shape, v.shape) if is_plain else 0
        self.must_run = bool(self.dropout) or any(x.requires_grad for x in (q, k, v))
        if is_plain and max(q.shape[-1], v.shape[-1]) > WIDTHS[-1]:
            self.unrouted = verdict.TOO_WIDE
        elif mask is not None and (_looks_learned(mask) if self.dropout else mask.requires_grad):
            self.unrouted = verdict.MASK_GRADIENT

    @classmethod
    def is_left_at_once(cls, q: Tensor, k: Tensor, v: Tensor) -> bool:
        """A small call that should take PyTorch one kernel, which will count it."""
        of_q, of_k = q.shape, k.shape
        is_one_kernel = len(of_q) == len(of_k) == 4 and of_q[1] == of_k[1] and q.is_cuda
        return is_one_kernel and 4 * of_q.numel() * of_k[2] < costs.LEAST_ROUTED_FLOPS

    def loses_if_left(self) -> bool:
        """PyTorch's fused kernels ignore the flags, and the products of its other way come back to ape."""
        return False

    def cutoff(self, algo: Algo) -> Cutoff:
        """A small call may gain too, where PyTorch would take many kernels."""
        usual = super().cutoff(algo)
        return usual if usual.flops == math.inf else usual._replace(flops=1)

    def weighed(self, algo: Algo) -> Verdict:
        if not private.is_efficient_attention_enabled():
            return verdict.BACKEND_CHOSEN, 0
        if reason := why_composed(self._problem(algo), min(settings.workspace_limit, verdict.WORKSPACE_LIMIT)):
            return reason, 0
        if not self.must_run:
            return verdict.PLANNING.weighed(self.flops, lambda: self.gain(algo), costs.PLANNING_ATTENTION)
        seconds = self.gain(algo)  # whatever came before, so that a checkpoint gets the same verdict again
        return (None, seconds) if seconds > 0 else (verdict.NO_GAIN, 0)

    def gain(self, algo: Algo) -> float:
        return gain.of_attention(self._problem(algo), self.backend == MATH)

    def flops_if_left(self) -> int | None:
        """The fused kernel counts itself, and so do the products of whole matrices."""
        return {EFFICIENT: None, MATH: 0}.get(self.backend, self.flops)

    def runner(self, algo: Algo) -> Runner:
        counts, work, has_dropout = self.counts, self.flops * 5 // 2, bool(self.dropout)
        is_aligned = self.tensors[1].shape[:-3] == counts[0]

        def count_gradients() -> None:
            reason = verdict.SECOND_DERIVATIVES if torch.is_grad_enabled() else None
            tally.count(GRADIENTS, reason, 0 if reason else work)

        layout, saves_copies = _LAYOUTS[self.backend], self.backend == MATH
        way = attending.Way(self.options(algo), layout, torch.matmul, count_gradients, saves_copies)

        def run(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_above_autograd: bool) -> Tensor:
            seed = attending.new_seed(q) if has_dropout else None
            inputs = *((q, k, v) if is_aligned else attending.aligned(q, k, v, *counts)), mask, seed
            if not is_above_autograd:
                return attending.forward(inputs, way.options, way.layout)[0]
            result = way(*inputs)
            if scopes.were_used and (scope := scopes.current()):  # for the products of second derivatives
                scopes.mark(result, scope)
            return result

        return run

    @cached_property
    def backend(self) -> int:
        try:
            chosen = private.attention_backend(
                *self.tensors, self.dropout, self.is_causal, scale=self.scale, enable_gqa=self.numbers[3]
            )
        except (IndexError, RuntimeError) as error:
            raise ApeValueError("PyTorch has no kernel for this attention.") from error
        if chosen not in _LAYOUTS:
            raise ApeValueError("PyTorch has a kernel for this attention that ape does not know.")
        return int(chosen)

    @cached_property
    def counts(self) -> tuple[tuple[int, ...], int, int]:
        """PyTorch is left to say what is wrong with a call, and to run those that its own backends disagree on."""
        (q, k, v, mask), is_grouped = self.tensors, self.numbers[3]
        counts = heads.head_counts(heads.Names(), q.shape, k.shape, v.shape, None if mask is None else mask.shape)
        is_plain = (
            q.ndim == k.ndim == v.ndim > 2
            and q.shape[:-2] == (*counts[0], counts[1])
            and k.shape[:-2] == v.shape[:-2]
            and (is_grouped or counts[2] in (1, counts[1]))
            and all((x.dtype, x.device) == (q.dtype, q.device) for x in (k, v))
            and (mask is None or (mask.dtype in (torch.bool, q.dtype) and mask.device == q.device and mask.ndim > 1))
            and not (self.is_causal and mask is not None and self.backend != EFFICIENT)
            and 0 <= self.dropout <= 1
        )
        if not is_plain:
            raise ApeValueError("The tensors do not make a plain attention.")
        return counts

    def options(self, algo: Algo) -> Options:
        scale = None if self.scale is None else heads.finite_number(self.scale, "scale")
        return Options(scale, self.is_causal, self.dropout, algo, None, verdict.WORKSPACE_LIMIT)

    def _problem(self, algo: Algo) -> Attention:
        """Its backward pass, which needs the most workspace. No estimate depends on a stride."""
        (batch, count, key_count), (q, k, v, mask) = self.counts, self.tensors
        q, k, v = (
            Geometry.dense((*batch, n, *x.shape[-2:]), FLOAT32, x.get_device())
            for x, n in ((q, count), (k, key_count), (v, key_count))
        )
        features: Any = {"is_causal": self.is_causal, "has_dropout": bool(self.dropout), "algo": algo}
        return Attention(q, k, v, None if mask is None else q, q, q, **features)


def attempt_as(kind: type[Call], tensors: tuple[Any, ...], numbers: tuple[Any, ...], *operands: Any) -> Any:
    algo, is_scoped = algo_for(torch.float32)
    if algo is None or (algo in AUTOMATIC and kind.is_left_at_once(tensors[0], tensors[1], tensors[2])):
        return None
    may_round = allows_tf32("matmul", tensors[0].is_cuda)
    flags = (
        private.is_efficient_attention_enabled(),
        private.is_flash_attention_enabled(),
        private.is_math_attention_enabled(),
    )
    arrays = [x is not None and (x.shape, x.stride(), x.dtype, x.get_device(), x.requires_grad) for x in tensors]
    key = algo, is_scoped, may_round, kind, numbers, flags, settings.workspace_limit, *arrays
    return attempt(key, (*tensors, *operands), partial(kind, tensors, numbers, may_round), _decisions)


def _composite(
    is_above_autograd: bool,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    return attempt_as(Call, (q, k, v, mask), (dropout, is_causal, scale, enable_gqa), is_above_autograd)


def above_autograd(original: Kernel, backend: Any) -> Kernel:
    is_idle = private.idle_test(backend)

    def drops_under_a_mode(keys: Any, args: tuple[Any, ...]) -> bool:
        """A checkpoint may be recomputed once the mode has ended, and must drop the same then."""
        are_plain = all(x is None or type(x) in (Tensor, torch.nn.Parameter) for x in args[:4])
        return any(args[4:5]) and are_plain and not is_traced() and is_idle(keys.remove(private.DispatchKey.Python))

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        is_ours = args[0].dtype is torch.float32 and (is_idle(keys) or drops_under_a_mode(keys, args))
        result = _composite(True, *args, **kwargs) if is_ours else None
        return original(keys, *args, **kwargs) if result is None else result

    return kernel


def below_autograd(backends: tuple[Any, ...]) -> Kernel:
    """Which is where `inference_mode` arrives. A backend's own kernel would keep `torch.export` from decomposing it."""
    redispatch = getattr(torch.ops.aten, COMPOSITE).default.redispatch

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        keys = keys.remove(private.DispatchKey.BackendSelect)
        is_ours = args[0].dtype is torch.float32 and keys.highestPriorityTypeId() in backends
        result = _composite(False, *args, **kwargs) if is_ours else None
        return redispatch(keys, *args, **kwargs) if result is None else result

    return kernel
