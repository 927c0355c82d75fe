"""The checks that turn what a call asks for into a validated `Product`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ape.algos import Algo
from ape.arrays import Geometry
from ape.dispatch import checks
from ape.dispatch.checks import shapes
from ape.dispatch.checks.signatures import Signature, is_integer
from ape.epilogue import Epilogue
from ape.errors import ApeTypeError, ApeValueError
from ape.formats import DOUBLES, FLOAT64
from ape.problem import Override, Pieces, Product

_MOST_EXACT_BITS = 192  # that the kernels compute in


class Request(NamedTuple):
    """All that a problem depends on."""

    signature: Signature
    a: Geometry
    b: Geometry
    c: Geometry | None  # under an epilogue, the residual
    out: Geometry | None
    trans_a: bool
    trans_b: bool
    alpha_bound: float
    beta_bound: float
    rotates: bool
    algo: Algo
    engine: str | None
    out_dtype: np.dtype | None
    batch_invariant: bool
    epilogue: Epilogue | None
    prepared: Pieces | None
    override: Override | None
    conjugates: tuple[bool, bool] = (False, False)  # of a, and of b

    @property
    def addends(self) -> dict[str, Geometry]:
        """The inputs of the result's shape, by the caller's names."""
        steps = self.epilogue
        named = {"residual": self.c, "bias": steps.bias, "grad_at": steps.grad_at} if steps else {"c": self.c}
        return {name: x for name, x in named.items() if x}


def problem_for(request: Request) -> tuple[Product, Geometry]:
    """Return the problem, and the geometry of a new result."""
    given = {"a": request.a, "b": request.b, **request.addends, **({"out": request.out} if request.out else {})}
    # "tf32" has become an `out_dtype` of float32, which the signature refuses to every product that cannot give it.
    if request.epilogue and request.epilogue.rounds_to_tf32 and "c" in (request.a.dtype.kind, request.b.dtype.kind):
        raise ApeTypeError("`out_dtype` 'tf32' is a rounded float32, and a complex product cannot give that.")
    dtype = request.signature.result({name: x.dtype for name, x in given.items()}, request.out_dtype)
    _check_options(request, dtype)
    for name, x in given.items():
        if len(x.shape) != 2 and not request.signature.broadcasts:
            raise ApeValueError(f"{request.signature.function} takes matrices, but `{name}` has shape {x.shape}.")
    checks.on_one_device(**given)
    a = request.a.transposed() if request.trans_a else request.a
    b = request.b.transposed() if request.trans_b else request.b
    result = Geometry.dense(_shape(request, a, b, dtype), dtype, a.device)
    given_addends = [shapes.broadcast(x, result.shape) if request.epilogue else x for x in request.addends.values()]
    a, b, (out, *flattened) = shapes.as_matrices(a, b, [request.out or result, *given_addends])
    addends = dict(zip(request.addends, flattened, strict=True))
    epilogue = request.epilogue and replace(request.epilogue, bias=addends.get("bias"), grad_at=addends.get("grad_at"))
    of_a, of_b = (
        asked and x.dtype.kind == "c" and a.shape[-1] > 0 for asked, x in zip(request.conjugates, (a, b), strict=True)
    )
    problem = Product(
        a,
        b,
        addends.get("residual" if epilogue else "c") if request.beta_bound else None,
        out,
        request.algo,
        request.engine,
        amplifies=request.alpha_bound > 1,
        attenuates=request.alpha_bound < 1,
        rotates=request.rotates,
        batch_invariant=request.batch_invariant and not is_integer(dtype),  # integers always are
        prepared=None if of_b else request.prepared,  # the pieces are those of b itself
        override=request.override,
        epilogue=epilogue,
        symmetric=request.signature.symmetric and a.shape[-1] > 0 and not (of_a or of_b),
        conjugates=(of_a, of_b),
    )
    if not request.alpha_bound:
        problem = problem.with_k(0)
    wraps = request.algo is Algo.INT16 or (request.algo is Algo.AUTO and request.signature.auto_wraps)
    if problem.is_integer and not wraps and not epilogue:
        problem = replace(problem, exact_bits=_exact_bits(problem, int(request.alpha_bound), int(request.beta_bound)))
    if problem.exact_bits > _MOST_EXACT_BITS:
        raise ApeValueError(
            f"`alpha` is too large for '{request.algo}' to check a product of these types for overflow."
        )
    return problem, result


def _check_options(request: Request, dtype: np.dtype) -> None:
    a, b, steps = request.a.dtype, request.b.dtype, request.epilogue
    if request.batch_invariant and not is_integer(dtype) and (request.algo is Algo.NATIVE or dtype in DOUBLES):
        raise ApeValueError(
            "`batch_invariant` needs a type other than float64 or complex128, and an `algo` other than 'native'."
        )
    if is_integer(a) and dtype == FLOAT64 and request.algo in (Algo.AUTO_STRICT, Algo.INT16):
        raise ApeTypeError(
            f"{a} times {b} gives float64, which rounds, so `algo` '{request.algo}' needs an integer `out_dtype`."
        )
    if steps is None:
        return
    if steps.grad_at and not steps.activation:
        raise ApeValueError("`grad_at` needs an `activation`, whose derivative is taken there.")
    asked = " or ".join(f"`{name}`" for name in (*request.addends, "activation" if steps.activation else "") if name)
    if dtype == FLOAT64 or dtype.kind == "c":
        raise ApeTypeError(f"A {dtype} product takes no {asked}.")
    if is_integer(dtype) and (max(a.itemsize, b.itemsize) > 2 or dtype.itemsize > 4):
        raise ApeTypeError(
            f"With {asked or 'a fractional `alpha`'}, integer operands may have 16 bits at most and the result 32, "
            f"but this is {a} times {b} to {dtype}."
        )


def _shape(request: Request, a: Geometry, b: Geometry, dtype: np.dtype) -> tuple[int, ...]:
    if (request.trans_a or request.trans_b) and a.shape[1] != b.shape[0]:
        raise ApeValueError(
            f"The inner dimensions differ: once transposed, `a` has shape {a.shape}, and `b` {b.shape}."
        )
    shape = shapes.result_shape(a, b)
    if request.out and request.signature.broadcasts:
        shape = shapes.widened(shape, request.out.shape, core=(len(a.shape) > 1) + (len(b.shape) > 1))
    checks.fits_in_memory(shape, dtype)
    for name, x in request.addends.items():
        if not (request.epilogue and shapes.broadcasts_to(x.shape, shape)):
            checks.has_shape(name, x, shape)
    if request.out:
        checks.has_shape("out", request.out, shape)
        checks.writable("out", request.out)
    return shape


def _exact_bits(problem: Product, alpha: int, beta: int) -> int:
    """The bits that hold any exact entry, or 0 if the result's type is sure to."""
    limits = (x and np.iinfo(x.dtype) for x in (problem.a, problem.b, problem.c))
    a, b, c = (max(-x.min, x.max) if x else 0 for x in limits)
    largest = alpha * problem.k * a * b + beta * c
    unsigned = problem.out.dtype.kind == "u"
    may_be_negative = largest > 0 and "i" in (problem.a.dtype.kind, problem.b.dtype.kind)
    if largest <= np.iinfo(problem.out.dtype).max and not (unsigned and may_be_negative):
        return 0
    return largest.bit_length() + 1
