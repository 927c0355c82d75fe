"""ape's SVD and QR against the frameworks', on a Hopper GPU: `python -m benchmarks.decompositions [WORD ...]`.

The group "large" times `ape.linalg` in float32 against PyTorch, and PyTorch's own call under `enable`. Its errors are
the larger of the residual and the loss of orthogonality: ours; the peer's. cuSOLVER's `gesvdp` runs beside each SVD.
The group "routed" times the frameworks' calls under `enable`. The exit status is 1 if a target is missed.
"""

import importlib
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import ape
from ape.measure.accuracy import relative_error
from ape.measure.timing import wall_seconds
from benchmarks import vendors
from benchmarks.command import SHRINK, Words, exit_with, parse_with_words, parser_for
from benchmarks.report import Line, compared, report
from benchmarks.setting import Setting, enabled, place_to_measure

_CONDITIONS = 1, 1e6  # 1 stands for a Gaussian matrix
_LARGE = {  # the targets at those conditions
    ("svd", 4096, 4096): (8, 8),
    ("svd", 8192, 1536): (4.5, 4.5),
    ("svd", 1024, 1024): (3.5, 3.5),
    ("qr", 32768, 4096): (4.5, 2.3),
    ("qr", 100000, 256): (2.3, 2.3),
}
_ROUTED = (
    *(("svd", "float32", m, n) for m, n in ((8, 8), (320, 320), (5000, 320))),
    *(("svd", dtype, 640, 640) for dtype in ("complex64", "float64", "complex128")),
    *((call, "float32", 3000, 500) for call in ("full_svd", "svdvals", "pinv")),
    *(("qr", "float32", m, n) for m, n in ((16, 8), (3000, 100), (16384, 430))),
    ("qr", "complex64", 16384, 430),
    ("qr", "float64", 14000, 2048),
    ("lstsq", "float32", 50000, 400),
)
_CALLS: dict[str, Callable[[Any, Any], Any]] = {
    "svd": lambda linalg, a: linalg.svd(a, False),
    "full_svd": lambda linalg, a: linalg.svd(a),
    "svdvals": lambda linalg, a: linalg.svdvals(a) if isinstance(a, Tensor) else linalg.svd(a, compute_uv=False),
    "pinv": lambda linalg, a: linalg.pinv(a),
    "qr": lambda linalg, a: linalg.qr(a),
    "lstsq": lambda linalg, a: linalg.lstsq(a, a[:, :1]),
}
_TOLERANCE, _LEAST = 1e-5, 0.95
_BUDGET, _LONG, _TURNS = 0.01, 0.03, 3  # a call that takes the peer _LONG seconds or more gets a single turn
ROWS: list[Words] = [
    *(("large", call, f"{m}x{n}") for call, m, n in _LARGE),
    *(("routed", call, f"{m}x{n}", dtype) for call, dtype, m, n in _ROUTED),
]


def _matrix(at: Setting, m: int, n: int, dtype: str = "float32", condition: float = 1) -> Tensor:
    """With a condition number, the singular values fall geometrically between random singular vectors."""
    torch.manual_seed(0)
    m, n = (at.size(x, max(x // SHRINK, 2)) for x in (m, n))
    a = at.normal(m, n, dtype=getattr(torch, dtype))
    if condition == 1:
        return a
    values = torch.logspace(0, -math.log10(condition), n, device=at.device)
    return torch.linalg.qr(a).Q * values @ torch.linalg.qr(at.normal(n, n)).Q


def _timed(at: Setting, step: Callable[[], Any], is_warm: bool = False) -> tuple[float, Any]:
    """Return a call's seconds, and its result."""
    results = []
    if not is_warm:
        step()
    once = wall_seconds(lambda: results.append(step()), at.wait)
    return wall_seconds(step, at.wait, round(_BUDGET / once)) if once < _BUDGET / 2 else once, results[0]


def _error(a: Tensor, factors: Any) -> float:
    left, *values, right = (torch.as_tensor(x, device=a.device).double() for x in factors)
    residual, n = relative_error((left * values[0] if values else left) @ right, a), a.shape[1]
    eye = torch.eye(n, device=a.device)
    return max(residual, *(relative_error(x.T @ x, eye) for x in (left, right.T)[: 1 + len(values)]))


def _large(at: Setting, call: str, m: int, n: int) -> Iterator[Line]:
    algo = at.algo()
    for condition, target in zip(_CONDITIONS, _LARGE[call, m, n], strict=True):
        a = _matrix(at, m, n, condition=condition)
        ours = partial(getattr(ape.linalg, call), a, *(False,)[: call == "svd"], algo=algo)
        theirs = partial(_CALLS[call], torch.linalg, a)
        (plain, peers), (direct, factors) = _timed(at, theirs, is_warm=condition > 1), _timed(at, ours)
        errors = _error(a, factors), _error(a, peers)
        with enabled(algo):
            routed, factors = _timed(at, theirs)
        is_right, routed_error, rival, beside = errors[0] <= _TOLERANCE, _error(a, factors), math.inf, ""
        labels = {"group": "large", "call": call, "m": m, "n": n, "condition": condition, "routed_seconds": routed}
        if call == "svd" and at.place.is_gpu:
            rival, factors = _timed(at, partial(vendors.polar_svd, at.place.xp.asarray(a)))
            labels |= {"gesvdp_seconds": rival, "gesvdp_error": (error := _error(a, factors))}
            beside = f"gesvdp {plain / rival:.2f}x with {error:.0e}, "
        yield Line(
            is_right and routed_error <= _TOLERANCE and plain / direct >= target and direct < rival,
            f"{call:<3} {m:6} x {n:4} condition {condition:.0e} {plain / direct:5.2f}x {plain / routed:5.2f}x of "
            f"{1e3 * plain:7.1f} ms, {beside}target {target}  {errors[0]:.1e}; {errors[1]:.1e}",
            compared((direct, plain), errors, is_right, **labels, routed_error=routed_error),
        )


def _routed(at: Setting, call: str, dtype: str, m: int, n: int) -> Iterator[Line]:
    tensor = _matrix(at, m, n, dtype)
    for framework in ("torch", "cupy")[: 1 + at.place.is_gpu]:
        library, turns = importlib.import_module(framework), list[tuple[float, float]]()
        step = partial(_CALLS[call], library.linalg, library.asarray(tensor))
        while len(turns) < (1 if turns and turns[0][1] >= _LONG else _TURNS):
            plain, _ = _timed(at, step)
            with enabled("auto"):
                turns.append((_timed(at, step)[0], plain))
        ours, theirs = map(min, zip(*turns, strict=True))
        is_taken = any(row.operation in _CALLS and not row.reason for row in ape.report().rows)
        labels = {"group": "routed", "framework": framework, "call": call, "dtype": dtype, "m": m, "n": n}
        yield Line(
            theirs / ours >= _LEAST,
            f"{framework:<5} {call:<7} {dtype:<10} {m:5} x {n:3} {theirs / ours:5.2f}x of {1e3 * theirs:7.2f} ms, "
            f"{'taken' if is_taken else 'left'}",
            labels | {"seconds": ours, "native_seconds": theirs, "taken": is_taken},
        )


def _lines(at: Setting, rows: list[Words]) -> Iterator[Line]:
    for group, call, shape, *dtype in rows:
        yield from (_large if group == "large" else _routed)(at, call, *dtype, *map(int, shape.split("x")))  # type: ignore[arg-type]


def main() -> int:
    options, chosen = parse_with_words(parser_for("benchmarks.decompositions", __doc__), ROWS)
    place = place_to_measure(options.tiny)
    return report(_lines(Setting(place), chosen), options, place.name)


if __name__ == "__main__":
    exit_with(main)
