"""`explain`: what a product does with these values, and why."""

from dataclasses import dataclass
from typing import Any

from ape.algos import Algo
from ape.api.execute import execute
from ape.api.gemm import FLOAT32, gemm_call
from ape.arrays import HOST
from ape.cuda import device
from ape.errors import ApeTypeError, ApeValueError
from ape.problem import Outcome

_DEFAULTS = {
    "c": None,
    "out": None,
    "alpha": 1.0,
    "beta": 1.0,
    "trans_a": False,
    "trans_b": False,
    "algo": "auto",
    "engine": None,
}


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """What one product did. `print` it for a summary."""

    algo: Algo  # what ran: a scheme, or native
    engine: str
    reason: str  # for people; its wording may change
    repaired: int  # entries redone in FP64
    workspace: int  # bytes of scratch memory

    def __str__(self) -> str:
        return (
            f"{self.algo} on the {self.engine} engine: {self.reason}.\n"
            f"Repaired entries: {self.repaired}. Workspace: {self.workspace} bytes."
        )


def explain(a: Any, b: Any, **options: Any) -> Explanation:
    """Run the product, wait for it, and say what ran and why.

    The options are those of `gemm_fp32`, with `c` given by name. No argument is written, not even `out`.
    """
    if unknown := sorted(options.keys() - _DEFAULTS.keys()):
        raise ApeTypeError(f"explain has no option `{unknown[0]}`. It takes {', '.join(_DEFAULTS)}.")
    options = {**_DEFAULTS, **options}
    call = gemm_call("explain", FLOAT32, a, b, **options)
    if call.out:
        call = gemm_call("explain", FLOAT32, a, b, **{**options, "out": None})
    plan = call.plan
    log: list[Outcome] = []
    if plan.problem.device == HOST:
        execute(call, log)
    else:
        gpu, stream = device.gpu(plan.problem.device), call.a.framework.stream(plan.problem.device)
        with gpu.current():
            if gpu.is_capturing(stream):
                raise ApeValueError("explain waits for the GPU, so it cannot be captured in a CUDA graph.")
            execute(call, log)
            gpu.wait(stream)
    algos = [outcome.algo for outcome in log] or [plan.algo]
    notes = dict.fromkeys(outcome.note for outcome in log if outcome.note)
    panels = [f"the workspace limit cut it into {plan.panels} panels"] if plan.panels > 1 else []
    return Explanation(
        algo=Algo(max(dict.fromkeys(algos), key=algos.count)),
        engine=plan.engine,
        reason="; ".join([plan.reason, *notes, *panels]),
        repaired=sum(outcome.repaired for outcome in log),
        workspace=plan.workspace,
    )
