"""The kernels of `scaled_dot_product_attention`, which is where eager code is taken.

Only there are grouped heads sure to be whole, and only there, above autograd, can ape keep its own statistics.
"""

import contextlib
import math
from collections.abc import Hashable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ape.algos import AUTOMATIC, Algo
from ape.arrays import Geometry
from ape.arrays.of_torch import is_traced, private
from ape.costs import host as costs
from ape.cuda.lower.attention import WIDTHS, is_narrow
from ape.dispatch import gain
from ape.dispatch.attention import AttentionOptions
from ape.dispatch.checks import heads
from ape.dispatch.gain import Gain
from ape.dispatch.settings import routed_limit
from ape.errors import ApeMemoryError, ApeValueError
from ape.formats import FLOAT32
from ape.planner.attention import why_composed
from ape.problem import Attention
from ape.routing import tally, verdict
from ape.routing.aten import attention_passes, checkpoints, scopes
from ape.routing.aten.flags import allows_tf32
from ape.routing.aten.kernels import AtenCandidate, AtenKernel, algo_for
from ape.routing.router import Runner, attempt, frameworks_own
from ape.routing.verdict import Cutoff, Verdict

COMPOSITE = "scaled_dot_product_attention"

MATH, FLASH, EFFICIENT = 0, 1, 2  # PyTorch's backends
_LAYOUTS = {MATH: attention_passes.dense, FLASH: attention_passes.alike, EFFICIENT: attention_passes.by_position}
GRADIENTS = "attention gradients"


class Tensors(NamedTuple):
    q: Tensor
    k: Tensor
    v: Tensor
    mask: Tensor | None


class Settings(NamedTuple):
    dropout: float
    is_causal: bool
    scale: float | None
    is_grouped: bool  # whether `k` and `v` may have fewer heads than `q`
    has_more_results: bool = False  # of the fused operator: the sums going forward, or the mask's gradient


class AttentionCall(AtenCandidate):
    """A call of the composite operator."""

    operation, dtype = "attention", "float32"
    saves_tensors = True  # whether it saves other tensors than PyTorch would

    def __init__(self, tensors: Tensors, settings: Settings, may_round: bool) -> None:
        self.tensors, self.settings, self.may_round = tensors, settings, may_round
        q, k, v, _ = tensors
        self.is_on_a_gpu, is_plain = q.is_cuda, min(q.ndim, k.ndim, v.ndim) > 1
        self.flops = attention_passes.flops(q.shape, k.shape, v.shape) if is_plain else 0
        # It draws its seed before it can fail. And equal calls in one checkpoint must save alike.
        self.must_run = bool(settings.dropout) or (self.saves_tensors and any(x.requires_grad for x in (q, k, v)))
        if is_plain and max(q.shape[-1], v.shape[-1]) > WIDTHS[-1]:
            self.unrouted = verdict.TOO_WIDE
        elif self.needs_a_mask_gradient():
            self.unrouted = verdict.MASK_GRADIENT

    def needs_a_mask_gradient(self) -> bool:
        """Whether the mask needs one or, with dropout, looks learned: only a checkpoint's second run may say so."""
        if (mask := self.tensors.mask) is None:
            return False
        looks_learned = mask.is_floating_point() and mask.ndim > 2 and min(mask.shape[-3:-1]) > 1 and mask.stride(-3)
        return bool(mask.requires_grad or (self.settings.dropout and looks_learned))

    @classmethod
    def name(cls, tensors: Tensors, settings: Settings) -> Hashable:
        """Return what a checkpoint's two runs of the call are sure to have in common."""
        arrays = (x is not None and (x.shape, x.dtype, x.get_device()) for x in tensors)
        return cls, *arrays, settings.dropout, settings.is_causal, settings.scale

    @classmethod
    def is_left_at_once(cls, q: Tensor, k: Tensor, v: Tensor) -> bool:
        """Whether the call is small and should take PyTorch one kernel, which will count it."""
        of_q, of_k = q.shape, k.shape
        is_one_kernel = len(of_q) == len(of_k) == 4 and of_q[1] == of_k[1] and q.is_cuda
        return is_one_kernel and 4 * of_q.numel() * of_k[2] < costs.LEAST_ROUTED_FLOPS

    def loses_if_left(self) -> bool:
        """Return False: PyTorch's fused kernels ignore the flags, and the products of its other way come to ape."""
        return False

    def cutoff(self, algo: Algo) -> Cutoff:
        """Return a cutoff at any size, since a small call may gain where PyTorch would take many kernels."""
        usual = super().cutoff(algo)
        return usual if usual.flops == math.inf else usual._replace(flops=1)

    def weighed(self, algo: Algo) -> Verdict:
        if not private.is_efficient_attention_enabled():
            return Verdict(verdict.BACKEND_CHOSEN)
        problem = self._problem(algo)
        if reason := why_composed(problem, routed_limit()):
            return Verdict(reason)
        if is_narrow(problem):
            return Verdict(verdict.NO_GAIN)
        if not self.must_run:
            return super().weighed(algo)
        return Verdict.by(self.gain(algo))  # whatever came before, so that equal calls get one verdict

    def gain(self, algo: Algo) -> Gain:
        return gain.of_attention(self._problem(algo), self.backend == MATH, routed_limit())

    def flops_if_left(self) -> int | None:
        """Return the FLOPs to count here. The fused kernel counts its own, and so do products of whole matrices."""
        return {EFFICIENT: None, MATH: 0}.get(self.backend, self.flops)

    def runner(self, algo: Algo) -> Runner:
        counts, work, has_dropout = self.counts, self.flops * 5 // 2, bool(self.settings.dropout)
        is_aligned = self.tensors.k.shape[:-3] == self.tensors.q.shape[:-3]

        @contextlib.contextmanager
        def around_backward() -> Iterator[None]:
            reason = verdict.SECOND_DERIVATIVES if torch.is_grad_enabled() else None
            tally.count(GRADIENTS, reason, 0 if reason else work)
            try:
                yield
            except ApeMemoryError as error:
                raise frameworks_own(error, torch.OutOfMemoryError) from None

        layout, saves_copies = _LAYOUTS[self.backend], self.backend == MATH
        eager = attention_passes.EagerAttention(self.options(algo), layout, torch.matmul, around_backward, saves_copies)

        def run(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_above_autograd: bool) -> Tensor:
            seed = attention_passes.new_seed(q) if has_dropout else None
            inputs = *((q, k, v) if is_aligned else attention_passes.aligned(q, k, v, *counts)), mask, seed
            if not is_above_autograd:
                return attention_passes.forward(inputs, eager.options, eager.layout)[0]
            result = eager(*inputs)
            if scopes.were_used and (scope := scopes.current()):  # for the products of second derivatives
                scopes.mark(result, scope)
            return result

        return run

    @cached_property
    def backend(self) -> int:
        dropout, is_causal, scale, is_grouped, _ = self.settings
        try:
            chosen = private.attention_backend(*self.tensors, dropout, is_causal, scale=scale, enable_gqa=is_grouped)
        except (IndexError, RuntimeError) as error:
            raise ApeValueError("PyTorch has no kernel for this attention.") from error
        if chosen not in _LAYOUTS:
            raise ApeValueError("PyTorch has a kernel for this attention that ape does not know.")
        return int(chosen)

    @cached_property
    def counts(self) -> tuple[tuple[int, ...], int, int]:
        """Return `head_counts`. PyTorch is left the wrong calls, and those that its own backends disagree on."""
        (q, k, v, mask), settings = self.tensors, self.settings
        mask_shape = None if mask is None else mask.shape
        batch, count, key_count = heads.head_counts(heads.Names(), q.shape, k.shape, v.shape, mask_shape)
        is_plain = (
            q.ndim == k.ndim == v.ndim > 2
            and q.shape[:-2] == (*batch, count)
            and k.shape[:-2] == v.shape[:-2]
            and (settings.is_grouped or key_count in (1, count))
            and all((x.dtype, x.device) == (q.dtype, q.device) for x in (k, v))
            and (mask is None or (mask.dtype in (torch.bool, q.dtype) and mask.device == q.device and mask.ndim > 1))
            and not (settings.is_causal and mask is not None and self.backend != EFFICIENT)
            and 0 <= settings.dropout <= 1
        )
        if not is_plain:
            raise ApeValueError("The tensors do not make a plain attention.")
        return batch, count, key_count

    def options(self, algo: Algo) -> AttentionOptions:
        settings = self.settings
        scale = None if settings.scale is None else heads.finite_number(settings.scale, "scale")
        return AttentionOptions(scale, settings.is_causal, settings.dropout, algo, None, routed_limit())

    def _problem(self, algo: Algo) -> Attention:
        """Return the call's backward pass, which needs the most workspace. No estimate depends on a stride."""
        (batch, count, key_count), (q, k, v, mask) = self.counts, self.tensors
        q, k, v = (
            Geometry.dense((*batch, n, *x.shape[-2:]), FLOAT32, x.get_device())
            for x, n in ((q, count), (k, key_count), (v, key_count))
        )
        mask, is_causal, has_dropout = None if mask is None else q, self.settings.is_causal, bool(self.settings.dropout)
        return Attention(q, k, v, mask, out=q, grad=q, is_causal=is_causal, has_dropout=has_dropout, algo=algo)


def _backends() -> tuple[bool, bool, bool]:
    return (
        private.is_efficient_attention_enabled(),
        private.is_flash_attention_enabled(),
        private.is_math_attention_enabled(),
    )


def _key(kind: type[AttentionCall], tensors: Tensors, settings: Settings, circumstance: Hashable) -> Hashable:
    arrays = [x is not None and (x.shape, x.stride(), x.dtype, x.get_device(), x.requires_grad) for x in tensors]
    return kind, circumstance, settings, _backends(), *arrays


def _is_left_at_once(algo: Algo, kind: type[AttentionCall], tensors: Tensors) -> bool:
    return algo in AUTOMATIC and kind.is_left_at_once(tensors.q, tensors.k, tensors.v)


def attempt_anew(kind: type[AttentionCall], tensors: Tensors, settings: Settings, *operands: Any) -> Any:
    """Count the call, and return its result, or None if it is left."""
    algo, is_scoped = algo_for(torch.float32)
    if algo is None or _is_left_at_once(algo, kind, tensors):
        return None
    may_round = allows_tf32("matmul", tensors.q.is_cuda)
    key = _key(kind, tensors, settings, may_round)
    return attempt(algo, is_scoped, key, (*tensors, *operands), partial(kind, tensors, settings, may_round))


def repeat(algo: Algo | None, kind: type[AttentionCall], tensors: Tensors, settings: Settings, *operands: Any) -> Any:
    """Run a call that must go the way of an earlier one: through ape with this `algo`, or else to PyTorch."""

    def candidate() -> AttentionCall:
        call = kind(tensors, settings, False)
        call.is_promised, call.unrouted = bool(algo), None if algo else verdict.LEFT_BEFORE
        return call

    in_force = algo or algo_for(torch.float32)[0]
    if in_force is None or (not algo and _is_left_at_once(in_force, kind, tensors)):
        return None
    key = _key(kind, tensors, settings, "taken" if algo else "left")
    return attempt(in_force, False, key, (*tensors, *operands), candidate)


def _names(kind: type[AttentionCall], tensors: Tensors, settings: Settings, is_hooked: bool) -> list[Hashable]:
    """Return a call's names, the most telling first.

    A checkpoint with hooks on its saved tensors compares them, with dropout or without, and it need not restore the
    generator. Two of its calls of one shape may go different ways because of what the function itself sets.
    """
    name, names = kind.name(tensors, settings), list[Hashable]()
    if settings.dropout:
        names.append((name, checkpoints.generator_state(tensors.q.device)))
    if is_hooked:
        _, is_scoped = algo_for(torch.float32)
        name = name, is_scoped, *(x is not None and x.requires_grad for x in tensors)
        names += [(name, allows_tf32("matmul", tensors.q.is_cuda), _backends()), name]
    return names


def attempt_as(
    kind: type[AttentionCall], tensors: Tensors, settings: Settings, *operands: Any, may_take: bool = True
) -> Any:
    """Do as `attempt_anew`, but let a checkpoint's second run of a call go the way of its first."""
    is_hooked = kind.saves_tensors and torch.is_grad_enabled() and private.saved_tensor_hooks() is not None
    if not (settings.dropout or is_hooked):
        return attempt_anew(kind, tensors, settings, *operands) if may_take else None
    algo, _ = algo_for(torch.float32)
    if algo and checkpoints.is_empty() and _is_left_at_once(algo, kind, tensors):
        return None
    names, number = _names(kind, tensors, settings, is_hooked), private.next_node_number()
    if private.graph_task() != -1 and (settings.dropout or not checkpoints.is_new(names)):
        algo = checkpoints.recall(names)
        result = repeat(algo, kind, tensors, settings, *operands)
    else:
        result = attempt_anew(kind, tensors, settings, *operands) if may_take else None
    checkpoints.remember(names, None if result is None else algo, number)
    if result is not None:
        checkpoints.claim(result)
    return result


def _composite(
    is_above_autograd: bool,
    may_take: bool,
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
    tensors, settings = Tensors(q, k, v, mask), Settings(dropout, is_causal, scale, enable_gqa)
    return attempt_as(AttentionCall, tensors, settings, is_above_autograd, may_take=may_take)


def above_autograd(original: AtenKernel, backend: Any) -> AtenKernel:
    is_idle = private.idle_test(backend)

    def is_only_under_a_mode(keys: Any, args: tuple[Any, ...]) -> bool:
        """Whether only a mode is in the way. It must see PyTorch's operators, so ape only repeats a checkpoint's."""
        are_plain = all(x is None or type(x) in (Tensor, torch.nn.Parameter) for x in args[:4])
        return are_plain and not is_traced() and is_idle(keys.remove(private.DispatchKey.Python))

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        is_ours = args[0].dtype is torch.float32 and ((may_take := is_idle(keys)) or is_only_under_a_mode(keys, args))
        result = _composite(True, may_take, *args, **kwargs) if is_ours else None
        return original(keys, *args, **kwargs) if result is None else result

    return kernel


def below_autograd(backends: tuple[Any, ...]) -> AtenKernel:
    """Return the kernel for `inference_mode`. One on a backend's key would keep `torch.export` from decomposing it."""
    redispatch = getattr(torch.ops.aten, COMPOSITE).default.redispatch

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        keys = keys.remove(private.DispatchKey.BackendSelect)
        is_ours = args[0].dtype is torch.float32 and keys.highestPriorityTypeId() in backends
        result = _composite(False, True, *args, **kwargs) if is_ours else None
        return redispatch(keys, *args, **kwargs) if result is None else result

    return kernel
