"""The manual's samples run, and its signatures, commands and links are real."""

import importlib.util
import inspect
import re
import shlex

import pytest

from tests.support.process import ROOT, python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("paper_repro/**/README.md"))]


def blocks(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_a_sample_runs(code):
    for framework in re.findall(r"^import (torch|jax)", code, re.M):
        pytest.importorskip(framework)
    python("-W", "error::RuntimeWarning", "-c", code)


@pytest.mark.parametrize(
    "code", [x for x in blocks("text") if re.match(r"(\w+ = )?ape\.[a-z_.\d]+\((?!a, b, \*\*)", x.values[0])]
)
def test_a_signature_is_the_functions_own(code):
    for name, parameters in re.findall(r"ape\.([a-z_.\d]+)\((.*?)\)", code, re.S):
        module, _, function = f"ape.{name}".rpartition(".")
        if module in ("ape.torch", "ape.jax"):
            pytest.importorskip(module.removeprefix("ape."))
        real = inspect.signature(getattr(importlib.import_module(module), function))
        bare = real.replace(
            parameters=[x.replace(annotation=x.empty) for x in real.parameters.values()], return_annotation=real.empty
        )
        assert f"({' '.join(parameters.split())})".replace('"', "'") == str(bare)


@pytest.mark.parametrize("code", blocks("sh"))
def test_a_command_names_real_modules_and_flags(code):
    commands = re.findall(r"(?:^|bin/|python -m )((?:ape|paper_repro|examples|benchmarks)\b[^&>#\n]*)", code, re.M)
    assert commands
    for module, *words in map(shlex.split, commands):
        assert importlib.util.find_spec(module)
        if flags := [word for word in words if word.startswith("--")]:
            if module != "ape":
                pytest.importorskip("torch")
            known = python("-m", module, *words[: words.index(flags[0])], "--help")
            assert set(flags) <= set(re.findall(r"--[\w-]+", known))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], path
