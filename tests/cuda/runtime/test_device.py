"""The runtime's objects for a GPU."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

from ape.cuda.runtime import device
from ape.cuda.runtime.device import card, described


def test_threads_that_ask_at_once_get_one_gpu(monkeypatch):
    """Kernels that one of two such objects had loaded would be unknown to the other."""
    both = threading.Barrier(2, timeout=10)
    monkeypatch.setattr(device, "_gpus", {})
    monkeypatch.setattr(device, "Gpu", lambda ordinal: [both.wait()])
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(device.gpu, [0, 0])
    assert first is second


def test_libape_describes_a_card_and_counts_its_clusters(paper, monkeypatch):
    monkeypatch.setattr(device, "driver", lambda: None)
    plain, counted = card.__wrapped__(0), described.__wrapped__(0)
    assert (plain.name, plain.counted_clusters) == ("NVIDIA H100", ())
    assert counted == replace(plain, counted_clusters=(132, 66, 39, 32, 22, 17, 15, 15))


def test_a_kernel_is_loaded_once_and_its_function_is_the_drivers(paper):
    paper.cuda = SimpleNamespace(CUfunction=int)
    assert paper.function(device.EMPTY) == paper.function(device.EMPTY) != 0
    assert paper.stubs["MODULES"] == 1
