"""Whether an FP64 product should run on residues. Each panel packs its operands again, so the limit counts too."""

from typing import Any, NamedTuple

from ape.algos import NATIVE
from ape.arrays import HOST
from ape.costs import Estimate, host
from ape.cuda.lower.product import residues
from ape.cuda.runtime import device
from ape.planner.panels import LimitTooLowError, within_limit
from ape.problem import Problem


class _PanelCost(NamedTuple):
    """Of a panel's program, with nothing compiled."""

    workspace: int
    estimate: Estimate


def seconds_saved(problem: Problem, engine: Any, limit: int) -> float:
    """By this GPU engine's residues, over the native product. It is 0 unless they clearly win."""
    recipe: Any = problem.recipe
    card, native = device.card(problem.device), engine.estimate(problem, NATIVE)
    if not host.emulation_pays(problem, engine.estimate(problem, recipe), native, card):
        return 0
    costs: dict[Problem, _PanelCost] = {}

    def cost_of(panel: Any) -> Any:
        copies = panel.a.nbytes + panel.b.nbytes + 2 * panel.out.nbytes if problem.a.device == HOST else 0
        temporary = panel.out.nbytes if panel.is_complex and panel.c else 0
        workspace = residues.program(panel, recipe, card, engine).workspace + copies + temporary
        return costs.setdefault(panel, _PanelCost(workspace, engine.estimate(panel, recipe)))

    try:
        _, count = within_limit(problem, cost_of, limit)
    except LimitTooLowError:
        return 0
    seconds, launches, gemms = max(x.estimate for x in costs.values() if x.workspace <= limit)
    ours = Estimate(count * seconds, count * launches, count * gemms)
    return native.device - ours.device if host.emulation_pays(problem, ours, native, card) else 0
