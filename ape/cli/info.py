"""Show the versions, the GPUs, which engines can run, and where kernels and tunings are kept."""

import argparse
import platform
from collections import Counter
from collections.abc import Iterator
from importlib import metadata

import ape
from ape.costs import Card
from ape.cuda.runtime import compiler, device
from ape.measure import machine
from ape.planner import tuning
from ape.planner.choice import ENGINES

_CUPY = ("cupy", "cupy-cuda12x", "cupy-cuda13x")
_DISTRIBUTIONS = ("numpy", "ml-dtypes", *_CUPY, "cuda-bindings", "torch")


def run(options: argparse.Namespace) -> None:
    for label, value in (*_versions(), *_gpus(), *_engines(), *_files()):
        print(f"{label:<15}{value}")


def _versions() -> Iterator[tuple[str, str]]:
    yield "ape", ape.__version__
    yield "Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    for name in _DISTRIBUTIONS:
        if distribution := next(iter(metadata.distributions(name=name)), None):
            yield name, distribution.version
    try:
        yield "NVRTC", "{}.{}".format(*compiler.version())
    except ape.ApeError:
        yield "NVRTC", "not found"


def _cards() -> list[Card]:
    return [device.card(ordinal) for ordinal in range(device.gpu_count())]


def _gpus() -> Iterator[tuple[str, str]]:
    try:
        version = device.check(device.driver().cuDriverGetVersion())
        cards = _cards()
    except ape.ApeError as error:
        yield "GPU", f"none: {error}"
        return
    yield "driver", f"CUDA {version // 1000}.{version % 1000 // 10}"
    for ordinal, card in enumerate(cards):
        yield f"GPU {ordinal}", "{}, compute capability {}.{}, {} SMs".format(card.name, *card.capability, card.sms)


def _files() -> Iterator[tuple[str, str]]:
    yield "kernel cache", str(compiler.cache_folder())
    path = tuning.location()
    try:
        keys = tuning.read(path)
    except ape.ApeError as error:
        yield "tuning file", f"ignored. {error}"
        return
    yield "tuning file", f"{path} (entries: {len(keys)})"
    cards = [] if device.refusal(0) else _cards()
    unused = Counter((key.card, key.sms) for key in keys if not any(tuning.is_for(key, card) for card in cards))
    for (name, sms), count in unused.items():
        yield "", f"unused entries: {count}, as no Hopper GPU here is named {name!a} and has {sms} SMs"


def _engines() -> Iterator[tuple[str, str]]:
    for engine in ENGINES:
        reason = machine.engine_refusal(engine)
        yield f"{engine} engine", f"unavailable: {reason}" if reason else "available"
