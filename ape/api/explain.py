"""`explain`: what a call does with these values, and why."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ape.algos import Algo
from ape.api.attention import attention
from ape.api.conv import conv, conv2d
from ape.api.gemm import gemm_fp32, gemm_fp64, gemm_int16, syrk
from ape.api.matmul import matmul
from ape.dispatch import attention as attention_calls
from ape.dispatch import checks, convolutions
from ape.dispatch.checks.convolution import options_of
from ape.dispatch.checks.signatures import (
    GEMM_FP32,
    GEMM_FP64,
    GEMM_INT16,
    MATMUL,
    SYRK,
    Signature,
    dtype_option,
    is_integer,
)
from ape.dispatch.execute import PlannedCall, on_device
from ape.dispatch.prepared import Prepared
from ape.dispatch.products import Views, planned, views_of
from ape.dispatch.uncompiled import uncompiled
from ape.errors import ApeTypeError, ApeValueError
from ape.formats import DOUBLES, INT16, INT32, INT64
from ape.problem import Outcome

_OF_GEMM = ("c", "beta", "trans_a", "trans_b")
_OF_MATMUL = ("bias", "activation", "grad_at", "residual")
_OPTIONS = ("out", "alpha", "algo", "engine", "out_dtype", "batch_invariant", *_OF_GEMM, *_OF_MATMUL)
_PRODUCTS = {matmul: MATMUL, gemm_fp32: GEMM_FP32, gemm_fp64: GEMM_FP64, gemm_int16: GEMM_INT16}


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """What one call did. `print` it for a summary.

    Attributes:
        algo: What ran: a scheme, or "native", which includes a product that was abandoned to FP64. It compares equal
            to its name.
        engine: Where it ran.
        reason: Why, for people. Its wording may change.
        products: How many times the whole product was multiplied in a narrow type.
        repaired: The entries that were redone in FP64. In fused attention, those are the outputs of hard heads.
        workspace: Bytes of scratch memory. For attention that is composed of products it is 0, since it leaves out
            their temporary arrays, and the other attributes describe those products.
    """

    algo: Algo
    engine: str
    reason: str
    products: int
    repaired: int
    workspace: int

    def __str__(self) -> str:
        return (
            f"{self.algo} on the {self.engine} engine: {self.reason}.\n"
            f"Products: {self.products}. Repaired entries: {self.repaired}. Workspace: {self.workspace} bytes."
        )


def _signature(views: Views, options: dict[str, Any]) -> Signature:
    """Return the rules of the public function that takes these operands and options."""
    a, b, _, out = views
    left, right = a.geometry, b if isinstance(b, Prepared) else b.geometry
    of_gemm, of_matmul = ([name for name in names if name in options] for names in (_OF_GEMM, _OF_MATMUL))
    if of_gemm and of_matmul:
        raise ApeTypeError(
            f"`{of_gemm[0]}` is an option of gemm and `{of_matmul[0]}` of matmul, so they do not go together."
        )
    if of_gemm:
        return GEMM_INT16 if is_integer(left.dtype) else GEMM_FP64 if right.dtype in DOUBLES else GEMM_FP32
    if left.dtype == right.dtype == INT16 and len(left.shape) == len(right.shape) == 2 and not of_matmul:
        result = out.geometry.dtype if out else dtype_option(options.get("out_dtype"))
        is_whole = type(MATMUL.scalar(options.get("alpha", 1), "alpha", INT16, INT16)) is int
        if is_whole and (result is None or result in (INT32, INT64)):
            return GEMM_INT16
    return MATMUL


def _of_a_product(a: Any, b: Any, options: dict[str, Any]) -> PlannedCall:
    if unknown := sorted(options.keys() - set(_OPTIONS)):
        raise ApeTypeError(
            f"explain has no option `{unknown[0]}`. It takes {', '.join(_OPTIONS)}. "
            "For a convolution, syrk or attention, put the function first: ape.explain(ape.conv, x, weight, stride=2)."
        )
    views = views_of(a, b, options.get("c"), options.get("out"))
    others = {name: x for name, x in options.items() if name not in ("c", "out")}
    return planned(_signature(views, options), views, **others)


def _of_a_function(function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> PlannedCall:
    if function not in (attention, conv, conv2d, syrk, *_PRODUCTS):
        raise ApeTypeError(
            "explain takes ape's matmul, gemm_fp32, gemm_fp64, gemm_int16, syrk, conv, conv2d and attention."
        )
    try:
        bound = inspect.signature(function).bind(*arguments, **options)
    except TypeError as error:
        raise ApeTypeError(f"These are not the arguments of {function.__name__}: {error}.") from None
    bound.apply_defaults()
    given = dict(bound.arguments)
    if function is attention:
        q, k, v, mask, out = map(given.pop, ("q", "k", "v", "mask", "out"))
        return attention_calls.planned_attention(q, k, v, mask, out, attention_calls.options_of(**given))
    if function in (conv, conv2d):
        x, weight, bias, out, algo, engine = map(given.pop, ("x", "weight", "bias", "out", "algo", "engine"))
        axes = 2 if function is conv2d else 0
        return convolutions.planned(x, weight, bias, out, options_of(**given), axes, algo, engine)
    if function is syrk:
        trans = checks.flag(given.pop("trans"), "trans")
        given |= {"b": None, "trans_a": trans, "trans_b": not trans}
    a, b, c, out = (given.pop(name, None) for name in ("a", "b", "c", "out"))
    return planned(_PRODUCTS.get(function, SYRK), views_of(a, b, c, out, function is syrk), **given)


@uncompiled
def explain(a: Any, b: Any = None, *arguments: Any, **options: Any) -> Explanation:
    """Run a call, wait for it, and say what ran and why. No argument is written, not even `out`.

    Given two arrays, the options are those of `gemm_fp32`, `gemm_fp64` or `gemm_int16` for operands of their types,
    with `c` given by name, and those of `matmul` for the rest. Int16 matrices follow `gemm_int16` only if there is no
    epilogue, and the result is int32 or int64, as it is by default.

    Or give one of those functions, `syrk`, `conv`, `conv2d` or `attention` first, and then its own arguments:
    `explain(ape.conv, x, weight, stride=2)`. Arrays named `a` and `b` must then be given by position.
    """
    if inspect.isroutine(a):
        call = _of_a_function(a, () if b is None and not arguments else (b, *arguments), options)
    elif arguments:
        raise ApeTypeError(f"explain takes two arrays and then options by name, but was given {2 + len(arguments)}.")
    else:
        call = _of_a_product(a, b, options)
    if call.out:
        dense = call.plan.with_dense_result()
        call = replace(call, plan=dense, arrays={**call.arrays, "out": None}, results={"out": dense.problem.out})
    plan, log = call.plan, list[Outcome]()
    with on_device(call.framework, plan.problem.device) as (gpu, stream):
        if gpu and gpu.is_capturing(stream):
            raise ApeValueError("explain waits for the GPU, so it cannot be captured in a CUDA graph.")
        call.execute(log)
        if gpu:
            gpu.wait(stream)
    log = log or [Outcome(Algo.NATIVE, 0, engine="numpy" if gpu is None else "cublas")]  # attention with no entries
    algos, engines = [outcome.algo for outcome in log], [outcome.engine for outcome in log]
    notes = list(dict.fromkeys(outcome.note for outcome in log if outcome.note))
    if plan.panels > 1:
        notes.append(f"it ran in {plan.panels} panels, to fit the workspace limit and the kernels' indices")
    return Explanation(
        algo=Algo(max(dict.fromkeys(algos), key=algos.count)),
        engine=next((engine for engine in engines if engine != plan.engine), plan.engine),
        reason="; ".join([plan.reason, *notes]),
        products=max(outcome.products for outcome in log),
        repaired=sum(outcome.repaired for outcome in log),
        workspace=plan.workspace,
    )
