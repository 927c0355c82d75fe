"""A release of PyTorch that lacks one of the private names."""

import pytest

import ape
from ape.arrays.torch_private import PrivateNames
from tests.support.process import run_python
from tests.support.pytorch import torch


@pytest.mark.parametrize(
    ("name", "product"),
    [("_C._select_conv_backend", "tensor(3.)"), ("_C._len_torch_function_stack", "has no torch._C._len")],
)
def test_enable_warns_and_the_rest_works_or_says_why(name, product):
    code = f"""
        import warnings, torch, torch._dynamo, ape
        before = torch._C._dispatch_dump_table("aten::mm")
        del torch.{name}
        with warnings.catch_warnings(record=True, action="always") as caught:
            ape.enable("fp32f")
        print(caught[0].message)
        x = torch.linalg.solve(torch.eye(2), torch.ones(2))
        print(x @ x, ape.report().rows, before == torch._C._dispatch_dump_table("aten::mm"))
        import ape.torch
        for call in (ape.torch.precision, lambda: ape.torch.matmul(torch.ones(3), torch.ones(3))):
            try:
                print(call())
            except ape.ApeError as error:
                print(error)
    """
    warning, plain, block, explicit = run_python(code).splitlines()
    assert f"has no torch.{name}" in warning
    assert plain == "tensor(2.) () True"
    assert f"has no torch.{name}" in block
    assert product in explicit


def test_this_release_has_them_all():
    PrivateNames().require_for_precision()


@pytest.mark.parametrize(
    ("owner", "name", "use"),
    [
        (torch.autograd.forward_ad, "_current_level", lambda names: names.is_in_forward_mode()),
        (torch._C, "_TorchDispatchModeKey", lambda names: names.has_a_tracing_mode()),
        (torch._C._dynamo.guards, "TensorGuards", lambda names: names.TensorGuards()),
        (torch._dynamo.compiled_autograd, "in_compiled_autograd_region", lambda names: names.is_in_compiled_autograd()),
    ],
)
def test_any_use_of_a_missing_name_raises(monkeypatch, owner, name, use):
    monkeypatch.delattr(owner, name)
    names = PrivateNames()
    for call in (use, PrivateNames.require_for_precision):
        with pytest.raises(ape.ApeError, match=f"has no torch.*{name}"):
            call(names)


@pytest.mark.parametrize(
    "change",
    [
        "torch.__version__ = type(torch.__version__)('2.5.1'); frames.get_eval_frame_callback = sys.exit",
        "del frames.get_eval_frame_callback, frames.set_code_exec_strategy",
    ],
    ids=["an older release", "a release without the names"],
)
def test_numpys_products_work_beside_any_release(change):
    code = f"""
        import numpy as np, torch, torch._dynamo, ape
        frames = torch._C._dynamo.eval_frame
        {change}
        print(ape.matmul(np.ones((1, 2), "f"), np.ones((2, 1), "f")), "ape.arrays.of_torch" in sys.modules)
    """
    assert run_python(code).split() == ["[[2.]]", "False"]
