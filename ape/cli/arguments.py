"""The flags that `bench` and `tune` share, and the readers of their values."""

import argparse
import math
import re
from collections.abc import Iterable
from pathlib import Path

from ape.cli import shape_file
from ape.costs import Card
from ape.measure import data
from ape.measure.data import Size


def add_several(parser: argparse.ArgumentParser, flag: str, choices: Iterable[str], what: str, default: str) -> None:
    names = {str(choice).lower(): str(choice) for choice in choices}
    parser.add_argument(
        flag,
        nargs="+",
        action="extend",
        type=lambda text: names.get(text.lower(), text),
        choices=list(names.values()),
        metavar=flag[2:].upper(),
        help=f"{what}: {', '.join(names.values())} (default: {default})",
    )


def add_shared(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", type=_device, help="cpu, gpu or a GPU's number (default: the first GPU, if any)")
    parser.add_argument("--size", nargs="+", action="extend", type=_size, help="N, or MxNxK where op(A) is M by K")
    parser.add_argument(
        "--shapes", nargs="+", action="extend", type=Path, metavar="CSV", help="files with columns m, n, k and layout"
    )
    add_several(parser, "--layout", data.LAYOUTS, "whether row-major A and B are transposed", "the file's, or NN")
    parser.add_argument(
        "--progress", action=argparse.BooleanOptionalAction, help="show a bar (default: on a terminal, with tqdm)"
    )


def shapes(options: argparse.Namespace, default: Size | None = None) -> list[tuple[Size, str]]:
    """Every size that was asked for, with each of its layouts."""
    given = [shape_file.Shape(size) for size in options.size or ()]
    given += [shape for path in options.shapes or () for shape in shape_file.read(path)]
    if default and not given:
        given = [shape_file.Shape(default)]
    return [(size, layout) for size, own in given for layout in options.layout or [own or "NN"]]


def _device(text: str) -> str | int:
    if text.lower() == "cpu":
        return "cpu"
    if found := re.fullmatch(r"gpu|cuda|(?:gpu:|cuda:)?([0-9]{1,4})", text.lower()):
        return int(found[1] or 0)
    raise argparse.ArgumentTypeError(f"{text!r} is not a device: write cpu, gpu or a GPU's number")


def _size(text: str) -> Size:
    if not re.fullmatch(r"[0-9]+(x[0-9]+x[0-9]+)?", text.lower()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size: write N or MxNxK, as in 4096 or 128x4096x1024")
    sides = [int(side) for side in text.lower().split("x")]
    size = Size(*(sides if len(sides) == 3 else sides * 3))
    if reason := size.refusal():
        raise argparse.ArgumentTypeError(f"{text!r} {reason}")
    return size


def tile(text: str) -> tuple[int, int]:
    if found := re.fullmatch(r"([0-9]+)x([0-9]+)", text.lower()):
        return int(found[1]), int(found[2])
    raise argparse.ArgumentTypeError(f"{text!r} is not a tile: write ROWSxCOLUMNS, as in 128x64")


def count(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def seconds(text: str) -> float:
    if not 0 < (value := _number(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")
    return value


def threshold(text: str) -> float:
    if not 0 <= (value := _number(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a relative error, such as 1e-6")
    return value


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def architecture_named(text: str) -> str:
    match = re.fullmatch(r"sm_([0-9]{2,3})a?", text.lower())
    if not match or int(match[1]) < 80:
        raise argparse.ArgumentTypeError(f"{text!r} is not an architecture from sm_80 on, such as sm_89 or sm_90a")
    return Card("", divmod(int(match[1]), 10), 0).architecture
