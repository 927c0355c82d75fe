"""A routine of level 3 as products of blocks, with a few passes for the blocks on the diagonal.

symm    Rows of the whole symmetric matrix go to the workspace, and are multiplied from there.
syrk    The blocks below the diagonal are products in place. One on the diagonal goes to the workspace first.
trmm    The same, but a block on the diagonal goes there with zeros, and the NaNs that those make are mended.
trsm    Substitution: no block is inverted.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple, Protocol

from ape.arrays import Geometry, ceil_div, round_up
from ape.costs import Estimate, level3
from ape.cuda.lower.main_loops import Draft
from ape.cuda.runtime import Arena, Program, Ref, Step, in_workspace
from ape.cuda.runtime.program import ONE, ZERO, Rebound
from ape.planner.panels import LimitTooLowError, require_few
from ape.problem import Product, RankUpdate, Routine, Spreading, SymmetricProduct, Triangular

_TILE = 256
_LEAST_SQUARE = 1024  # a smaller block on the diagonal may as well run in panels
_OF_THE_LIMIT = 3  # temporaries take at most one such share


class Steps(Protocol):
    """What runs beside the products, on a GPU or on the host."""

    def spread(self, source: Geometry, target: Geometry, how: Spreading) -> Draft:
        """Set `out` from the lower triangle of `c`."""

    def add_triangle(self, problem: RankUpdate) -> Draft:
        """Finish a lower triangle in place. `a` is the dense product, which lacks the turn of alpha."""

    def mend(self, problem: Triangular) -> Draft:
        """Compute the NaNs of `out` again, without the terms that lie outside the triangle."""

    def substitute(self, problem: Triangular, limit: int) -> Draft:
        """Solve with a small triangle, in place."""

    def by_the_vendor(self, problem: Routine, limit: int) -> Draft: ...


class Planned(Protocol):
    @property
    def program(self) -> Program | None: ...

    @property
    def estimate(self) -> Estimate: ...


class _Block(NamedTuple):
    geometry: Geometry
    address: Ref

    @property
    def transposed(self) -> "_Block":
        return _Block(self.geometry.transposed(), self.address)

    def part(self, rows: range, columns: range | None = None) -> "_Block":
        columns = range(self.geometry.shape[1]) if columns is None else columns
        offset = self.address.offset + self.geometry.offset((rows.start, columns.start))
        return _Block(self.geometry._replace(shape=(len(rows), len(columns))), self.address._replace(offset=offset))


def _real_alpha(alpha: Ref) -> dict[str, Ref]:
    return {"alpha": alpha, "alpha_size": alpha, "alpha_imaginary": ZERO, "turn_real": ONE, "turn_imaginary": ZERO}


_PLAIN = {"amplifies": False, "attenuates": False, "rotates": False}
_ADDING, _REPLACING = ({"beta": x, "beta_imaginary": ZERO} for x in (ONE, ZERO))


def _for_a_square(problem: RankUpdate) -> dict[str, Any]:
    """Return the options of the product for a block on the diagonal."""
    shape = {"symmetric": problem.is_b_a and not problem.is_hermitian, "is_triangle": not problem.is_doubled}
    return {"conjugates": problem.conjugates, "rotates": False, **shape}


def _cut(whole: range, side: int) -> list[range]:
    return [whole[at : at + side] for at in range(0, len(whole), side)]


def _halves(rows: range, side: int) -> tuple[range, range]:
    """Cut after half of the blocks of this side."""
    half = ceil_div(ceil_div(len(rows), side), 2) * side
    return rows[:half], rows[half:]


def _shrunk(side: int, fits: Callable[[int], bool]) -> int:
    while side > 1 and not fits(side):
        side = round_up(ceil_div(side, 2), _TILE if side > 2 * _TILE else 1)
    return side


class Composer:
    """Collects the steps of one routine. Its temporaries lie first in the workspace."""

    def __init__(self, problem: Routine, limit: int, own: Steps, plan: Callable[[Product, int], Planned]) -> None:
        self.problem, self.limit, self.own, self._plan = problem, limit, own, cache(plan)
        self.steps, self.estimates, self.workspace = list[Step](), list[Estimate](), 0
        self.products: list[tuple[Product, Any]] = []  # each with its plan
        self.a, self.b, self.out = (_Block(getattr(problem, x), Ref(x)) for x in ("a", "b", "out"))
        self.c = _Block(problem.c, Ref("c")) if problem.c else None
        self.room = limit // _OF_THE_LIMIT // problem.dtype.itemsize  # in entries
        match problem:
            case RankUpdate():
                self._update(problem)
            case _ if problem.is_void:
                self._scale(self.c, {})
            case SymmetricProduct():
                self._symmetric(problem)
            case Triangular(solves=True):
                self._solve(problem)
            case Triangular():
                self._triangular(problem)

    def _add(self, program: Program, estimate: Estimate, bindings: dict[str, Ref], held: int = 0) -> None:
        if (needed := held + program.workspace) > self.limit:
            raise LimitTooLowError.of("Even the smallest block needs", needed, self.limit)
        self.steps.append(Rebound({**bindings, "workspace": in_workspace(held)}, (program,)))
        self.estimates.append(estimate)
        self.workspace = max(self.workspace, needed)

    def _pass(self, draft: Draft, held: int = 0, scalars: dict[str, Ref] | None = None, **blocks: _Block) -> None:
        addresses = {name: x.address for name, x in blocks.items()}
        self._add(draft.program(), draft.estimate, addresses | (scalars or {}), held)

    def _temporary(self, like: Geometry, arena: Arena) -> _Block:
        return _Block(like.dense_copy(like.is_column_major), in_workspace(arena.take(like.nbytes)))

    def _multiply(
        self, a: _Block, b: _Block, c: _Block | None, out: _Block, scalars: dict[str, Ref], held: int = 0, **how: Any
    ) -> None:
        """Add out = alpha * a @ b + beta * c, transposed if need be, since a product writes fastest along rows."""
        if out.geometry.is_column_major:
            a, b, c, out = b.transposed, a.transposed, c and c.transposed, out.transposed
            how["conjugates"] = how.get("conjugates", (False, False))[::-1]
        how["has_real_beta"] = "beta" in scalars or (isinstance(self.problem, RankUpdate) and self.problem.is_hermitian)
        product = self.problem.product(a.geometry, b.geometry, c and c.geometry, out.geometry, **how)
        try:
            plan = self._plan(product, max(self.limit - held, 1))
        except LimitTooLowError as error:  # whose message knows nothing of what is held
            needed = max(held + error.needed, self.limit + 1)
            raise LimitTooLowError.of("A block and its copies need at least", needed, self.limit) from None
        assert plan.program
        addresses = {"a": a.address, "b": b.address, "c": c.address if c else ZERO, "out": out.address}
        self._add(plan.program, plan.estimate, addresses | scalars | ({} if c else _REPLACING), held)
        self.products.append((product, plan))

    def _copy(self, source: _Block) -> None:
        """Add out = source. In place that is nothing, and otherwise the vendor's routine needs it too."""
        program = self.own.spread(source.geometry, self.out.geometry, Spreading(is_whole=True)).program()
        self.steps.append(Rebound({"c": source.address}, (program,), unless_in_place=True))

    def _scale(self, source: _Block | None, scalars: dict[str, Ref]) -> None:
        """Add out = beta * source, or zeros."""
        out = self.out.geometry
        product = replace(Product.copying(out, out), c=source and source.geometry, is_a_copy=False)
        program, estimate = self._plan(product, self.limit).program, self.own.spread(out, out, Spreading()).estimate
        assert program
        self._add(program, estimate, {"c": source.address if source else ZERO, **_real_alpha(ONE), **scalars})

    def _symmetric(self, problem: SymmetricProduct) -> None:
        n = problem.a.shape[0]
        height = _shrunk(n, lambda side: side * n <= self.room)
        require_few(ceil_div(n, height), self.limit)
        for rows in _cut(range(n), height):
            how = Spreading(rows.start, True, problem.is_hermitian, problem.is_conjugated)
            whole = self._temporary(Geometry.dense((len(rows), n), problem.dtype, problem.device), arena := Arena())
            self._pass(self.own.spread(problem.a, whole.geometry, how), c=self.a, out=whole)
            self._multiply(whole, self.b, self.c and self.c.part(rows), self.out.part(rows), {}, arena.size)

    def _update(self, problem: RankUpdate) -> None:
        if self.c:
            self._copy(self.c)
        else:
            self._scale(None, {})
        if not problem.is_lower:
            problem, self.a, self.b, self.out = problem.transposed(), self.b, self.a, self.out.transposed
        n = problem.out.shape[0]
        if problem.is_void:
            return self._pass(self.own.add_triangle(problem), out=self.out)
        side = _shrunk(min(level3.block_side(problem), n), partial(self._square_fits, problem))
        require_few(ceil_div(n, side), self.limit)
        return self._update_block(problem, range(n), side)

    def _square_fits(self, problem: RankUpdate, side: int) -> bool:
        """Panels would pack their rows again and again, and multiply whole squares across the diagonal."""
        if side**2 > self.room or side <= _LEAST_SQUARE:
            return side**2 <= self.room
        a, b = (x.part(range(side)).geometry for x in (self.a, self.b))
        square, arena = Geometry.dense((side, side), problem.dtype, problem.device), Arena()
        arena.take(square.nbytes)
        product = problem.product(a, b.transposed(), None, square, **_for_a_square(problem))
        program = self._plan(product, sys.maxsize).program
        assert program
        return arena.size + program.workspace <= self.limit

    def _update_block(self, problem: RankUpdate, rows: range, side: int) -> None:
        a, b, conjugates = self.a, self.b, problem.conjugates
        if len(rows) <= side:
            out = self.out.part(rows, rows)
            x = self._temporary(Geometry.dense(out.geometry.shape, problem.dtype, problem.device), arena := Arena())
            alpha, how = _real_alpha(Ref("alpha_size")), _for_a_square(problem)
            self._multiply(a.part(rows), b.part(rows).transposed, None, x, alpha, arena.size, **how)
            return self._pass(self.own.add_triangle(replace(problem, out=out.geometry)), a=x, out=out)
        first, second = _halves(rows, side)
        self._update_block(problem, first, side)
        out = self.out.part(second, first)
        c = out if problem.adds else None
        self._multiply(a.part(second), b.part(first).transposed, c, out, {}, conjugates=conjugates)
        if problem.is_doubled:
            how = {"conjugates": conjugates, "turns_back": problem.is_hermitian}
            self._multiply(b.part(second), a.part(first).transposed, out, out, _ADDING, **how)
        return self._update_block(problem, second, side)

    def _in_order(self, problem: Triangular, rows: range, side: int) -> tuple[range, range]:
        """Return the half whose rows of the triangle are the shorter, and then the other."""
        first, second = _halves(rows, side)
        return (first, second) if problem.is_lower else (second, first)

    def _solve(self, problem: Triangular) -> None:
        if problem.scales:
            self._scale(self.b, {"beta": Ref("alpha"), "beta_imaginary": Ref("alpha_imaginary")})
        else:
            self._copy(self.b)
        self._solve_block(problem, range(problem.a.shape[0]), level3.block_side(problem))

    def _solve_block(self, problem: Triangular, rows: range, side: int) -> None:
        if len(rows) <= side:
            a, x = self.a.part(rows, rows), self.out.part(rows)
            block = replace(problem, a=a.geometry, b=x.geometry, out=x.geometry, scales=False)
            return self._pass(self.own.substitute(block, self.limit), scalars=_real_alpha(ONE), a=a, b=x, out=x)
        short, long = self._in_order(problem, rows, side)
        self._solve_block(problem, short, side)
        x, scalars = self.out.part(long), _real_alpha(Ref(None, -1)) | _ADDING
        how: dict[str, Any] = {"conjugates": (problem.is_conjugated, False), **_PLAIN}
        self._multiply(self.a.part(long, short), self.out.part(short), x, x, scalars, **how)
        return self._solve_block(problem, long, side)

    def _triangular(self, problem: Triangular) -> None:
        m, n = problem.out.shape
        side = _shrunk(min(level3.block_side(problem), m), lambda side: side * (side + min(n, side)) <= self.room)
        width = _shrunk(n, lambda width: side * (side + width) <= self.room)
        require_few(ceil_div(m, side) * ceil_div(n, width), self.limit)
        self._triangular_block(problem, range(m), side, width)

    def _triangular_block(self, problem: Triangular, rows: range, side: int, width: int) -> None:
        """Each row of `b` is read for the last time before that row of `out` is first written."""
        if len(rows) <= side:
            return self._on_the_diagonal(problem, rows, width)
        short, long = self._in_order(problem, rows, side)
        self._triangular_block(problem, long, side, width)
        out, conjugates = self.out.part(long), (problem.is_conjugated, False)
        self._multiply(self.a.part(long, short), self.b.part(short), out, out, _ADDING, conjugates=conjugates)
        return self._triangular_block(problem, short, side, width)

    def _on_the_diagonal(self, problem: Triangular, rows: range, width: int) -> None:
        stored = self.a.part(rows, rows)
        a = self._temporary(stored.geometry, first := Arena())
        source, target = (x if problem.is_lower else x.transposed for x in (stored, a))
        how = Spreading(is_conjugated=problem.is_conjugated, has_unit_diagonal=problem.has_unit_diagonal)
        self._pass(self.own.spread(source.geometry, target.geometry, how), c=source, out=target)
        for columns in _cut(range(problem.out.shape[1]), width):
            given, out = self.b.part(rows, columns), self.out.part(rows, columns)
            b = self._temporary(given.geometry, arena := Arena(first.size))
            self._pass(self.own.spread(given.geometry, b.geometry, Spreading(is_whole=True)), c=given, out=b)
            self._multiply(a, b, None, out, {}, arena.size)
            of_the_copies = replace(problem, a=a.geometry, b=b.geometry, out=out.geometry, is_conjugated=False)
            self._pass(self.own.mend(of_the_copies), a=a, b=b, out=out)
