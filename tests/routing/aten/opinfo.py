"""PyTorch's own samples of the routed operators, against plain PyTorch. Importing them freezes its flags for good."""

import contextlib
import itertools
import warnings
from functools import partial

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.support.pytorch import ape_torch, enabled, taken

PRODUCTS = "mm bmm addmm baddbmm addbmm mv addmv dot matmul __rmatmul__ einsum tensordot inner cdist linalg.multi_dot"
CONVOLUTIONS = [f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2, 3)]
LAYERS = " ".join(f"nn.functional.{name}" for name in ("linear", "bilinear", *CONVOLUTIONS))


def forms(op):
    def with_out(prepare):
        def call(*args, **kwargs):
            with torch.no_grad():
                out = prepare(op.op(*args, **kwargs))
                assert op.op(*args, **kwargs, out=out) is out
            return out

        return call

    yield op.op
    if op.inplace_variant:
        yield lambda x, *args, **kwargs: op.inplace_variant(x.clone(), *args, **kwargs)
    if op.supports_out:
        yield with_out(lambda x: x.new_zeros((*x.shape, 2))[..., 0])
        yield with_out(lambda x: x.new_empty(0))


def outcome(function, sample, context):
    """The result and the gradients, which are taken within `enable` and outside `precision`; or the error."""
    arguments = (sample.input, *sample.args), sample.kwargs
    args, kwargs = tree_map_only(torch.Tensor, lambda x: x.detach().requires_grad_(x.requires_grad), arguments)
    leaves = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor) and x.requires_grad]
    with contextlib.ExitStack() as stack:
        is_precision = stack.enter_context(context()) is not None
        try:
            result = function(*args, **kwargs)
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            return type(error), str(error)
        if is_precision:
            stack.close()
        if not result.requires_grad:
            return [result]
        weights = torch.arange(result.numel(), device=result.device).cos().view(result.shape).to(result.dtype)
        return [result, *torch.autograd.grad(result, leaves, weights, materialize_grads=True)]


def layout(x):
    strides = [stride for stride, length in zip(x.stride(), x.shape, strict=True) if length > 1 and x.numel()]
    return x.shape, x.dtype, strides, x._is_view(), x.requires_grad, x._version, type(x.grad_fn)


def compare(function, sample, context):
    ours, theirs = outcome(function, sample, context), outcome(function, sample, contextlib.nullcontext)
    if isinstance(theirs, tuple) or isinstance(ours, tuple):
        assert ours == theirs, (sample, ours, theirs)
        return
    for x, y in zip(ours, theirs, strict=True):
        assert layout(x) == layout(y), (sample, layout(x), layout(y))
        largest = y.detach().nan_to_num().abs().max().item() if y.numel() else 0
        tolerance = 1e-5 * max(largest, 10) if y.dtype.is_floating_point or y.is_complex() else 0
        torch.testing.assert_close(x, y, rtol=0, atol=tolerance, equal_nan=True, msg=lambda text: f"{sample}: {text}")


def check(op, device, dtype, context):
    samples = list(op.sample_inputs(device, dtype, requires_grad=dtype != torch.int32))
    samples = samples[:: 1 if len(samples) < 40 else 5]
    images = [x for x in samples if "conv" in op.name and x.input.ndim == x.args[0].ndim]
    samples += [x.noncontiguous() for x in samples[:3]]
    samples += [x.transform(_channels_last) for x in images]
    for function, sample in itertools.product(forms(op), samples):
        compare(function, sample, context)
    for wrong in op.error_inputs(device) if op.error_inputs_func and dtype == torch.float32 else ():
        compare(op.op, wrong.sample_input, context)


def _channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if isinstance(x, torch.Tensor) and x.ndim > 2 else x


@contextlib.contextmanager
def counting(context, counts):
    with context() as value:
        before = taken()
        yield value
        counts.append(taken() - before)


def main(device, way):
    warnings.simplefilter("ignore")
    if way == "integers":
        names, dtypes, context = "mm bmm addmm baddbmm addbmm mv dot matmul", [torch.int32], lambda: enabled("int16")
    else:
        names, dtypes = f"{PRODUCTS} {LAYERS}", [torch.float32, torch.complex64]
        context = (lambda: enabled("fp32f")) if way == "enable" else lambda: ape_torch.precision("fp32f")
    for name in names.split():
        op = next(op for op in op_db if op.name == name)
        for dtype in (x for x in dtypes if op.supports_dtype(x, device)):
            counts = []
            check(op, device, dtype, partial(counting, context, counts))
            assert any(counts), (name, dtype)
    print("agreed")
