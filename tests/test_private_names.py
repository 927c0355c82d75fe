"""Only `arrays/torch_private.py` may spell a private name of PyTorch.

Any value may be a tensor, so this rejects every private name that is not known to be someone else's.
"""

import ast
import re
from pathlib import Path

import pytest

import ape

ROOT = Path(ape.__file__).parent
HOME = ROOT / "arrays" / "torch_private.py"
OF_PYTHON = {"_asdict", "_fields", "_make", "_replace"}
OF_CUBLAS = {"_PEDANTIC"}
TREES = {path: ast.parse(path.read_text(encoding="utf-8")) for path in sorted(ROOT.rglob("*.py")) if path != HOME}


def is_private(name):
    return bool(re.fullmatch(r"_[A-Za-z]\w*", name))


def is_on_self(node):
    return isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")


def members(tree):
    """The names that the classes in a file give themselves."""
    for kind in (x for x in ast.walk(tree) if isinstance(x, ast.ClassDef)):
        yield from (x.name for x in kind.body if isinstance(x, ast.FunctionDef))
        yield from (x.target.id for x in kind.body if isinstance(x, ast.AnnAssign))
        stored = (x for x in ast.walk(kind) if isinstance(x, ast.Attribute) and isinstance(x.ctx, ast.Store))
        yield from (x.attr for x in stored if is_on_self(x))


def types_of(tree):
    """The classes and type variables that a file defines. Annotations may quote them."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("TypeVar", "TypeVarTuple", "ParamSpec"):
            yield node.args[0].value


def spelled(tree):
    """Attributes, imports, keywords, and strings that are dotted names, as `getattr` and the dispatcher take them."""
    suffixes = {x for node in ast.walk(tree) if isinstance(node, ast.JoinedStr) for x in node.values[1:]}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.alias):
            yield from node.name.split(".")
        elif isinstance(node, ast.ImportFrom):
            yield from (node.module or "").split(".")
        elif isinstance(node, ast.keyword):
            yield node.arg or ""
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and re.fullmatch(r"[\w.:]+", node.value):
            yield from re.split("[.:]", node.value)[node in suffixes :]


KNOWN = OF_PYTHON | OF_CUBLAS | {name for tree in TREES.values() for name in members(tree)}


def strays(tree):
    return sorted({name for name in spelled(tree) if is_private(name)} - KNOWN - set(types_of(tree)))


def serves_another_framework(path):
    return re.search("cupy|jax", str(path.relative_to(ROOT))) and "torch" not in set(spelled(TREES[path]))


def test_no_other_file_has_a_private_name():
    found = {path: strays(tree) for path, tree in TREES.items() if not serves_another_framework(path)}
    assert ROOT / "routing" / "aten" / "scopes.py" in found
    assert {str(path.relative_to(ROOT)): names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("torch._C.Graph", "_C"),
        ("x._is_view()", "_is_view"),
        ("function._torchdynamo_disable = True", "_torchdynamo_disable"),
        ("import torch._dynamo as compiler", "_dynamo"),
        ("from torch._prims_common import suggest_memory_format", "_prims_common"),
        ("from torch import _VF", "_VF"),
        ("getattr(torch, '_grouped_mm', None)", "_grouped_mm"),
        ("vars(x)['_base']", "_base"),
        ("sys.modules.get('torch._inductor.config')", "_inductor"),
        ("library.impl('aten::_convolution', kernel)", "_convolution"),
        ("getattr(torch, f'_foreach_{name}')", "_foreach_"),
        ("getattr(torch, f'{module}._enable')", "_enable"),
        ("make_fx(function, _allow_fake_constant=True)", "_allow_fake_constant"),
        ("private._forward_ad", "_forward_ad"),
    ],
)
def test_the_lint_finds(code, name):
    assert strays(ast.parse(code)) == [name]


def test_the_lint_passes_public_names():
    assert strays(ast.parse("torch.__version__, x.add_(1), shape._replace(n=1), f'{name}_backward'")) == []
