"""The rows of `bench`, as a table or as JSON."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

import ape
from ape.measure.data import Size
from ape.measure.trial import Measurement

_COLUMNS = "{:>16}  {:<6}  {:<10}  {:<11}  {:>9}  {:>8}  {:>8}  {:>7}  {:>7}  {}"


@dataclass(frozen=True)
class Row:
    device: str
    dtype: str
    size: Size
    layout: str
    data: str
    timing: str
    algo: str
    measurement: Measurement
    speedup: float
    engine: str | None = None
    ran: str = ""
    valid: bool | None = None  # None when it was not judged


def heading(is_integer: bool) -> str:
    rate = "TOP/s" if is_integer else "TFLOP/s"
    return _COLUMNS.format("size", "layout", "data", "algo", "ms", rate, "speed-up", "error", "worst", "ran")


def line(row: Row) -> str:
    ours = row.measurement
    speed = f"{ours.seconds * 1e3:.4f}", f"{ours.tflops:.3f}", f"{row.speedup:.2f}x"
    error, worst = ours.error.frobenius, ours.error.worst
    errors = ("-", "-") if math.isnan(worst) else (f"{error:.1e}", f"{worst:.1f}" if worst < 1e5 else f"{worst:.1e}")
    ran = f"{row.ran}  FAILED" if row.valid is False else row.ran
    return _COLUMNS.format(str(row.size), row.layout, row.data, row.algo, *speed, *errors, ran).rstrip()


def as_json(rows: Sequence[Row], override: dict[str, object] | None) -> str:
    document = {"format": "ape-bench", "version": 1, "ape": ape.__version__, "override": override}
    return json.dumps({**document, "rows": [_record(row) for row in rows]}, indent=2, allow_nan=False)


def _record(row: Row) -> dict[str, object]:
    ours = row.measurement
    error, worst = (x if math.isfinite(x) else None for x in (ours.error.frobenius, ours.error.worst))
    return {
        "device": row.device,
        "dtype": row.dtype,
        **row.size._asdict(),
        "layout": row.layout,
        "data": row.data,
        "algo": row.algo,
        "engine": row.engine,
        "ran": row.ran or None,
        "timing": row.timing,
        "seconds": ours.seconds,
        "tflops": ours.tflops,
        "speedup": row.speedup,
        "error": error,
        "worst": worst,
        "valid": row.valid,
    }
