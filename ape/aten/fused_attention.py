"""The kernels of PyTorch's fused attention on a GPU. Compiled code and subclasses arrive here, each pass by itself.

Between the passes PyTorch keeps the logarithm of each query's sum, which stands for both of ape's statistics.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ape.algos import Algo
from ape.arrays.of_torch import private
from ape.aten import attending
from ape.aten.attention import EFFICIENT, GRADIENTS, Call, attempt_as
from ape.aten.deciding import Kernel, Maker, Runner, algo_for
from ape.costs.host import LEAST_ROUTED_FLOPS
from ape.routing import tally, verdict

_NAME = private.EFFICIENT_ATTENTION
_SUMS_ALIGNMENT = 32


def _may_be_learned(mask: Tensor | None) -> bool:
    """Compiled code does not say which mask needs a gradient. One that differs between heads usually does."""
    return mask is not None and (mask.requires_grad or (mask.shape[1] > 1 and mask.stride(1) != 0))


class _Forward(Call):
    """Its last number says whether a backward pass may follow."""

    backend, passes = EFFICIENT, 1.0  # its FLOPs, in forward passes

    def __init__(self, tensors: tuple[Any, ...], numbers: tuple[Any, ...], may_round: bool) -> None:
        super().__init__(tensors, numbers, may_round)
        self.must_run, self.flops = False, int(self.passes * self.flops)
        if self.dropout:
            self.unrouted = self.unrouted or verdict.FOREIGN_DROPOUT
        elif numbers[3] and _may_be_learned(tensors[3]):
            self.unrouted = self.unrouted or verdict.MASK_GRADIENT

    @classmethod
    def is_left_at_once(cls, q: Tensor, k: Tensor, v: Tensor) -> bool:
        flops = attending.flops(q.shape, k.shape, v.shape)
        if flops < LEAST_ROUTED_FLOPS:
            tally.count(cls.operation, verdict.TOO_SMALL, int(cls.passes * flops))
        return flops < LEAST_ROUTED_FLOPS

    def flops_if_left(self) -> int | None:
        return self.flops

    def runner(self, algo: Algo) -> Runner:
        options, wants_sums = self.options(algo), self.numbers[3]

        def run(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> tuple[Tensor, ...]:
            out, statistics = attending.forward((q, k, v, mask, None), options, attending.by_position)
            if wants_sums:
                log_sums = pad(statistics[..., 0] - statistics[..., 1].log(), (0, -q.shape[2] % _SUMS_ALIGNMENT))
            else:
                log_sums = q.new_empty((*q.shape[:2], 0))
            return out, log_sums, *(torch.zeros((), dtype=torch.int64, device="cpu") for _ in ("seed", "offset"))

        return run


class _Backward(_Forward):
    operation, passes = GRADIENTS, 2.5

    def runner(self, algo: Algo) -> Runner:
        options = self.options(algo)

        def run(q: Tensor, k: Tensor, v: Tensor, mask: Any, grad: Tensor, out: Tensor, log_sums: Tensor) -> Any:
            saved = q, k, v, mask, None, out, pad(log_sums[..., : q.shape[2], None], (0, 1), value=1)
            return *attending.backward(grad, saved, options, attending.by_position), None

        return run


def _forward(original: Kernel, keys: Any, is_cuda: bool) -> Kernel:
    def kernel(
        q: Tensor, k: Tensor, v: Tensor, mask: Any, wants_sums: bool, p: float = 0, is_causal: bool = False, **rest: Any
    ) -> Any:
        numbers = p, is_causal, rest.get("scale"), wants_sums
        result = attempt_as(_Forward, (q, k, v, mask), numbers) if q.dtype is torch.float32 else None
        return original(keys, q, k, v, mask, wants_sums, p, is_causal, **rest) if result is None else result

    return kernel


def _backward(original: Kernel, keys: Any, is_cuda: bool) -> Kernel:
    def kernel(*args: Any, **rest: Any) -> Any:
        (grad, q, k, v, mask, out, log_sums, _, _, p, wanted), is_causal = args[:11], any(args[11:])
        if q.dtype is not torch.float32 or algo_for(q.dtype)[0] is None:
            return original(keys, *args, **rest)
        if wanted[3] and mask is not None and not _may_be_learned(mask):
            mask = mask.detach().requires_grad_()
            if not p:  # PyTorch's gradients need the sums of its own scores, and the forward pass may have been ours
                out, log_sums, *_ = getattr(torch.ops.aten, _NAME)(q, k, v, mask, True, p, is_causal, **rest)
        result = attempt_as(_Backward, (q, k, v, mask), (p, is_causal, rest.get("scale"), True), grad, out, log_sums)
        return original(keys, *args[:5], out, log_sums, *args[7:], **rest) if result is None else result

    return kernel


KERNELS: dict[str, Maker] = {_NAME: _forward, private.EFFICIENT_ATTENTION_BACKWARD: _backward}
