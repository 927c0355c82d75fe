"""ape runs on what there is, and names what to install for the rest."""

import pytest

from tests.support.process import run_python
from tests.support.targets import CUBLAS, on

ON_THE_CPU = """
    import numpy as np
    import ape

    a = np.ones((1024, 1024), np.float32)  # large enough for a GPU to be worth looking for
    for algo in ("auto", "fp32f"):
        assert (ape.matmul(a, a, algo=algo) == 1024).all()
    assert ape.explain(a, a, algo="fp32f").engine == "numpy"
    for engine in ("cublas", "hopper"):
        try:
            ape.matmul(a, a, engine=engine)
        except ape.ApeError as error:
            print(error)
"""


@pytest.mark.parametrize(
    "missing",
    [{"CUDA_VISIBLE_DEVICES": ""}, {"without": ("cuda", "cuda.bindings", "cupy", "torch")}],
    ids=["gpu", "libraries"],
)
def test_the_cpu_takes_over(missing):
    cublas, hopper = run_python(ON_THE_CPU, **missing).splitlines()
    for engine, message in (("cublas", cublas), ("hopper", hopper)):
        assert f"`engine` '{engine}'" in message
        assert "cu13 extra" in message


@on(CUBLAS)
def test_host_arrays_reach_the_gpu_without_cupy_or_a_usable_cache(target, tmp_path):
    (tmp_path / "kernels").touch()
    code = """
        import numpy as np
        import ape

        a = np.ones((70, 70), np.float32)
        print(np.unique(ape.matmul(a, a, engine="cublas")))
    """
    assert run_python(code, without=("cupy", "torch"), APE_CACHE_DIR=str(tmp_path)) == "[70.]\n"
