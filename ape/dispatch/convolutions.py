"""From the arguments of a convolution, or of one of its gradients, to its planned call."""

from typing import Any

from ape.algos import Algo
from ape.arrays import View, view_of
from ape.dispatch import checks, settings
from ape.dispatch.checks.convolution import ConvPass, convolution_for, pass_for
from ape.dispatch.checks.windows import ConvOptions
from ape.dispatch.execute import USUAL_SCALARS, PlannedCall, checked_plan


def planned(
    x: Any, weight: Any, bias: Any, out: Any, options: ConvOptions, axes: int, algo: Any, engine: Any
) -> PlannedCall:
    """Check the other arguments, and plan the convolution."""
    a, b = view_of(x, "x"), view_of(weight, "weight")
    c = None if bias is None else view_of(bias, "bias")
    target = None if out is None else view_of(out, "out", written=True)
    geometries = [view and view.geometry for view in (a, b, c, target)]
    choices = checks.algo_option(algo), checks.engine_option(engine), settings.override
    maker = None if target else a.framework
    plan, result = checked_plan(convolution_for, maker, settings.workspace_limit, *geometries, options, axes, *choices)
    arrays = {"a": a, "b": b, "c": c, "out": target}
    return PlannedCall(plan, arrays, {} if target else {"out": result}, USUAL_SCALARS[c is not None])


def planned_pass(first: View, second: View, bias: View | None, how: ConvPass, algo: Algo, limit: int) -> PlannedCall:
    geometries = [view and view.geometry for view in (first, second, bias)]
    limit = min(settings.workspace_limit, limit)
    plan, result = checked_plan(pass_for, first.framework, limit, *geometries, how, algo, settings.override)
    return PlannedCall(plan, {"a": first, "b": second, "c": bias}, {"out": result}, USUAL_SCALARS[bias is not None])
