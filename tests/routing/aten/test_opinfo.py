import pytest

from tests.support.process import run_python


@pytest.mark.parametrize("way", ["enable", "precision", "integers"])
def test_pytorchs_own_samples(device, way):
    """On a GPU PyTorch has no integer products to compare with, so those run on the CPU."""
    pytest.importorskip("expecttest")
    code = f"""
        import torch
        torch.backends.cudnn.allow_tf32 = False
        from tests.routing.aten.opinfo import main
        main({"cpu" if way == "integers" else device!r}, {way!r})
    """
    assert run_python(code).split()[-1] == "agreed"
