"""`einsum` and `tensordot`."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ape.algos import Algo
from ape.api.einsum import subscripts as rules
from ape.api.einsum.steps import EinsumPlan, EinsumStep, steps_for
from ape.api.matmul import matmul
from ape.arrays import HOST, Framework, Geometry, View, view_of
from ape.arrays.views import framework_of
from ape.dispatch import checks
from ape.dispatch.cache import cached
from ape.dispatch.execute import framework_context, returned
from ape.dispatch.uncompiled import uncompiled

_Rule = Callable[..., rules.Contraction]  # `rules.of_einsum` or `rules.of_tensordot`


def einsum(
    subscripts: Any, *operands: Any, algo: Algo | str = "auto", engine: str | None = None, out: Any = None
) -> Any:
    """Return `numpy.einsum` of the operands, as a chain of products in the order that opt_einsum finds.

    An operand is read in place if it can be viewed as a batch of matrices. It is copied if its dtype is not the
    result's, if the summed axes are not adjacent in memory, or if those matrices would have under 64 rows each. The
    operands' framework computes sums over an axis that only one operand has, and products with no sum.

    Args:
        subscripts: As for NumPy, whose other form, with a list of integers after each operand, works too.
        operands: Arrays of booleans, integers, floats or complex numbers, in any mixture.
        algo, engine: As for `matmul`, for each product.
        out: An array of the result's shape and dtype. It may overlap any operand.

    Returns:
        `out`, or a new array of the first operand's kind, whose axes may lie in memory in any order.
    """
    if not isinstance(subscripts, str):
        subscripts, operands = rules.from_sublists((subscripts, *operands))
    arrays = {f"operands[{i}]": x for i, x in enumerate(operands)}
    return _contract(rules.of_einsum, subscripts, arrays, algo, engine, out)


def tensordot(a: Any, b: Any, axes: Any = 2, *, algo: Algo | str = "auto", engine: str | None = None) -> Any:
    """Return `numpy.tensordot(a, b, axes)`. The arrays, `algo` and `engine` are as for `einsum`."""
    return _contract(rules.of_tensordot, rules.axes_option(axes), {"a": a, "b": b}, algo, engine, None)


@cached
def _plan(rule: _Rule, text: Hashable, out: Geometry | None, *named: tuple[str, Geometry]) -> EinsumPlan:
    return steps_for(rule(text, [x.shape for _, x in named]), dict(named), out)


@uncompiled
def _contract(rule: _Rule, text: Hashable, arrays: dict[str, Any], algo: str, engine: str | None, out: Any) -> Any:
    algo, engine = checks.algo_option(algo), checks.engine_option(engine)
    views = [view_of(x, name) for name, x in arrays.items()]
    given = None if out is None else view_of(out, "out", written=True)
    plan = _plan(rule, text, given and given.geometry, *zip(arrays, (x.geometry for x in views), strict=True))
    if plan.result.dtype == bool:
        algo = Algo.AUTO
    framework = _common_framework([*views, given])
    with framework_context(framework, views[0]) as joined:
        result = given or views[0].framework.empty(plan.result)
        with joined([*views, result], given):
            if plan.steps:
                _run(plan.steps, [*views, result], framework, algo, engine)
            elif plan.result.size:
                _signed(framework.window(result, result.geometry), framework)[...] = 0
    return returned(result, is_given=out is not None)


def _common_framework(views: Sequence[View | None]) -> Framework:
    """Return a framework that can make windows on all these arrays."""
    (first, device), *others = {x.framework: x.geometry.device for x in views if x}.items()
    return framework_of("numpy" if device == HOST else "cupy") if others else first


def _signed(x: Any, framework: Framework) -> Any:
    """View unsigned integers as signed ones, which wrap to the same bits, since PyTorch has little for them."""
    library, bits = framework.library, 8 * x.itemsize
    is_unsigned = 16 <= bits <= 64 and x.dtype == getattr(library, f"uint{bits}")
    return x.view(getattr(library, f"int{bits}")) if is_unsigned else x


def _run(steps: Sequence[EinsumStep], given: list[View], framework: Framework, algo: Algo, engine: str | None) -> None:
    slots = dict(enumerate(given))
    for kind, inputs, (slot, geometry) in steps:
        owners = [slots.pop(x.slot) for x in inputs]  # each is read once, so its memory can go after this step
        if slot not in slots:
            slots[slot] = framework.empty(Geometry.dense((geometry.size,), geometry.dtype, geometry.device))
        arrays = [framework.window(owner, x.geometry) for owner, x in zip(owners, inputs, strict=True)]
        target = framework.window(slots[slot], geometry)
        if kind == "product":
            matmul(*arrays, out=target, algo=algo, engine=engine)
            continue
        *arrays, target = (_signed(x, framework) if x.dtype == target.dtype else x for x in (*arrays, target))
        if kind == "multiply":
            framework.library.multiply(*arrays, out=target)
        else:
            target[...] = arrays[0].sum(tuple(range(target.ndim, arrays[0].ndim))) if kind == "sum" else arrays[0]
