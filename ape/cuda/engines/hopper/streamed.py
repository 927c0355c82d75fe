"""The two main loops that split a long operand on its way to the tensor cores."""

from dataclasses import dataclass, replace
from functools import cache, partial

from ape.algos import FP32T, Recipe, certificate
from ape.arrays import Geometry, round_up
from ape.costs import Card
from ape.costs.cards import MAX_CLUSTER_SIZE, SHARED_BYTES
from ape.cuda.engines.hopper.streamed_tiles import FORMS, HALF_PACKED, HEIGHT, STREAMED, Form, Tiling, choose, forms_for
from ape.cuda.lower import packing, passes
from ape.cuda.lower.arguments import FloatArgs, HalfPackedArgs, Operand, StreamedArgs, Strides
from ape.cuda.lower.main_loops import Draft, StreamedLoop
from ape.cuda.lower.product import float_kernels
from ape.cuda.runtime import Arena, Kernel, Launch, Program, Ref, Step, rebound
from ape.problem import Outcome, Product

# By width: the stages of X's pieces, and how many fragments of W and of X each warp keeps in flight.
_STREAMED_DEPTHS = {16: (4, 8, 3), 32: (4, 8, 3), 48: (4, 6, 3), 64: (4, 6, 3), 128: (3, 4, 3)}
_NOTES = {
    STREAMED: "the operands are streamed, and split on their way to the tensor cores",
    HALF_PACKED: "the short operand is packed, and the long one is streamed and split on its way to the tensor cores",
}


@cache
def kernel(form: Form, width: int) -> Kernel:
    scheme = form.scheme
    common = {"PIECES": len(scheme.pieces), "TERMS": float_kernels.term_list(scheme.terms)}
    common |= {"UNSCALED_FLOOR": FP32T.exponents.floor, "UNSCALED_LOSS_WEIGHT": certificate.loss_weight(FP32T)}
    common |= {"WIDTH": width, "SLICE_K": form.step, "SHARED_BYTES": SHARED_BYTES}
    if form is STREAMED:
        stages, w_depth, x_depth = _STREAMED_DEPTHS[width]
        depths = {"STAGES": stages, "W_DEPTH": w_depth, "X_DEPTH": x_depth}
        return Kernel.of(form.name, StreamedArgs, FORMAT=float_kernels.format_name(scheme), **common, **depths)
    depth, stages = (5, 4) if width <= 48 else (4, 4) if width <= 80 else (4, 3) if width <= 96 else (3, 3)
    own = float_kernels.split_defines(scheme) | {"PEAK_TERMS": certificate.PEAK_TERMS}
    own |= {"FLOOR": scheme.exponents.floor, "LOSS_WEIGHT": certificate.loss_weight(scheme)}
    return Kernel.of(form.name, HalfPackedArgs, **common, **own, DEPTH=depth, STAGES=stages)


def _pack_kernel() -> Kernel:
    return float_kernels.pack_kernel(HALF_PACKED.scheme, interleaves=True)


def kernels(recipe: Recipe) -> list[Kernel]:
    forms = forms_for(recipe)
    mains = [kernel(form, width) for form in forms for width in form.widths]
    packs = [_pack_kernel()] if HALF_PACKED in forms else []
    return [*mains, *packs, passes.ADD_PLANES] if forms else []


def _strides(x: Geometry) -> Strides:
    """Return the strides. Any will do for a single row, which gets one that allows whole vectors along k."""
    return Strides.of(x)._replace(row=16 * abs(x.strides[-1])) if x.shape[-2] == 1 else Strides.of(x)


@dataclass(frozen=True)
class _RepairReader:
    form: Form
    entries: int
    place = (0, 0)

    def outcome(self, words: list[int], counted: int) -> Outcome:
        repaired = min(counted, self.entries)  # each plane counts its own
        return Outcome(self.form.scheme.name, len(self.form.scheme.terms), repaired, _NOTES[self.form])


def _pack_short(problem: Product, short: Geometry, rows: int, card: Card, arena: Arena) -> tuple[Launch, Operand]:
    """Return the launch that packs the short operand, which it reads as its A, and where the pieces lie."""
    wanted = packing.Packing(HALF_PACKED.scheme, (round_up(rows, packing.MAX_STRIP), 0), swizzled=True, line_unit=2)
    lines = wanted.lines(problem.k)
    x = packing.operand(short, 0, lines, wanted, card, arena)
    args = FloatArgs.of(problem, a=x, b=x, k=problem.k, lines=lines, swizzle=True)
    return packing.launch(_pack_kernel(), args, card), x


def loop(problem: Product, recipe: Recipe, card: Card) -> StreamedLoop | None:
    """Return the fastest streaming loop that may run. Under batch invariance it must serve any number of rows."""
    wanted = problem.override.kernel if problem.override else None
    forms = [x for x in forms_for(recipe) if x is STREAMED or not problem.batch_invariant]
    forms = [x for x in forms if x.name == wanted] if wanted in (*FORMS, "packed") else forms
    if not forms:
        return None
    tiling = choose(problem, forms, card)
    return StreamedLoop(tiling.form.name, Draft(tiling.estimate, partial(_program, problem, recipe, tiling, card)))


def _program(problem: Product, recipe: Recipe, tiling: Tiling, card: Card) -> Program:
    long, short, width, form = problem.a, problem.b.transposed(), tiling.width, tiling.form
    if tiling.is_swapped:
        long, short, problem = short, long, problem.mapped(Geometry.transposed)
    rows, columns, arena = round_up(problem.m, HEIGHT), round_up(problem.n, width), Arena()
    # The planes of a batch's summands lie one after another, and so are the planes of their sum.
    total = problem.panel((1, *problem.out.shape[1:])) if problem.summands > 1 else problem
    room = passes.room_for_planes(total, tiling.planes * problem.summands, (rows, columns), arena)
    before: list[Step] = []
    family: type[StreamedArgs] = StreamedArgs
    own = {}
    if form is HALF_PACKED:
        pack, packed_x = _pack_short(problem, short, columns, card, arena)
        before = [pack if tiling.is_swapped else rebound(pack, a=Ref("b"))]
        family, own = HalfPackedArgs, {"packed_x": packed_x}
    args = family.of(
        problem,
        w=_strides(long),
        x=_strides(short),
        is_swapped=tiling.is_swapped,
        k=problem.k,
        strict=recipe.strict,
        invariant=problem.batch_invariant,
        may_abandon=float_kernels.may_abandon(problem, recipe),
        cluster_size=tiling.cluster_size,
        first_row=0,
        end_row=rows - tiling.tail * HEIGHT,
        **{**room, "plane_count": room["plane_count"] // problem.summands},
        **own,
    )

    def launch(args: StreamedArgs) -> Launch:
        clusters = args.matrices * (args.end_row - args.first_row) // HEIGHT * (columns // width) * tiling.planes
        grid = clusters * args.cluster_size, 1
        return args.launch(kernel(form, width), grid, form.threads, SHARED_BYTES, args.cluster_size)

    after = passes.add_planes(total, room, card)
    if tiling.tail:
        after = [launch(replace(args, first_row=args.end_row, end_row=rows, cluster_size=MAX_CLUSTER_SIZE))]
    return Program((*before, launch(args), *after), arena.size, _RepairReader(form, total.out.size))
