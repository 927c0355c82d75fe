"""The pages that have figures. Each set of figures stands between the comments `<!-- name -->` and `<!-- end -->`."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

from benchmarks.publish import compiled, headlines, products, programs
from benchmarks.publish.figures import Run, Table, markdown
from benchmarks.saved import ResultError, reading

_Makers = Mapping[str, Callable[[Run], Table | str]]

_TABLES: _Makers = {**programs.TABLES, **compiled.TABLES, **products.TABLES}
_MAIN = (
    *("setting", "programs", "science", "unchanged", "level3", "fp32", "fp64", "science_data", "attention"),
    *("convolutions", "routed_solvers", "decompositions", "jobs"),
)
_PAGES: dict[str, _Makers] = {
    "README.md": {x.__name__: x for x in (headlines.summary, headlines.accuracy, headlines.headlines)},
    "docs/performance.md": {name: _TABLES[name] for name in _MAIN},
    "docs/benchmarks.md": {name: maker for name, maker in _TABLES.items() if name not in _MAIN},
}
BLOCK = re.compile(r"^(<!-- (\w+) -->\n).*?^(<!-- end -->)$", re.M | re.S)


def _filled(page: Path, makers: _Makers, run: Run) -> str:
    text = page.read_text("utf-8")
    if odd := sorted(makers.keys() ^ {block[2] for block in BLOCK.finditer(text)}):
        raise ResultError(f"{page} lacks the place for a table, or names one that does not exist: {', '.join(odd)}.")
    with reading(run.folder):
        text = BLOCK.sub(lambda block: f"{block[1]}{markdown(makers[block[2]](run))}\n{block[3]}", text)
    return re.sub(r"((?:benchmarks|paper_repro)/results/)[\w-]+", lambda link: link[1] + run.folder.name, text)


def rewritten(root: Path, run: Run) -> dict[Path, str]:
    """The text of each page, with this run's figures and with links to its folders."""
    return {root / name: _filled(root / name, makers, run) for name, makers in _PAGES.items()}
