"""The processes of a launcher, a pool or a cluster are routed, and share one report."""

import os
import shutil
import sys
import sysconfig

import pytest

from tests.support.launcher import APE_RUN, calls_taken, outcome, write

pytest.importorskip("torch")

PRODUCT = """
    def product(*_):
        import torch
        return (torch.ones(4, 4) @ torch.ones(4, 4)).sum().item()
"""


def taken(folder, source, *launcher, status=0):
    write(folder / "program.py", PRODUCT + source)
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    ended, _, errors = outcome(folder, *APE_RUN, "--algo", "fp32f", "--report", *launcher, "program.py", PATH=path)
    assert ended == status, errors
    return calls_taken(errors)


def test_a_failing_program_under_a_shell(tmp_path):
    source = """
    raise SystemExit(int(product()))
    """
    assert taken(tmp_path, source, "sh", "-c", '"$@"; exit', "sh", sys.executable, status=64) == 1


def test_children_of_each_start_method(tmp_path):
    source = """
    if __name__ == "__main__":
        import multiprocessing
        product()
        for method in ("fork", "spawn", "forkserver"):
            child = multiprocessing.get_context(method).Process(target=product)
            child.start()
            child.join()
    """
    assert taken(tmp_path, source) == 4


def test_pytest(tmp_path):
    source = """
    def test_product():
        assert product() == 64
    """
    assert taken(tmp_path, source, "pytest") == 1


@pytest.mark.parametrize(
    ("package", "launcher", "ranks"),
    [
        ("torch.distributed", "torchrun --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0", 2),
        ("accelerate", "accelerate launch --cpu", 1),
    ],
    ids=["torchrun", "accelerate"],
)
def test_the_ranks_of_a_launcher(tmp_path, package, launcher, ranks):
    pytest.importorskip(package)
    assert taken(tmp_path, "\n    product()", *launcher.split()) == ranks


def test_the_ranks_of_mpirun(tmp_path, monkeypatch):
    if not shutil.which("mpirun"):
        pytest.skip("mpirun is not installed")
    for name in "ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM", "MCA_rmaps_base_oversubscribe":
        monkeypatch.setenv(f"OMPI_{name}", "1")
    assert taken(tmp_path, "\n    product()", "mpirun", "-n", "2", sys.executable) == 2


def test_dask_workers(tmp_path):
    pytest.importorskip("distributed")
    source = """
    if __name__ == "__main__":
        from distributed import Client
        from examples.dask_blocks import local_cluster

        with local_cluster() as cluster, Client(cluster) as client:
            assert list(client.run(product).values()) == [64, 64]
    """
    assert taken(tmp_path, source) == 2
