"""Attention on Hopper: one packing, the fused kernels, their certificate, and the kernels that redo hard heads."""

from dataclasses import dataclass
from enum import IntEnum, IntFlag
from typing import Annotated, NamedTuple

from ape.algos import FP32F, Algo
from ape.arrays import ceil_div, round_up
from ape.costs import Card
from ape.costs.cards import SHARED_BYTES
from ape.cuda.lower.arguments import BATCH_AXES, Strides, last_axes
from ape.cuda.runtime import Arena, Fill, Kernel, Launch, Program, Step
from ape.cuda.runtime.structs import Arguments
from ape.problem import Attention, Outcome

WIDTHS = (32, 64, 96, 128)  # that a head is padded to
ROWS = 128  # of a job

_MOST_ROWS = 2**29  # in a head, and the most heads: the kernels count both in 32 bits
_PACKED_ROWS = 64  # by one block
_BARRIER_BYTES = 256
_SCALAR_BYTES = 20  # for each row
_FLAG_BYTES, _HEAD_SCAN_BYTES, _CHANNEL_SCAN_BYTES = 56, 52, 8  # the structs in heads.cuh
_CERTIFIED_HEADS = 4  # by one block
_LEAST_WIDTH = 16  # a shorter FP32 sum rounds so seldom that the pieces' 22 bits would more than double its error
_MOST_FP64_ROWS = 16  # one tile of the kernels for hard heads, which the fused ones would pad to eight times that
_MOST_SLOTS = 3
_BAND_BYTES = 16 << 20  # of keys and values, or queries and gradients, that should stay in L2 together

_ARRAYS = "q", "k", "v", "mask", "out", "grad", "dq", "dk", "dv", "statistics", "seed"


class Results(IntFlag):
    OUT = 1
    DQ = 2
    DK = 4
    DV = 8


class Mask(IntEnum):
    NONE = 0
    BOOLEAN = 1
    ADDITIVE = 2


@dataclass(frozen=True, kw_only=True)
class AttentionArgs(Arguments):
    """The arguments of attention. Tuples of four are for q, k, v and `grad`, or for the results of their shapes."""

    OPERANDS = (*_ARRAYS, "workspace", "scale", "dropout")

    batch: Annotated[tuple[int, ...], BATCH_AXES]  # the last axis is the heads of keys
    group: int
    first_head: int
    heads: int
    band: int  # of heads that run together
    queries: int
    keys: int
    key_width: int
    value_width: int
    is_causal: bool
    has_log_sums: bool
    are_all_hard: bool
    mask_kind: int
    mask: Strides
    inputs: Annotated[tuple[Strides, ...], 4]
    results: Annotated[tuple[Strides, ...], 4]
    pieces: Annotated[tuple[int, ...], 4]  # workspace offsets, as are the next
    row_scalars: Annotated[tuple[int, ...], 2]  # of queries and of keys
    channel_scans: int
    delta_roundings: int

    def launch(self, kernel: Kernel, blocks: int, threads: int, shared_bytes: int = 0) -> Launch:
        return Launch(kernel, self.OPERANDS, self, (blocks, 1), threads, shared_bytes)


class _HardHeadReader(NamedTuple):
    args: AttentionArgs

    @property
    def place(self) -> tuple[int, int]:
        return _FLAG_BYTES, 0 if self.args.are_all_hard else self.args.heads * _HEAD_SCAN_BYTES // 4

    def outcome(self, words: list[int], counted: int) -> Outcome:
        args, hard = self.args, sum(map(bool, words[:: _HEAD_SCAN_BYTES // 4]))
        if args.are_all_hard:
            return Outcome(Algo.NATIVE, 1, note="heads as small as these are computed in FP64")
        note = "the heads whose pieces might lose too much were computed again in FP64" if hard else ""
        return Outcome(FP32F.name, len(FP32F.terms), hard * args.group * args.queries * args.value_width, note)


class _Layout(NamedTuple):
    """The layout of the workspace, in bytes."""

    size: int
    cleared: int  # from its start
    channel_scans: int
    pieces: tuple[int, ...]
    row_scalars: tuple[int, ...]
    delta_roundings: int


def padded_width(width: int) -> int:
    return next(x for x in WIDTHS if x >= width)


def is_narrow(problem: Attention) -> bool:
    """Whether the heads are so narrow that all of them are hard."""
    return min(problem.k.shape[-1], problem.v.shape[-1]) < _LEAST_WIDTH


def refusal(problem: Attention, limit: int) -> str | None:
    if problem.width > WIDTHS[-1]:
        return f"a head is wider than {WIDTHS[-1]}"
    if not (problem.q.size and problem.v.size):
        return "an operand is empty"
    if len(problem.batch) > BATCH_AXES:
        return f"there are more than {BATCH_AXES - 1} batch axes"
    if max(problem.queries, problem.keys, problem.heads * problem.group) > _MOST_ROWS:
        return f"a length, or the number of heads, is over {_MOST_ROWS}"
    return "one head exceeds the workspace limit" if _laid_out(problem, 1).size > limit else None


def passes(width: int, is_backward: bool) -> tuple[Results, ...]:
    """Return what each fused kernel makes. DK and DV share their scores where the registers hold both totals."""
    if not is_backward:
        return (Results.OUT,)
    return (Results.DQ, Results.DK | Results.DV) if width <= 64 else (Results.DQ, Results.DK, Results.DV)


def fused_kernel(results: Results, width: int, mask: Mask, has_dropout: bool) -> Kernel:
    # What shared memory the rows leave goes to slots for the columns, first for the input that is needed longer.
    has_dp = bool(results & (Results.DQ | Results.DK))
    columns = 128 if width <= 64 and results == Results.OUT and not mask else 64
    room = SHARED_BYTES - _BARRIER_BYTES - (1 + has_dp) * ROWS * 4 * width
    tile, scalars = columns * 4 * width, columns * _SCALAR_BYTES
    late = min(max(room // (2 * tile + scalars), 2), _MOST_SLOTS)
    early = min((room - late * (tile + scalars)) // tile, _MOST_SLOTS)
    first, second = (late, early) if has_dp else (early, late)
    shape = {"WIDTH": width, "COLUMNS": columns, "FIRST_SLOTS": first, "SECOND_SLOTS": second}
    features = {"MAKES": int(results), "MASK": int(mask), "DROPS": int(has_dropout)}
    return Kernel.of("attend", AttentionArgs, **features, **shape, SHARED_BYTES=SHARED_BYTES)


def packing_kernel(width: int) -> Kernel:
    return Kernel.of("pack_heads", AttentionArgs, WIDTH=width)


def certifying_kernel(width: int) -> Kernel:
    return Kernel.of("certify_heads", AttentionArgs, WIDTH=width)


def fp64_kernels(is_backward: bool) -> list[Kernel]:
    made = (Results.DQ, Results.DK | Results.DV) if is_backward else (Results.OUT,)
    return [Kernel.of("attend_in_fp64", AttentionArgs, MAKES=int(results)) for results in made]


def _packed_rows(problem: Attention) -> tuple[int, int, int, int]:
    """Return the padded rows of q, k, v and `grad`, for one head of keys."""
    queries, keys = problem.group * round_up(problem.queries, ROWS), round_up(problem.keys, ROWS)
    return queries, keys, keys, queries if problem.grad else 0


def _laid_out(problem: Attention, heads: int) -> _Layout:
    arena, rows, width = Arena(), [heads * x for x in _packed_rows(problem)], padded_width(problem.width)
    arena.take(_FLAG_BYTES + heads * _HEAD_SCAN_BYTES)
    channel_scans = arena.take(heads * (4 if problem.grad else 1) * width * _CHANNEL_SCAN_BYTES)
    cleared = arena.size
    pieces, (queries, keys, _, _) = tuple(arena.take(x * 4 * width) for x in rows), rows
    scalars = arena.take(queries * _SCALAR_BYTES), arena.take(keys * _SCALAR_BYTES)
    delta_roundings = arena.take(4 * queries if problem.has_log_sums else 0)
    return _Layout(arena.size, cleared, channel_scans, pieces, scalars, delta_roundings)


def program(problem: Attention, card: Card, limit: int) -> Program:
    """Return a program with one step for each group of heads. A group is as large as the limit allows."""
    most = min(limit // _laid_out(problem, 1).size, _MOST_ROWS // sum(_packed_rows(problem)) or 1)
    heads = ceil_div(problem.heads, ceil_div(problem.heads, most))
    starts = range(0, problem.heads, heads)
    panels = tuple(_panel(problem, card, first, min(heads, problem.heads - first)) for first in starts)
    return Program(panels, panels[0].workspace)


def _panel(problem: Attention, card: Card, first_head: int, heads: int) -> Program:
    width, rows, is_backward = padded_width(problem.width), _packed_rows(problem), problem.grad is not None
    mask = Mask.NONE if not problem.mask else Mask.BOOLEAN if problem.mask.dtype == bool else Mask.ADDITIVE
    layout, (queries, keys, _, _) = _laid_out(problem, heads), rows
    band = max(_BAND_BYTES // (8 * width * keys), 1)
    args = AttentionArgs(
        batch=last_axes(problem.batch, 1),
        group=problem.group,
        first_head=first_head,
        heads=heads,
        band=ceil_div(heads, ceil_div(heads, band)),
        queries=problem.queries,
        keys=problem.keys,
        key_width=problem.k.shape[-1],
        value_width=problem.v.shape[-1],
        is_causal=problem.is_causal,
        has_log_sums=problem.has_log_sums,
        are_all_hard=is_narrow(problem) or max(problem.queries, problem.keys) <= _MOST_FP64_ROWS,
        mask_kind=mask,
        mask=Strides.of(problem.mask),
        inputs=tuple(map(Strides.of, (problem.q, problem.k, problem.v, problem.grad))),
        results=tuple(map(Strides.of, (problem.dq, problem.dk, problem.dv, problem.out))),
        pieces=layout.pieces,
        row_scalars=layout.row_scalars,
        channel_scans=layout.channel_scans,
        delta_roundings=layout.delta_roundings,
    )
    in_fp64 = [args.launch(kernel, card.sms, 256) for kernel in fp64_kernels(is_backward)]
    if args.are_all_hard:
        return Program(tuple(in_fp64), layout.size, _HardHeadReader(args))
    steps: list[Step] = [Fill(0, layout.cleared // 4)]
    steps.append(args.launch(packing_kernel(width), heads * sum(rows) // _PACKED_ROWS, 256))
    for results in passes(width, is_backward):
        jobs = heads * (keys if results >= Results.DK else queries) // ROWS
        kernel = fused_kernel(results, width, mask, problem.has_dropout)
        steps.append(args.launch(kernel, min(jobs, card.sms), 384, SHARED_BYTES))
    steps.append(args.launch(certifying_kernel(width), ceil_div(heads, _CERTIFIED_HEADS), 32 * _CERTIFIED_HEADS))
    return Program((*steps, *in_fp64), layout.size, _HardHeadReader(args))
