"""A report as text."""

from collections.abc import Iterator, Sequence
from typing import Any

from ape.cli.probe import disassembly
from ape.cli.probe.cases import MEMORY
from ape.cli.probe.report import Report

_LAUNCH = {"host": "to queue, on the host", "gpu": "back to back, on the GPU", "round_trip": "to queue and wait for"}
_ROUNDING = {
    "block": "products in a block",
    "aligned_bits": "bits kept in alignment",
    "alignment": "alignment rounds",
    "normalises_products": "products are normalised",
    "result": "a block's sum rounds",
    "subnormal_inputs": "subnormal inputs survive",
    "subnormal_accumulator": "a subnormal accumulator survives",
    "subnormal_products": "subnormal products survive",
    "low_bits": "an input's low bits round",
}


def text(report: Report) -> str:
    sections = list(_card(report)) if report["gpu"] else []
    if report["kernels"]:
        sections += _kernels(report)
    if report["notes"]:
        sections.append("\n".join(report["notes"]))
    return "\n\n".join(sections)


def _card(report: Report) -> Iterator[str]:
    card = report["gpu"]
    yield "{}, compute capability {}.{}, {} SMs".format(card["name"], *card["capability"], card["sms"])
    rates = [(name, x["instruction"], _rate(name, x["per_second"])) for name, x in report["rates"].items()]
    yield _table("<<>", ("Type", "instruction", "rate"), rates)
    yield _table("<>", ("Memory", "rate"), [(name, _rate(MEMORY, x)) for name, x in report["bytes_per_second"].items()])
    launch = report["launch_seconds"]
    yield _table("<>", ("An empty kernel", "us"), [(label, f"{launch[x] * 1e6:.2f}") for x, label in _LAUNCH.items()])
    found = report["rounding"]
    rows = [(label, *(x[field] for x in found.values())) for field, label in _ROUNDING.items()]
    yield _table("<" * (1 + len(found)), ("Tensor cores", *found), rows)


def _kernels(report: Report) -> Iterator[str]:
    kernels, title = report["kernels"], f"Kernels for {report['architecture']}"
    labels = _labels(kernels)
    heads = [title, "registers", "spill bytes"]
    rows = [[label, x["registers"], x["spill_bytes"]] for label, x in zip(labels, kernels, strict=True)]
    if report["gpu"]:
        heads += ["us", "rate", "share", "of", "product"]
        rows = [row + _timing(x["timing"]) for row, x in zip(rows, kernels, strict=True)]
    yield _table("<>>>>><<", heads, rows)
    if kernels[0]["mix"]:
        mixes = [(label, sum(x["mix"].values()), *x["mix"].values()) for label, x in zip(labels, kernels, strict=True)]
        heads = ["Instructions in the code", "all", *disassembly.CLASSES]
        yield _table("<" + ">" * len(heads), heads, mixes)


def _labels(kernels: Sequence[dict[str, Any]]) -> list[str]:
    """Return each kernel's name, with only the parameters that it takes to tell the kernels of that name apart."""
    labels = []
    for kernel in kernels:
        others = [x["parameters"] for x in kernels if x["name"] == kernel["name"] and x is not kernel]
        words = [kernel["name"]]
        # Lists and fractions are long, and so the last resort.
        parameters = sorted(kernel["parameters"].items(), key=lambda item: any(mark in str(item[1]) for mark in ",."))
        for name, value in parameters:
            alike = [x for x in others if x.get(name) == value]
            if len(alike) < len(others):
                words.append(f"{name.lower()}={value}")
            others = alike
        labels.append(" ".join(words))
    return labels


def _timing(timing: dict[str, Any] | None) -> list[str | None]:
    if not timing:
        return [None] * 5
    speed = f"{timing['seconds'] * 1e6:.0f}", _rate(timing["ceiling"], timing["rate"]), f"{timing['share']:.0%}"
    return [*speed, timing["ceiling"], timing["product"]]


def _rate(ceiling: str, per_second: float) -> str:
    if ceiling == MEMORY:
        return f"{per_second / 1e9:.0f} GB/s"
    return f"{per_second / 1e12:.1f} {'TOP/s' if ceiling == 'int8' else 'TFLOP/s'}"


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else str(value)


def _table(sides: str, heads: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [[_cell(value) for value in row] for row in (heads, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(f"{x:{sides[i]}{widths[i]}}" for i, x in enumerate(line)).rstrip() for line in lines)
