import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.process import run_python
from tests.support.pytorch import torch


@pytest.mark.skipif(not torch.distributed.is_available(), reason="this build of PyTorch has no torch.distributed")
def test_two_processes(device, tmp_path):
    def run(rank):
        code = f"from tests.torch.ranks import main; main({rank}, {str(tmp_path / 'store')!r}, {device!r})"
        return run_python(code, GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo")

    with ThreadPoolExecutor(2) as pool:
        assert [output.split()[-1] for output in pool.map(run, range(2))] == ["agreed"] * 2
