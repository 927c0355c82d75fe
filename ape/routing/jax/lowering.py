"""The rule that compiles `dot_general`, which is also the adapter for `enable`. It counts convolutions too."""

import importlib
import math
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.interpreters import mlir

from ape.algos import AUTOMATIC, Algo
from ape.costs import host
from ape.dispatch import gain
from ape.dispatch.gain import Gain
from ape.errors import UnavailableError
from ape.routing import router, switch, tally, verdict
from ape.routing.jax.callback import Dot

_PLATFORMS = ("cpu", "cuda")
_HIGHEST = (lax.Precision.HIGHEST,) * 2
_PRESETS = lax.DotAlgorithmPreset

_lock = threading.RLock()
_replaced: dict[tuple[Any, str], Any] = {}  # by primitive and platform: the rule of its own that it had, if any
_compiled_for: Algo | None = None  # the `algo` of `enable` that JAX's caches reflect
_has_markers = False


class _Marker(tuple[Any, ...]):
    """The highest precision, with an `algo`. JAX hands it on to derivatives, and only our rule reads the `algo`."""

    algo: Algo

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Marker) and self.algo is other.algo

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.algo)


def marker(algo: Algo) -> _Marker:
    global _has_markers
    with _lock:
        _replace_rules()
        _has_markers = True
    precision = _Marker(_HIGHEST)
    precision.algo = algo
    return precision


def install() -> None:
    with _lock:
        _replace_rules()
        _compile_for(switch.algo)


def remove() -> None:
    """Give JAX its rule back. If `ape.jax` has been used, ours stays, and passes all other products on."""
    with _lock:
        for primitive, platform in () if _has_markers else list(_replaced):
            rules = _private()._platform_specific_lowerings[platform]
            del rules[primitive]
            if own := _replaced.pop((primitive, platform)):
                rules[primitive] = own
        _compile_for(None)


def _compile_for(algo: Algo | None) -> None:
    global _compiled_for
    if algo is not _compiled_for:
        _compiled_for = algo
        jax.clear_caches()


def _private() -> Any:
    return importlib.import_module("jax._src.interpreters.mlir")


def _replace_rules() -> None:
    if _replaced:
        return
    rules: dict[Any, Callable[..., Any]] = {lax.dot_general_p: _lower, lax.conv_general_dilated_p: _count_a_convolution}
    try:
        importlib.import_module("jax.experimental.buffer_callback")
        own = {(x, y): _private()._platform_specific_lowerings[y].get(x) for x in rules for y in _PLATFORMS}
        originals = {(x, y): (rule or _private()._lowerings[x]).rule for (x, y), rule in own.items()}
    except (AttributeError, ImportError, KeyError) as error:
        raise UnavailableError(f"ape cannot route JAX {jax.__version__}: {error}.") from error
    for (primitive, platform), original in originals.items():
        mlir.register_lowering(primitive, partial(rules[primitive], original, platform), platform=platform)
    _replaced.update(own)


def _count_a_convolution(
    original: Callable[..., Any], platform: str, ctx: Any, *operands: Any, **parameters: Any
) -> Any:
    weight, result = ctx.avals_in[1].shape, ctx.avals_out[0].shape
    if switch.algo is not None and all(isinstance(x, int) for x in (*weight, *result)):
        outputs = weight[parameters["dimension_numbers"].rhs_spec[0]]
        flops = 2 * math.prod(result) * math.prod(weight) // (outputs or 1)
        tally.count("conv_general_dilated", verdict.ON_THE_CPU if platform == "cpu" else verdict.NO_ROUTE, flops)
    return original(ctx, *operands, **parameters)


def _lower(
    original: Callable[..., Any], platform: str, ctx: Any, *operands: Any, precision: Any, **parameters: Any
) -> Any:
    is_marked = isinstance(precision, _Marker)
    algo, precision = (precision.algo, _HIGHEST) if is_marked else (switch.algo, precision)
    if algo is not None and all(isinstance(x, int) for aval in ctx.avals_in for x in aval.shape):
        dot = Dot.of(ctx.avals_in, ctx.avals_out[0], parameters["dimension_numbers"], platform)
        call = _Product(dot, algo, ctx, precision)
        reason, found = call.verdict(algo)  # which the compiled program remembers
        is_interposed = switch.algo and call.is_on_a_gpu and reason in (verdict.NO_GAIN, verdict.SHARDED)
        if not is_interposed:  # or else XLA calls cuBLAS, where the product is judged and counted as it runs
            tally.tally_of(call.operation, reason).add(call.flops, found)
        if reason is None:
            with jax.enable_x64():  # the program may have been traced in such a block, which has ended by now
                return call.runner(algo)(ctx, *operands)
    return original(ctx, *operands, precision=precision, **parameters)


class _Product(router.Candidate):
    operation = "dot_general"
    price = 0  # since compiling takes far longer

    def __init__(self, dot: Dot, algo: Algo, ctx: Any, precision: Any) -> None:
        self.dot, self.flops, self.dtype, self.is_on_a_gpu = dot, dot.flops, dot.a.dtype.name, dot.is_on_a_gpu
        self.may_round = precision not in (_HIGHEST, _PRESETS.F32_F32_F32)
        widest = max((x.dtype for x in ctx.avals_in), key=lambda x: x.itemsize).name
        if widest != self.dtype:  # as when 16-bit floats give float32
            self.unrouted = verdict.no_route(widest)
        elif not _is_on_one_device(ctx.module_context):
            self.unrouted = verdict.SHARDED
        elif not _is_allowed(precision, dot.a.dtype, algo):
            self.unrouted = verdict.ODD_ARGUMENTS
        elif self.dtype in verdict.INTEGER_NAMES:  # which XLA multiplies itself
            self.unrouted = verdict.no_route(self.dtype)

    def gain(self, algo: Algo) -> Gain:
        found = gain.of_product(self.dot.a, self.dot.b, algo, self.dot.copied, gain.limit_for(self.dot.out))
        return found._replace(saves=found.saves - host.CALLBACK)

    def runner(self, algo: Algo) -> router.Runner:
        return mlir.lower_fun(self.dot.through_ape(algo), multiple_results=False)  # type: ignore[no-any-return]


def _is_allowed(precision: Any, dtype: np.dtype, algo: Algo) -> bool:
    """Whether ape may stand in for the algorithm that `precision` names, if it names one.

    It never gives fewer bits than that asks for, and `auto` does not spend FP64's time where less will do.
    """
    if not isinstance(precision, lax.DotAlgorithm | _PRESETS) or precision is _PRESETS.DEFAULT:
        return True
    if dtype.name in verdict.DOUBLE_NAMES:
        return precision is _PRESETS.F64_F64_F64 or algo not in AUTOMATIC
    return precision.accumulation_type is None or np.dtype(precision.accumulation_type).itemsize <= 4


def _is_on_one_device(module: Any) -> bool:
    """Whether a program may hold a callback: XLA cannot partition one, or export it."""
    context = module.axis_context
    if module.lowering_parameters.for_export or len(module.platforms) > 1:
        return False
    if mesh := getattr(context, "mesh", None):
        return math.prod(size for name, size in mesh.shape.items() if name not in context.manual_axes) == 1
    return bool(getattr(context, "num_devices", 1) == 1)
