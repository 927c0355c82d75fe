"""Products of matrices from real computations, on a Hopper GPU: `python -m benchmarks.science_data [WORD ...]`.

Each runs in PyTorch under `enable` and without it, in both widths, and the two take turns. The group "sizes" does so
for Gaussian matrices in float64. The exit status is 1 if a target is missed, or if a sampled entry is further from the
product in double precision than the two bounds allow.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import ape
from ape.arrays import ceil_div
from ape.measure.trial import summary
from benchmarks.command import Words, exit_with, parse_with_words, parser_for
from benchmarks.report import Line, compared, report
from benchmarks.setting import Setting, enabled, place_to_measure

Pair = tuple[Tensor, Tensor]

_BITS, _SMALL_BITS = 13, 5  # of the matrices' side
_SIZES = 8192, 9000, 10000, 11111, 12288, 14000, 16384, 18000, 20000
_TARGETS = {"double": 0.93, "single": 0.85, "sizes": 1.45}
_NOISE, _CRITICAL = 0.01, math.log(1 + math.sqrt(2)) / 2
_TURNS, _BUDGET, _CHECKED_ROWS = 2, 0.05, 256


def _kernel(x: Tensor, y: Tensor) -> Tensor:
    return torch.cdist(x, y).square_().mul_(-0.5).exp_()


def _kernels(at: Setting, bits: int) -> Pair:
    """A Gaussian process's covariances between three sets of N(0,1) points in four dimensions."""
    x, y, z = at.normal(3, 1 << bits, 4, dtype=torch.float64)
    return _kernel(x, z), _kernel(z, y)


def _cholesky(x: Tensor) -> Tensor:
    (covariance := _kernel(x, x)).diagonal().add_(_NOISE)
    return torch.linalg.cholesky(covariance)


def _inverse_cholesky(x: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(_cholesky(x), torch.eye(len(x)).to(x), upper=False)


def _factor(at: Setting, bits: int) -> Pair:
    factor = _cholesky(at.normal(1 << bits, 4, dtype=torch.float64))
    return factor, factor.T


def _inverse_factor(at: Setting, bits: int) -> Pair:
    inverse = _inverse_cholesky(at.normal(1 << bits, 4, dtype=torch.float64))
    return inverse.T, inverse


def _posterior(at: Setting, bits: int) -> Pair:
    """The inverse factor, times the covariances with new points."""
    x, new = at.normal(2, 1 << bits, 4, dtype=torch.float64)
    return _inverse_cholesky(x), _kernel(x, new)


def _spins(at: Setting, bits: int) -> Tensor:
    """Every state of a row of spins."""
    states, sites = (torch.arange(x, device=at.device) for x in (1 << bits, bits))
    return (states[:, None] >> sites & 1).double() * 2 - 1


def _transfer(at: Setting, bits: int) -> Pair:
    """Two rows of the tensor network of the Ising model on a cylinder, at its critical temperature."""
    spins = _spins(at, bits)
    within = (spins * spins.roll(1, 1)).sum(1) / 2
    rows = (_CRITICAL * (spins @ spins.T + within[:, None] + within - 2 * bits)).exp_()
    return rows, rows


def _evolved(at: Setting, bits: int, step: complex) -> Pair:
    """A critical transverse-field Ising chain after twenty Trotter steps, and the trace over half of its spins."""
    spins, dtype = _spins(at, bits), torch.complex128 if step.imag else torch.float64
    bonds = (spins[:, 1:] * spins[:, :-1]).sum(1)
    phases = (step * (bonds[:, None] + bonds + spins[:, :1] * spins[:, -1])).exp()
    field = torch.linalg.matrix_exp(step * torch.tensor([[0, 1], [1, 0]], dtype=dtype)).to(at.device)
    half = field
    for _ in range(bits - 1):
        half = torch.kron(half, field)
    state = torch.ones_like(phases)
    for _ in range(20):
        state = half @ (phases * state) @ half
        state /= state.norm()
    return state, state.mH


def _thermal(at: Setting, bits: int) -> Pair:
    """The density matrix of a particle on a disordered square lattice in a magnetic field, to be squared."""
    side, sites = 1 << bits // 2, torch.arange(1 << bits // 2 * 2, device=at.device)
    hopping = torch.diag(at.normal(len(sites), dtype=torch.float64) / 2).to(torch.complex128)
    hopping[sites, (sites + side) % len(sites)] = 1
    hopping[sites, sites // side * side + (sites + 1) % side] = (2j * math.pi / 8 * (sites // side).double()).exp()
    density = torch.linalg.matrix_exp(-(hopping + hopping.mH))
    return (density := density / density.trace()), density


PAIRS: dict[str, Callable[[Setting, int], Pair]] = {
    "kernels": _kernels,
    "factor": _factor,
    "inverse": _inverse_factor,
    "posterior": _posterior,
    "transfer": _transfer,
    "ground": partial(_evolved, step=0.1),
    "quench": lambda at, bits: _evolved(at, bits - 1, 0.1j),
    "thermal": _thermal,
}
ROWS: list[Words] = [*(("real", name) for name in PAIRS), *(("sizes", str(n)) for n in _SIZES)]


def _is_right(result: Tensor, a: Tensor, b: Tensor) -> bool:
    rows = slice(None, None, ceil_div(len(a), _CHECKED_ROWS))
    wide, limits = torch.promote_types(a.dtype, torch.float64), torch.finfo(a.dtype)
    left, right, terms = a[rows].to(wide), b.to(wide), 2 * len(b) + 22
    allowed = terms * limits.eps * (left.abs() @ right.abs() + limits.smallest_normal)
    return bool(((result[rows] - left @ right).abs() <= allowed).all())


def _line(at: Setting, a: Tensor, b: Tensor, target: float, **labels: object) -> Line:
    algo = at.algo(a.dtype)
    out, turns = a.new_empty(len(a), b.shape[1]), []
    seconds = partial(at.seconds, partial(torch.mm, a, b, out=out), _BUDGET, fewest=1)
    for _ in range(_TURNS):
        plain = seconds()
        with enabled(algo):
            turns.append((seconds(), plain))
    (ours, theirs), is_right = map(min, zip(*turns, strict=True)), _is_right(out, a, b)
    ran, dtype = ape.explain(a, b, algo=algo), str(a.dtype).removeprefix("torch.")
    text = (
        f"{labels['data']:<10} {dtype:<10} n = {len(a)}: {theirs / ours:.2f}x of {1e3 * theirs:.1f} ms, target {target}"
    )
    row = compared((ours, theirs), (), is_right, **labels, dtype=dtype, n=len(a), ran=ran.algo, repaired=ran.repaired)
    return Line(is_right and theirs / ours >= target, f"{text}{'' if is_right else ' WRONG'}; {summary(ran)}", row)


def _lines(at: Setting, rows: list[Words]) -> Iterator[Line]:
    for group, name in rows:
        torch.manual_seed(0)
        if group == "real":
            a, b = PAIRS[name](at, at.size(_BITS, _SMALL_BITS))
            yield _line(at, a, b, _TARGETS["double"], group=group, data=name)
            single = torch.complex64 if a.is_complex() else torch.float32
            yield _line(at, a.to(single), b.to(single), _TARGETS["single"], group=group, data=name)
        elif at.place.is_gpu:
            a, b = at.normal(2, int(name), int(name), dtype=torch.float64)
            yield _line(at, a, b, _TARGETS[group], group=group, data="normal")


def main() -> int:
    options, chosen = parse_with_words(parser_for("benchmarks.science_data", __doc__), ROWS)
    place = place_to_measure(options.tiny)
    return report(_lines(Setting(place), chosen), options, place.name)


if __name__ == "__main__":
    exit_with(main)
