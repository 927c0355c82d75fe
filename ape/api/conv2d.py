"""`conv2d`: the product of an image's windows and a bank of filters."""

from functools import lru_cache
from typing import Any

from ape.algos import Algo
from ape.api import checks, settings
from ape.api.execute import Call, execute
from ape.api.images import Options, convolution_for, options_of
from ape.api.request import forget_on_fork
from ape.arrays import Geometry, view_of
from ape.planner import PLANS_KEPT, Plan, plan_for
from ape.problem import Override


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: int | tuple[int, int] = 1,
    padding: int | tuple[int, int] | str = 0,
    dilation: int | tuple[int, int] = 1,
    groups: int = 1,
    algo: Algo | str = "auto",
    engine: str | None = None,
    out: Any = None,
) -> Any:
    """Return the convolution of float32 images, by the rules of `torch.nn.functional.conv2d`.

    Args:
        x: Of shape (images, channels, height, width), or one image without the first axis. Any strides will do.
        weight: Of shape (output channels, channels / groups, height, width).
        bias: One value for each output channel.
        stride, dilation: An integer, or one for the height and one for the width.
        padding: The same, for the zeros on each side; or "valid" for none, or "same" to keep the size.
        groups: How many equal parts the channels are cut into, each convolved by itself.
        algo, engine, out: As for `gemm_fp32`.

    Returns:
        `out`, or a new array of `x`'s kind on its device. It is channels-last in memory if `x` is.
    """
    call = planned(x, weight, bias, out, options_of(stride, padding, dilation, groups), algo, engine)
    return execute(call)


def planned(x: Any, weight: Any, bias: Any, out: Any, options: Options, algo: Any, engine: Any) -> Call:
    a, b = view_of(x, "x"), view_of(weight, "weight")
    c, target = None if bias is None else view_of(bias, "bias"), None if out is None else view_of(out, "out", True)
    plan, result = _plan(
        (a.geometry, b.geometry, c and c.geometry, target and target.geometry),
        options,
        checks.algo_option(algo),
        checks.engine_option(engine),
        settings.override,
        settings.workspace_limit,
    )
    return Call(plan, result, a, b, c, target, 1, int(c is not None))


@lru_cache(maxsize=PLANS_KEPT)
def _plan(
    arrays: tuple[Geometry, Geometry, Geometry | None, Geometry | None],
    options: Options,
    algo: Algo,
    engine: str | None,
    override: Override | None,
    limit: int,
) -> tuple[Plan, Geometry]:
    problem, result = convolution_for(*arrays, options, algo, engine, override)
    return plan_for(problem, limit), result


forget_on_fork(_plan)
