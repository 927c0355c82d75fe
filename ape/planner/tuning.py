"""The tuning file: overrides that `ape tune` measured to beat the cost model, by card and shape."""

import json
import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ape.algos import Algo
from ape.costs.cards import CLUSTER_SIZES, Card
from ape.cuda.engines.hopper import packed_tiles, streamed_tiles
from ape.errors import ApeValueError
from ape.files import locked, replace_text
from ape.problem import Override, Problem

FORMAT, VERSION = "ape-tuning", 1
UNTUNED = Override("model")  # asks for the cost model's own choice, whatever the file says
MOST_PARTS = 256  # of k, as planes or slices

# What each kernel takes, by the names of the file's keys and the command line's flags, and the values that each allows.
FIELDS: dict[str, dict[str, Any]] = {
    "native": {},
    "packed": {"tile": [(tile.rows, tile.columns) for tile in packed_tiles.TILES], "slices": range(1, MOST_PARTS + 1)},
    **{
        name: {"width": form.widths, "team": CLUSTER_SIZES, "planes": range(1, MOST_PARTS + 1)}
        for name, form in streamed_tiles.FORMS.items()
    },
}


class Key(NamedTuple):
    """Strides are left out, so that a view takes the same path as its copy."""

    card: str
    sms: int
    m: int
    n: int
    k: int

    def plain(self) -> "Key":
        """Return the key as it is matched: only the letters and digits of the card's name count, in either case."""
        return self._replace(card="".join(filter(str.isalnum, self.card.casefold())))


def applied(problem: Problem, card: Card | None) -> Problem:
    """Return the problem, with the override that was tuned for it on this card, if there is one."""
    if problem.override == UNTUNED:
        return replace(problem, override=None)
    if not (card and card.is_hopper and _is_tunable(problem) and (table := loaded())):
        return problem
    found = table.get(Key(card.name, card.sms, problem.m, problem.n, problem.k).plain())
    if found and found.kernel == "native" and problem.amplifies:  # it was SGEMM that won, which cannot run this
        return problem
    return replace(problem, override=found) if found else problem


def _is_tunable(problem: Problem) -> bool:
    is_free = not (problem.override or problem.batch_invariant or problem.prepared)
    is_plain = problem.matrices == 1 and all(x.dtype == np.float32 for x in (problem.a, problem.b, problem.out))
    is_plain = is_plain and problem.kind == "product" and not problem.owes_a_triangle
    on_hopper = problem.engine in (None, "hopper")
    return problem.algo is Algo.AUTO and on_hopper and is_free and is_plain


def is_for(key: Key, card: Card) -> bool:
    return card.is_hopper and key.plain() == key._replace(card=card.name, sms=card.sms).plain()


def location() -> Path:
    if chosen := os.environ.get("APE_TUNING_FILE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")) / "ape" / "tuning.json"


@cache
def loaded() -> Mapping[Key, Override]:
    """Return the file by plain keys. It is read once, so that a call's bits cannot change while a program runs."""
    try:
        return {key.plain(): override for key, override in read(location()).items()}
    except ApeValueError as error:
        warnings.warn(f"{error} It is ignored.", RuntimeWarning, stacklevel=1)
        return {}


def read(path: Path) -> dict[Key, Override]:
    """Return the whole file, or raise why none of it can be trusted. A missing file is empty."""
    try:
        return _table(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        reason = f"it is not JSON ({error})"
    except (OSError, ValueError) as error:
        reason = str(error)
    raise ApeValueError(f"The tuning file {path} cannot be used: {reason}.")


def _table(document: Any) -> dict[Key, Override]:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"its `format` is not '{FORMAT}'")
    version, entries = document.get("version"), document.get("entries")
    if type(version) is not int or version != VERSION:
        raise ValueError(f"its `version` is {version!r}, and this release of ape reads only {VERSION}")
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ValueError("its `entries` are not a list of objects")
    table = {}
    for number, entry in enumerate(entries, 1):
        key = Key(*(entry.pop(name, None) for name in Key._fields))
        try:
            if not isinstance(key.card, str) or not all(type(x) is int and x > 0 for x in key[1:]):
                raise ValueError("it needs the name of a `card`, and positive integers for `sms`, `m`, `n` and `k`")
            table[key] = override_of(entry)
        except ValueError as error:
            raise ValueError(f"in entry {number}, {error}") from None
    return table


def override_of(fields: Mapping[str, Any]) -> Override:
    """Build an override from values that came from outside. The kernels trust whatever passes here."""
    values: dict[str, Any] = {name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()}
    kernel = values.pop("kernel", None)
    if not isinstance(kernel, str) or kernel not in FIELDS:
        raise ApeValueError(f"`kernel` is {kernel!r}, and must be one of {', '.join(FIELDS)}")
    for name, value in values.items():
        if (allowed := FIELDS[kernel].get(name)) is None:
            raise ApeValueError(f"the {kernel} kernel takes no `{name}`")
        parts = value if isinstance(value, tuple) else (value,)
        if any(type(part) is not int for part in parts) or value not in allowed:
            wanted = f"from 1 to {allowed[-1]}" if isinstance(allowed, range) else f"one of {str(allowed)[1:-1]}"
            raise ApeValueError(f"`{name}` is {value!r}, and must be {wanted}")
    return Override(kernel, cluster_size=values.pop("team", None), **values)


def fields_of(override: Override) -> dict[str, Any]:
    fields = {"team" if name == "cluster_size" else name: value for name, value in asdict(override).items()}
    return {name: value for name, value in fields.items() if value is not None}


def save(path: Path, changes: Mapping[Key, Override | None]) -> None:
    """Merge into the file, where None removes an entry. A file that cannot be read is never replaced."""
    path = Path(os.path.realpath(path))  # every link to it takes the same lock
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(path.parent):  # so that two runs do not lose each other's entries
            replaced = {key.plain() for key in changes}
            table = {key: x for key, x in read(path).items() if key.plain() not in replaced} | dict(changes)
            entries = [{**key._asdict(), **fields_of(found)} for key in sorted(table) if (found := table[key])]
            replace_text(path, json.dumps({"format": FORMAT, "version": VERSION, "entries": entries}, indent=2) + "\n")
    except OSError as error:
        raise ApeValueError(f"The tuning file {path} cannot be written: {error}.") from error
