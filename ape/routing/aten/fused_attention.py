"""The kernels of PyTorch's fused attention on a GPU. Compiled code and subclasses arrive here, each pass by itself.

Between the passes PyTorch keeps the logarithm of each query's sum, which stands for both of ape's statistics. It is 0
for a query that sees no key, and infinite in the padding. In ring attention, the sums and the output that a backward
pass is given cover more keys than it has.
"""

import math
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ape.algos import FLOAT32_ALGOS, Algo
from ape.arrays.of_torch import private
from ape.costs.host import LEAST_ROUTED_FLOPS
from ape.routing import tally, verdict
from ape.routing.aten import attention_passes, checkpoints
from ape.routing.aten.attention import (
    EFFICIENT,
    GRADIENTS,
    AttentionCall,
    Settings,
    Tensors,
    attempt_anew,
    attempt_as,
    repeat,
)
from ape.routing.aten.kernels import AtenKernel, Maker, algo_for
from ape.routing.router import Runner

_SUMS_ALIGNMENT, _MASK_ALIGNMENT = 32, 16
_OUR_OFFSET = -1  # in place of the generator's, it says that ape drew the dropout


def _may_be_learned(mask: Tensor | None) -> bool:
    """Whether a mask may need a gradient. Compiled code does not say, but one that varies by head usually does."""
    return mask is not None and (mask.requires_grad or (mask.shape[1] > 1 and mask.stride(1) != 0))


class _Pass(AttentionCall):
    backend, passes = EFFICIENT, 1.0  # `passes` is its FLOPs over those of a forward pass
    saves_tensors = False

    def __init__(self, tensors: Tensors, settings: Settings, may_round: bool) -> None:
        super().__init__(tensors, settings, may_round)
        self.flops = int(self.passes * self.flops)

    @classmethod
    def is_left_at_once(cls, q: Tensor, k: Tensor, v: Tensor) -> bool:
        flops = attention_passes.flops(q.shape, k.shape, v.shape)
        if flops < LEAST_ROUTED_FLOPS:
            tally.count(cls.operation, verdict.TOO_SMALL, int(cls.passes * flops))
        return flops < LEAST_ROUTED_FLOPS

    def flops_if_left(self) -> int | None:
        return self.flops


class _Forward(_Pass):
    def needs_a_mask_gradient(self) -> bool:
        return self.settings.has_more_results and _may_be_learned(self.tensors.mask)

    def runner(self, algo: Algo) -> Runner:
        options, wants_sums = self.options(algo), self.settings.has_more_results

        def run(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> tuple[Tensor, ...]:
            seed = attention_passes.new_seed(q) if options.dropout else None
            out, statistics = attention_passes.forward((q, k, v, mask, seed), options, attention_passes.by_position)
            log_sums = _log_sums(statistics) if wants_sums else q.new_empty((*q.shape[:2], 0))
            is_captured = q.is_cuda and torch.cuda.is_current_stream_capturing()  # then PyTorch's are on the GPU too
            offset = torch.full((), _OUR_OFFSET, device=q.device if is_captured else "cpu")
            return out, log_sums, torch.empty_like(offset) if seed is None else seed, offset

        return run


def _log_sums(statistics: Tensor) -> Tensor:
    row_max, share = statistics.unbind(-1)
    log_sums = torch.where(share == 0, 0, row_max - share.abs().log())
    return pad(log_sums, (0, -row_max.shape[-1] % _SUMS_ALIGNMENT), value=math.inf)


class _Backward(_Pass):
    operation, passes = GRADIENTS, 2.5

    def needs_a_mask_gradient(self) -> bool:
        return self.settings.has_more_results

    def runner(self, algo: Algo) -> Runner:
        options, wants_mask_gradient = self.options(algo)._replace(has_log_sums=True), self.settings.has_more_results

        def run(q: Tensor, k: Tensor, v: Tensor, mask: Any, seed: Any, grad: Tensor, out: Tensor, sums: Tensor) -> Any:
            inputs, log_sums = (q, k, v, mask, seed), sums[..., : q.shape[2], None]
            saved = *inputs, out, pad(log_sums, (0, 1), value=1)
            gradients = attention_passes.backward(grad, saved, options, attention_passes.by_position)
            if not wants_mask_gradient:
                return *gradients, None
            of_mask = attention_passes.mask_gradient(grad, inputs, out, log_sums, options)
            return *gradients, pad(of_mask, (0, -k.shape[2] % _MASK_ALIGNMENT))[..., : k.shape[2]]

        return run


def _forward(original: AtenKernel, keys: Any, is_cuda: bool) -> AtenKernel:
    def kernel(
        q: Tensor, k: Tensor, v: Tensor, mask: Any, wants_sums: bool, p: float = 0, is_causal: bool = False, **rest: Any
    ) -> Any:
        tensors = Tensors(q, k, v, mask)
        settings = Settings(p, is_causal, rest.get("scale"), is_grouped=True, has_more_results=wants_sums)
        ours = attempt_as(_Forward, tensors, settings) if q.dtype is torch.float32 else None
        results = ours or original(keys, *tensors, wants_sums, p, is_causal, **rest)
        if p and (offset := results[-1]).is_cuda:
            names = _names_in_a_capture(tensors, settings, offset)
            checkpoints.remember(names, Algo.AUTO if ours else None, private.next_node_number())
        return results

    return kernel


def _names_in_a_capture(tensors: Tensors, settings: Settings, offset: Tensor) -> list[Hashable]:
    """Return the names of a captured call. Its offset cannot be read, but has an address unless it has been copied."""
    name = "captured", _Forward.name(tensors, settings)
    return [(name, offset.data_ptr()), name]


def _algo_that_dropped(tensors: Tensors, settings: Settings, offset: Tensor) -> Algo | None:
    """Return an `algo` for the gradients, if ape drew the dropout."""
    if offset.is_cuda:
        is_ours = bool(checkpoints.recall(_names_in_a_capture(tensors, settings, offset)))
    else:
        is_ours = offset.item() == _OUR_OFFSET
    in_force, _ = algo_for(torch.float32)
    return None if not is_ours else in_force if in_force in FLOAT32_ALGOS else Algo.AUTO


def _backward(original: AtenKernel, keys: Any, is_cuda: bool) -> AtenKernel:
    def kernel(*args: Any, **rest: Any) -> Any:
        grad, q, k, v, mask, out, log_sums, seed, offset, p, wanted, *is_causal = args  # aten leaves out a default
        if q.dtype is not torch.float32:
            return original(keys, *args, **rest)
        tensors, wants_mask_gradient = Tensors(q, k, v, mask), wanted[3] and mask is not None
        settings = Settings(p, any(is_causal), rest.get("scale"), is_grouped=True, has_more_results=wants_mask_gradient)
        if p:
            algo = _algo_that_dropped(tensors, settings, offset)
            result = repeat(algo, _Backward, tensors, settings, seed, grad, out, log_sums)
        else:
            result = attempt_anew(_Backward, tensors, settings, None, grad, out, log_sums)
        return original(keys, *args, **rest) if result is None else result

    return kernel


KERNELS: dict[str, Maker] = {private.EFFICIENT_ATTENTION: _forward, private.EFFICIENT_ATTENTION_BACKWARD: _backward}
