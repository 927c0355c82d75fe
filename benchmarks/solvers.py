"""`ape.linalg` against the frameworks' own solvers, on a Hopper GPU: `python -m benchmarks.solvers [WORD ...]`.

Each row gives the speed-up of the whole call, and of the framework's own call under `enable`; the peer's time; and the
relative residuals in FP64: ours; the peer's. CuPy's general float64 systems also run in cuSOLVER's own refinement.
The exit status is 1 if a target is missed.
"""

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import ape
from ape.measure.accuracy import relative_error
from benchmarks import vendors
from benchmarks.command import SHRINK, exit_with, parse_with_words, parser_for
from benchmarks.report import Line, compared, report
from benchmarks.setting import Setting, enabled, place_to_measure

_LARGEST, _LEAST = 32768, 0.9
_TARGETS = {"cholesky": 2.6, "kernel": _LEAST, "triangular": 3.1, "solve": 1.5, "pos64": 2, "solve64": _LEAST}
_SHORT, _SHORT_TURNS = 2048, 3  # up to this n the host's noise matters, and each side keeps its best turn
_PROBES = 8  # vectors, on which a residual is measured


class Row(NamedTuple):
    framework: str
    problem: str
    n: int

    @property
    def words(self) -> tuple[str, ...]:
        return self.framework, self.problem, str(self.n)


ROWS = [Row(x, y, n) for x in ("torch", "cupy") for y in _TARGETS for n in (256, 2048, 8192, 15000, _LARGEST)]


def _arguments(problem: str, n: int, at: Setting) -> list[Tensor]:
    """A problem's arrays. "kernel" factorises a Gaussian process's matrix, on random points in three dimensions."""
    normal, dtype = at.normal, torch.float64 if "64" in problem else torch.float32
    if problem == "kernel":
        points = normal(n, 3)
        a = torch.cdist(points, points).square_().mul_(-0.5).exp_()
    else:
        a = normal(n, n) if "solve" in problem else ape.syrk(normal(n, n), alpha=1 / n)
    a = a.to(dtype)
    if "solve" not in problem:
        a.diagonal().add_(0.1 if problem == "kernel" else 1)
    if problem == "triangular":
        return [ape.linalg.cholesky(a).contiguous(), normal(n, n)]
    return [a] if problem in ("cholesky", "kernel") else [a, normal(n, 1, dtype=dtype)]


def _ours(problem: str, algo: str) -> Callable[..., Any]:
    if problem == "triangular":
        return partial(ape.linalg.solve_triangular, lower=True, algo=algo)
    if problem in ("cholesky", "kernel"):
        return partial(ape.linalg.cholesky, algo=algo)
    return partial(ape.linalg.solve, assume_a="pos" if problem == "pos64" else "gen", algo=algo)


def _theirs(problem: str, framework: str, *arrays: Any) -> Any:
    """Run the framework's solver: for "pos64" Cholesky and substitution, over twice as fast as its `solve`."""
    linalg = importlib.import_module(framework).linalg
    if problem in ("cholesky", "kernel") or "solve" in problem:
        return (linalg.solve if "solve" in problem else linalg.cholesky)(*arrays)
    a, b = arrays
    if framework == "torch":
        is_triangular = problem == "triangular"
        return (
            linalg.solve_triangular(a, b, upper=False) if is_triangular else torch.cholesky_solve(b, linalg.cholesky(a))
        )
    substitute = importlib.import_module("cupyx.scipy.linalg").solve_triangular
    if problem == "triangular":
        return substitute(a.T, b, trans=1)  # which spares it a copy
    upper = linalg.cholesky(a).T
    return substitute(upper, substitute(upper, b, trans=1))


def _residual(result: Tensor, a: Tensor, b: Tensor | None = None) -> float:
    probes = torch.randn(result.shape[1], _PROBES, dtype=torch.float64, generator=torch.manual_seed(0)).to(a.device)
    if b is None:
        factor = result.double()
        return relative_error(factor @ (factor.T @ probes), a.double() @ probes)
    if b.shape[1] == 1:
        return relative_error(a.double() @ result.double(), b.double())
    return relative_error(a.double() @ (result.double() @ probes), b.double() @ probes)


def lines(rows: list[Row], at: Setting) -> Iterator[Line]:
    algo, seconds = at.algo(), partial(at.seconds, budget=0.02, fewest=1)
    for framework, problem, n in rows:
        torch.manual_seed(0)
        tensors = _arguments(problem, at.size(n, n // SHRINK), at)
        arrays = [importlib.import_module(framework).asarray(x) for x in tensors]
        ours, theirs = partial(_ours(problem, algo), *arrays), partial(_theirs, problem, framework, *arrays)
        residual, peer = (
            _residual(torch.as_tensor(step(), device=tensors[0].device), *tensors) for step in (ours, theirs)
        )
        turns = []
        for _ in range(_SHORT_TURNS if n <= _SHORT and not at.is_small else 1):
            both = seconds(theirs), seconds(ours)
            with enabled(algo):
                turns.append((*both, seconds(theirs)))
        plain, direct, routed = map(min, zip(*turns, strict=True))
        target = _TARGETS[problem] if n == _LARGEST else _LEAST
        labels = {"framework": framework, "problem": problem, "n": n, "routed_seconds": routed}
        for routine in ("ds_gesv", "dx_gesv") if (framework, problem) == ("cupy", "solve64") else ():
            x, iterations = vendors.refining_cusolver(routine, *arrays)
            taken = seconds(partial(vendors.refining_cusolver, routine, *arrays))
            error = _residual(torch.as_tensor(x, device="cuda"), *tensors)
            labels |= {f"{routine}_seconds": taken, f"{routine}_error": error, f"{routine}_iterations": iterations}
            yield Line(None, f"cuSOLVER's {routine} {n:5} {plain / taken:5.2f}x, {iterations} iterations  {error:.1e}")
        yield Line(
            plain / direct >= target and plain / routed >= _LEAST and residual <= 2 * peer,
            f"{framework:<5} {problem:<10} {n:5} {plain / direct:5.2f}x {plain / routed:5.2f}x "
            f"of {1e3 * plain:7.2f} ms, target {target:<3}  {residual:.1e}; {peer:.1e}",
            compared((direct, plain), (residual, peer), residual <= 2 * peer, **labels),
        )
        del tensors, arrays, ours, theirs
        torch.cuda.empty_cache()
        if framework == "cupy":
            importlib.import_module(framework).get_default_memory_pool().free_all_blocks()


def main() -> int:
    options, chosen = parse_with_words(parser_for("benchmarks.solvers", __doc__), [row.words for row in ROWS])
    place = place_to_measure(options.tiny)
    if not options.tiny:
        torch.backends.cuda.preferred_linalg_library("cusolver")
    rows = [row for row in ROWS if row.words in chosen and not (options.tiny and row.framework == "cupy")]
    return report(lines(rows, Setting(place)), options, place.name)


if __name__ == "__main__":
    exit_with(main)
