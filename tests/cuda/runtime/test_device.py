"""The runtime's objects for a GPU."""

import threading
from concurrent.futures import ThreadPoolExecutor

from ape.cuda.runtime import device


def test_threads_that_ask_at_once_get_one_gpu(monkeypatch):
    """Kernels that one of two such objects had loaded would be unknown to the other."""
    both = threading.Barrier(2, timeout=10)
    monkeypatch.setattr(device, "_gpus", {})
    monkeypatch.setattr(device, "Gpu", lambda ordinal: [both.wait()])
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(device.gpu, [0, 0])
    assert first is second
