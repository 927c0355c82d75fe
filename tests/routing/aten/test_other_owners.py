"""Another library replaces the same kernel as ape, and hands each call on to the kernel that it found."""

import gc

import pytest

import ape
from tests.support.pytorch import ape_torch, taken, torch

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")


class Other:
    def __init__(self, key):
        self.key, self.calls, self.library = key, 0, None

    def install(self):
        found = torch.library.get_kernel("aten::mm", self.key)

        def kernel(keys, a, b):
            self.calls += 1
            return found.call_boxed(keys, a, b)

        self.library = torch.library.Library("aten", "IMPL")
        self.library.impl("mm", kernel, self.key, with_keyset=True)

    def remove(self):
        self.library = None


@pytest.fixture(params=["", "Autograd"], ids=["the backend's kernel", "autograd's kernel"])
def other(request, device):
    def table():
        return torch._C._dispatch_dump_table("aten::mm")

    gc.collect()
    ape.disable()
    before, owner = table(), Other(request.param + device.upper())
    yield owner
    owner.remove()
    gc.collect()
    ape.disable()
    assert table() == before


@pytest.mark.parametrize("first_out", ["ape", "other"])
@pytest.mark.parametrize("first_in", ["ape", "other"])
def test_each_order_gives_the_product(device, other, first_in, first_out):
    def install():
        ape.enable()
        with ape_torch.precision():
            pass

    def check():
        x, before = torch.full((2, 2), 3.0, device=device, requires_grad=True), other.calls
        assert (x @ x).tolist() == [[18, 18], [18, 18]]
        assert other.calls - before == (other.library is not None)

    ins = [install, other.install][:: 1 if first_in == "ape" else -1]
    outs = [ape.disable, other.remove][:: 1 if first_out == "ape" else -1]
    for step in (*ins, *outs):
        step()
        check()
        check()


@pytest.mark.parametrize("first_in", ["ape", "other"])
def test_ape_still_routes_once_the_other_has_gone(device, other, first_in):
    x = torch.ones(2, 2, device=device)
    for step in [ape.enable, other.install][:: 1 if first_in == "ape" else -1]:
        step()
    other.remove()
    ape.enable("fp32f")
    assert (x.double() @ x.double()).sum() == (x @ x).sum() == 8  # the first is left, and the second taken
    assert taken() == 1


def test_enable_again_under_the_other(device, other):
    x = torch.ones(2, 2, device=device)
    ape.enable("fp32b")
    other.install()
    ape.disable()
    ape.enable("fp32f")
    assert ((x @ x).sum(), taken(), other.calls) == (8, 1, 1)


def test_an_error_from_the_other_passes_through_once(device, other):
    other.install()
    ape.enable()
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        torch.mm(torch.ones(2, 3, device=device), torch.ones(2, 3, device=device))
    assert other.calls == 1
